# No image is published: build one as docs/install.md shows, and name it here.
image: localhost/kubestage:0.1.0
imagePullPolicy: IfNotPresent
# Used by the operator and by the initializer in NDB pods, so it must exist in their namespaces too.
imagePullSecretName: ""

# Only these get CRDs and rights.
controllers: [ndb, collaset, slo]
# One replica works; the others stand by.
replicas: 2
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
# If empty, the release makes a class of its own, which ranks above ordinary pods and never preempts one.
priorityClassName: ""
# By default it does so only if it installs CRDs or a ClusterRole, since the class needs cluster-wide rights too.
# createPriorityClass: true
podAnnotations: {}
podLabels: {}
extraArgs: []
extraEnv: []

# Who may read /metrics, as the `from` of a NetworkPolicy. If this is empty, either switch below admits the pods
# of Prometheus, vmagent, Alloy and the OpenTelemetry collector. With neither, /metrics listens on loopback only.
metricsFrom: []

# Both need the Prometheus operator's CRDs.
serviceMonitor:
  # With goOperatorHostname, this makes a PodMonitor.
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
