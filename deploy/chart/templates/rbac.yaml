{{- $name := include "kubestage.name" . }}
{{- $namespaces := include "kubestage.namespaces" . }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespaces) }}
{{- if dig "serviceAccount" "create" true .Values.AsMap }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kubestage.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kubestage.labels" . | nindent 4 }}
  {{- with dig "serviceAccount" "annotations" dict .Values.AsMap }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if dig "rbac" "create" true .Values.AsMap }}
{{- range $namespace := splitList "," $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "kubestage.uniqueName" $ | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "kubestage.labels" $ | nindent 4 }}
rules:
  {{- include "kubestage.rules" $ | nindent 2 }}
  {{- if and $.Values.shards (empty $namespaces) }}
  # A replica leaves the other replicas' namespaces out of its watches by name.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "kubestage.uniqueName" $ | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "kubestage.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "kubestage.uniqueName" $ | quote }}
subjects:
  {{- include "kubestage.subjects" $ | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kubestage.labels" . | nindent 4 }}
rules:
  # Kubernetes cannot limit creation to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name | quote }}]
    verbs: [get, update{{ if .Values.shards }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kubestage.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-lease
subjects:
  {{- include "kubestage.subjects" . | nindent 2 }}
{{- end }}
