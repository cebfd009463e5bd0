{{- with include "kubestage.ownPriorityClass" . }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ . | quote }}
  labels:
    {{- include "kubestage.labels" $ | nindent 4 }}
description: While kubestage is down, lost CollaSet pods are not replaced.
value: 1000000
# To make room for the operator, the scheduler might otherwise evict a database.
preemptionPolicy: Never
{{- end }}
