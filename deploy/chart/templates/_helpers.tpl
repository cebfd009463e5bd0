{{/*
`helm upgrade --reuse-values` leaves out the defaults of values that the installed chart lacked. So the templates
read nested values that are newer than 0.1.0 with `dig`, which takes a default.
*/}}

{{- define "kubestage.name" -}}
{{- $name := .Values.nameOverride | default "kubestage" -}}
{{- if .Values.fullnameOverride -}}
{{ .Values.fullnameOverride }}
{{- else if contains $name .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-{{ $name }}
{{- end -}}
{{- end }}

{{/* For objects outside the release's namespace: releases in two namespaces may share a name. */}}
{{- define "kubestage.uniqueName" -}}
{{ include "kubestage.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "kubestage.selector" -}}
app.kubernetes.io/name: kubestage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kubestage.labels" -}}
{{ include "kubestage.labelsWith" (list . dict) }}
{{- end }}

{{/* Takes the root and an object's own labels. Those win over commonLabels, and the selector wins over both. */}}
{{- define "kubestage.labelsWith" -}}
{{- $root := first . -}}
{{- $version := dict "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $selector := include "kubestage.selector" $root | fromYaml -}}
{{ mergeOverwrite $version ($root.Values.commonLabels | default dict) (last . | default dict) $selector | toYaml }}
{{- end }}

{{- define "kubestage.metadata" -}}
name: {{ include "kubestage.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kubestage.labels" . | nindent 2 }}
{{- end }}

{{- define "kubestage.image" -}}
{{- $image := .Values.image -}}
{{- if kindIs "string" $image -}}
{{ $image }}
{{- else -}}
{{- $tag := $image.tag | default (ternary .Chart.AppVersion "" (empty $image.digest)) -}}
{{- /* Helm reads a number in a file as a float, and would print a long one with an exponent. */ -}}
{{ $image.repository }}{{ with $tag }}:{{ kindIs "string" . | ternary . (int64 .) }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end -}}
{{- end }}

{{- define "kubestage.pullPolicy" -}}
{{ and (kindIs "map" .Values.image) .Values.image.pullPolicy | default .Values.imagePullPolicy }}
{{- end }}

{{/* The names of the pull Secrets, separated by commas. */}}
{{- define "kubestage.pullSecrets" -}}
{{- $names := list .Values.imagePullSecretName -}}
{{- range .Values.imagePullSecrets -}}
{{- $names = append $names .name -}}
{{- end -}}
{{ $names | compact | uniq | join "," }}
{{- end }}

{{/* Takes defaults and the user's fields. Unlike `merge`, it replaces each field whole, even with 0 or false. */}}
{{- define "kubestage.overridden" -}}
{{- $fields := first . -}}
{{- range $name, $value := last . -}}
{{- $fields = set $fields $name $value -}}
{{- end -}}
{{ toYaml $fields }}
{{- end }}

{{- define "kubestage.podSecurityContext" -}}
runAsNonRoot: true
{{- if not .Values.usePlatformAssignedIDs }}
runAsUser: {{ .Values.operatorRunAsUser | int64 }}
runAsGroup: {{ .Values.operatorRunAsGroup | int64 }}
fsGroup: {{ .Values.operatorRunAsGroup | int64 }}
{{- end }}
{{- if and .Values.journal.enabled .Values.journal.existingClaim }}
# Otherwise the kubelet lets the group read every journal on the claim, at each mount.
fsGroupChangePolicy: OnRootMismatch
{{- end }}
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{- define "kubestage.securityContext" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{/* The watched namespaces, separated by commas; nothing for all of them. */}}
{{- define "kubestage.namespaces" -}}
{{- $listed := .Values.watchNamespace | default "" | nospace | splitList "," | compact | uniq | join "," -}}
{{- if not (kindIs "bool" .Values.clusterScoped) -}}
{{ $listed }}
{{- else if not .Values.clusterScoped -}}
{{ $listed | default .Release.Namespace }}
{{- end -}}
{{- end }}

{{- define "kubestage.rules" -}}
{{- $rules := .Files.Get "generated/rules.yaml" | fromYaml -}}
{{- $chosen := list -}}
{{- range .Values.controllers -}}
{{- range get $rules . -}}
{{- /* A Role cannot grant nodes, and whoever installs one may have no right to name them. */ -}}
{{- $resources := ternary .resources (without .resources "nodes") (empty (include "kubestage.namespaces" $)) -}}
{{- if $resources -}}
{{- $chosen = append $chosen (set (deepCopy .) "resources" $resources) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{ $chosen | uniq | toYaml }}
{{- end }}

{{/* It never falls back to the account `default`, which would give the operator's rights to other pods. */}}
{{- define "kubestage.serviceAccount" -}}
{{- $name := dig "serviceAccount" "name" "" .Values.AsMap -}}
{{- if dig "serviceAccount" "create" true .Values.AsMap -}}
{{ $name | default (include "kubestage.name" .) }}
{{- else -}}
{{ required "serviceAccount.name is required when serviceAccount.create is false" $name }}
{{- end -}}
{{- end }}

{{- define "kubestage.subjects" -}}
- kind: ServiceAccount
  name: {{ include "kubestage.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/*
Not empty if the release installs CRDs or a ClusterRole. Whoever installs neither may have no right to make
other objects outside a namespace.
*/}}
{{- define "kubestage.clusterWide" -}}
{{- $clusterRole := and (dig "rbac" "create" true .Values.AsMap) (empty (include "kubestage.namespaces" .)) -}}
{{- if or .Values.crds.install $clusterRole }}true{{ end -}}
{{- end }}

{{/* The release's own PriorityClass; nothing if it makes none. */}}
{{- define "kubestage.ownPriorityClass" -}}
{{- $wanted := include "kubestage.clusterWide" . -}}
{{- if kindIs "bool" .Values.createPriorityClass -}}
{{- $wanted = .Values.createPriorityClass -}}
{{- end -}}
{{- if and $wanted (not .Values.priorityClassName) -}}
kubestage.{{ .Release.Namespace }}.{{ .Release.Name }}
{{- end -}}
{{- end }}

{{/* Who may read /metrics, as the peers of a NetworkPolicy; nothing if nobody scrapes it. */}}
{{- define "kubestage.scrapers" -}}
{{- if .Values.metricsFrom -}}
{{ toYaml .Values.metricsFrom }}
{{- else if or .Values.serviceMonitor.enabled .Values.prometheusRule.enabled -}}
- namespaceSelector: {}
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [prometheus, prometheus-agent, vmagent, alloy, alloy-metrics, grafana-agent]
- namespaceSelector: {}
  podSelector:
    matchLabels:
      app.kubernetes.io/component: opentelemetry-collector
{{- end -}}
{{- end }}

{{/* The `job` label of this release's metrics. */}}
{{- define "kubestage.job" -}}
{{ .Release.Namespace }}/{{ include "kubestage.name" . }}
{{- end }}
