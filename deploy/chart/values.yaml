# No image is published: build one as docs/install.md shows, and name it here.
# `image` may also be one string, such as registry.example.com/kubestage:0.1.0.
image:
  repository: localhost/kubestage
  # The chart's appVersion if empty.
  tag: ""
  # Such as sha256:0123...
  digest: ""
  # `imagePullPolicy` if empty.
  pullPolicy: ""
imagePullPolicy: IfNotPresent
# Such as [{name: registry}]. The initializer in NDB pods uses them too, so they must also exist in those namespaces.
imagePullSecrets: []
# One more such Secret, as in the Go ndb-operator's chart.
imagePullSecretName: ""

# Objects are named RELEASE-kubestage. The first replaces "kubestage" in that, and the second the whole name.
nameOverride: ""
fullnameOverride: ""
# For the operator's pods and for every object but the CRDs.
commonLabels: {}

# Only these get CRDs and rights.
controllers: [ndb, collaset, slo]
# One replica works and the others stand by, unless there are shards.
replicas: 2
# If above 0, all replicas work, and share out this many shards of the namespaces. 64 suits up to ten replicas.
shards: 0
# Threads that sync resources, for each controller.
workers: 4

# A comma-separated list. If set, the release watches these namespaces and has rights in no other.
watchNamespace: ""
# As in the Go ndb-operator's chart: false limits the release to watchNamespace or else to its own namespace,
# and true watches every namespace whatever watchNamespace says.
# clusterScoped: false

crds:
  # Set to false in every release but one. Uninstalling never deletes them.
  install: true

serviceAccount:
  create: true
  # Named like the other objects if empty. Required if `create` is false.
  name: ""
  annotations: {}

rbac:
  # If false, the release makes no role and no binding. generated/rules.yaml lists what to grant.
  create: true
  # Lets the built-in roles view, edit and admin use the controllers' resources. By default the release does so
  # only if it installs CRDs or a ClusterRole.
  # aggregate: true
  # Lets edit and admin write DatadogSLOs too. Whoever may write one can take over any SLO of your organisation.
  editDatadogSLOs: false

logLevel: info
logFormat: text

# Records each sync in /var/lib/kubestage/POD.journal, for `kubestage replay`.
# Secrets, variables, commands and scripts are hidden.
journal:
  enabled: false
  # For each pod.
  sizeMiB: 256
  # A claim that every replica can mount, where the files of old pods stay until you delete them.
  # Without one, a journal goes with its pod.
  existingClaim: ""

# NdbCluster: the security context of database pods.
enableSecurityContext: false
usePlatformAssignedIDs: false
runAsUser: 27
runAsGroup: 27
fsGroup: 27
# The image that NDB pods run their initializer from; `image` if empty.
initializerImage: ""
clusterDomain: cluster.local
# Takes the DNS name ndb-operator-pod.ndb-operator-svc, from which alone clusters made by the Go ndb-operator
# accept the operator's SQL login. Install in the namespace where that operator ran. A second Service over the
# operator's pods would break that login, so there is then no metrics Service.
goOperatorHostname: false

# CollaSet: feature gates, such as {ReclaimPodToDelete: false}.
featureGates: {}
# The webhooks of PodTransitionRules.
ruleWebhooks:
  # Hosts that they may call besides the cluster's Services, such as [gate.example.com, "*.ops.example.com"].
  allowedHosts: []
  # Lets pods pass a failing webhook unless its rule says failurePolicy: Fail.
  failOpen: false
# Refuses `kubectl delete pod` for a CollaSet's ready pods, and names the label that drains them first.
# It needs Kubernetes 1.30, or 1.29 with the feature gate ValidatingAdmissionPolicy and its v1beta1 API.
deletionGuard:
  enabled: false
  # Who else may delete such pods, such as system:serviceaccount:NAMESPACE:NAME.
  exemptUsers: []

# DatadogSLO.
datadog:
  site: datadoghq.com
  # Replaces the site's address, for a proxy.
  url: ""
  # A Secret in the release's namespace. It may be created later, and rotated without a restart.
  secretName: datadog-secret
  apiKeyField: api-key
  appKeyField: app-key

# The operator's own pods. With usePlatformAssignedIDs these two are left to the platform.
operatorRunAsUser: 27
operatorRunAsGroup: 27
# Each field replaces that field of the pod's or the container's default, which meets the `restricted` standard.
podSecurityContext: {}
securityContext: {}
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 1Gi
nodeSelector: {}
tolerations: []
# Replaces the default, which prefers to keep the replicas on different nodes.
affinity: {}
# A constraint without a labelSelector selects the operator's pods.
topologySpreadConstraints: []
podDisruptionBudget:
  # With two or more replicas, evictions take one ready replica at a time.
  enabled: true
# If empty, the release makes a class of its own, which ranks above ordinary pods and never preempts one.
priorityClassName: ""
# By default it does so only if it installs CRDs or a ClusterRole, since the class needs cluster-wide rights too.
# createPriorityClass: true
podAnnotations: {}
podLabels: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Who may read /metrics, as the `from` of a NetworkPolicy. If this is empty, either switch below admits the pods
# of Prometheus, vmagent, Alloy and the OpenTelemetry collector. With neither, /metrics listens on loopback only.
metricsFrom: []
networkPolicy:
  # By default there is a policy only if /metrics is open or `egress` has rules.
  # enabled: true
  # As in a NetworkPolicy. If there are any, the operator may connect nowhere else.
  egress: []

# Both need the Prometheus operator's CRDs.
serviceMonitor:
  # With goOperatorHostname, this makes a PodMonitor.
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # Where your copy of the on-call page is. Each alert links to its own section there.
  runbookUrl: docs/on-call.md

# A Grafana dashboard, as a ConfigMap for Grafana's sidecar. It covers every release, so enable it in one.
grafanaDashboard:
  enabled: false
  # Where the sidecar looks; the release's namespace if empty.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
