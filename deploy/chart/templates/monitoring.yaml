{{- if .Values.serviceMonitor.enabled }}
{{- $byPod := .Values.goOperatorHostname }}
apiVersion: monitoring.coreos.com/v1
kind: {{ ternary "PodMonitor" "ServiceMonitor" $byPod }}
metadata:
  {{- include "kubestage.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "kubestage.selector" . | nindent 6 }}
      {{- if not $byPod }}
      app.kubernetes.io/component: metrics
      {{- end }}
  {{ ternary "podMetricsEndpoints" "endpoints" $byPod }}:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # A resource's gauge keeps its own namespace rather than the operator's.
      honorLabels: true
      relabelings:
        - targetLabel: job
          replacement: {{ include "kubestage.job" . }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $job := printf "job=%q" (include "kubestage.job" .) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kubestage.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: kubestage
      rules:
        - alert: KubestageNoLeader
          expr: absent(leader_election_master_status{ {{- $job -}} } == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica holds the lease, so no change is being applied.
        - alert: KubestageCacheSilent
          expr: kubestage_informer_silence_seconds{ {{- $job -}} } > 180
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: {{ "The API server has said nothing about {{ $labels.resource }} for minutes." | quote }}
        - alert: KubestageSyncStuck
          expr: workqueue_longest_running_processor_seconds{ {{- $job -}} } > 330
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: {{ "A sync of the {{ $labels.controller }} controller is past its deadline." | quote }}
        - alert: KubestageSyncsFailing
          expr: rate(controller_runtime_reconcile_errors_total{ {{- $job -}} }[5m]) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: {{ "Syncs of the {{ $labels.controller }} controller keep failing." | quote }}
        - alert: KubestageResourceOutOfSync
          expr: min by (kind, namespace, name) (kubestage_resource_in_sync{ {{- $job -}} }) == 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: {{ "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has not been in sync for an hour." | quote }}
        - alert: KubestageControllerWaiting
          expr: kubestage_controller_waiting{ {{- $job -}} } == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: {{ "The {{ $labels.controller }} controller waits for its CRD." | quote }}
{{- end }}
