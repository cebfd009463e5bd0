{{- if and (has "collaset" .Values.controllers) (dig "deletionGuard" "enabled" false .Values.AsMap) }}
{{- $version := "admissionregistration.k8s.io/v1" }}
{{- if semverCompare "<1.30-0" .Capabilities.KubeVersion.Version }}
{{- $version = "admissionregistration.k8s.io/v1beta1" }}
{{- if not (.Capabilities.APIVersions.Has (print $version "/ValidatingAdmissionPolicy")) }}
{{- fail "On Kubernetes 1.29, deletionGuard needs an API server with --feature-gates=ValidatingAdmissionPolicy=true and --runtime-config=admissionregistration.k8s.io/v1beta1=true." }}
{{- end }}
{{- end }}
{{- $name := printf "%s.%s.drain-first" (include "kubestage.name" .) .Release.Namespace }}
{{- $operator := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "kubestage.serviceAccount" .) }}
{{- $users := concat (list $operator "system:kube-controller-manager" "system:kube-scheduler") (dig "deletionGuard" "exemptUsers" list .Values.AsMap) }}
apiVersion: {{ $version }}
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "kubestage.labels" . | nindent 4 }}
spec:
  # It guards against a mistake, so a fault of its own must not keep a pod from being deleted.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [pods]
    objectSelector:
      matchLabels:
        kusionstack.io/control: "true"
    {{- with include "kubestage.namespaces" . }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ splitList "," . | toJson }}
    {{- end }}
  variables:
    - name: exempt
      expression: >-
        request.userInfo.username in {{ toJson $users }} ||
        request.userInfo.groups.exists(name, name in ["system:nodes", "system:serviceaccounts:kube-system"])
    - name: ending
      expression: has(oldObject.metadata.deletionTimestamp) || namespaceObject.status.phase == "Terminating"
    - name: serving
      expression: >-
        has(oldObject.metadata.ownerReferences) &&
        oldObject.metadata.ownerReferences.exists(owner, owner.kind == "CollaSet") &&
        has(oldObject.status.conditions) &&
        oldObject.status.conditions.exists(each, each.type == "Ready" && each.status == "True")
  validations:
    - expression: variables.exempt || variables.ending || !variables.serving
      reason: Forbidden
      messageExpression: >-
        "this pod still gets traffic. To drain and then delete it, run: kubectl label pod -n " +
        oldObject.metadata.namespace + " " + oldObject.metadata.name + " collaset.kusionstack.io/to-delete=true"
---
apiVersion: {{ $version }}
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "kubestage.labels" . | nindent 4 }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [Deny]
{{- end }}
