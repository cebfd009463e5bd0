{{- /* Templates rather than crds/, which Helm never upgrades. Each is annotated to outlive the release. */ -}}
{{- if .Values.crds.install }}
{{- range .Values.controllers }}
---
{{ $.Files.Get (printf "generated/crds-%s.yaml" .) }}
{{- end }}
{{- end }}
