{{- /* /metrics needs no login, and names every resource and its namespace. */ -}}
{{- $scrapers := include "kubestage.scrapers" . }}
{{- $egress := dig "networkPolicy" "egress" list .Values.AsMap }}
{{- $wanted := dig "networkPolicy" "enabled" nil .Values.AsMap }}
{{- if not (kindIs "bool" $wanted) }}
{{- $wanted = or $scrapers $egress }}
{{- end }}
{{- if $wanted }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kubestage.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kubestage.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if $egress }}, Egress{{ end }}]
  ingress:
    # Some network plugins apply a policy to the kubelet's probes too.
    - ports:
        - port: 8081
    {{- with $scrapers }}
    - ports:
        - port: 8080
      from:
        {{- . | nindent 8 }}
    {{- end }}
  {{- with $egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
