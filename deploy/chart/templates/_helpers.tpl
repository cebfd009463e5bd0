{{- define "kubestage.name" -}}
{{- if contains "kubestage" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-kubestage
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
{{ include "kubestage.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "kubestage.metadata" -}}
name: {{ include "kubestage.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kubestage.labels" . | nindent 2 }}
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
{{- $chosen = concat $chosen (get $rules .) -}}
{{- end -}}
{{ $chosen | uniq | toYaml }}
{{- end }}

{{- define "kubestage.subjects" -}}
- kind: ServiceAccount
  name: {{ include "kubestage.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/*
The release's own PriorityClass; nothing if it makes none. Whoever installs neither CRDs nor a ClusterRole
may have no right to make one.
*/}}
{{- define "kubestage.ownPriorityClass" -}}
{{- $wanted := or .Values.crds.install (empty (include "kubestage.namespaces" .)) -}}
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
