{{- /* /metrics needs no login, and names every resource and its namespace. */ -}}
{{- with include "kubestage.scrapers" . }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kubestage.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kubestage.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Some network plugins apply a policy to the kubelet's probes too.
    - ports:
        - port: 8081
    - ports:
        - port: 8080
      from:
        {{- . | nindent 8 }}
{{- end }}
