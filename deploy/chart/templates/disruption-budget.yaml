{{- /* A single replica cannot be protected without blocking every drain. */ -}}
{{- if and (dig "podDisruptionBudget" "enabled" true .Values.AsMap) (gt (int .Values.replicas) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kubestage.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # Otherwise replicas that all crash could not be evicted.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kubestage.selector" . | nindent 6 }}
{{- end }}
