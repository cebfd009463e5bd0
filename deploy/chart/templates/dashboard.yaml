{{- with .Values.grafanaDashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard" (include "kubestage.name" $) | quote }}
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "kubestage.labelsWith" (list $ (dig "labels" (dict "grafana_dashboard" "1") .)) | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  kubestage.json: |
    {{- $.Files.Get "dashboards/kubestage.json" | nindent 4 }}
{{- end }}
{{- end }}
