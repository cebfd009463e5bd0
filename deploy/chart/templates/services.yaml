{{- /*
Only ever one Service. Each gives the pods a reverse DNS name, and the SQL account that the Go operator made
accepts only one of them.
*/ -}}
{{- if .Values.goOperatorHostname -}}
apiVersion: v1
kind: Service
metadata:
  name: ndb-operator-svc
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kubestage.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "kubestage.selector" . | nindent 4 }}
{{- else if include "kubestage.scrapers" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "kubestage.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kubestage.labelsWith" (list . (dict "app.kubernetes.io/component" "metrics")) | nindent 4 }}
spec:
  clusterIP: None
  # Metrics matter most when the pods are not ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "kubestage.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
{{- end }}
