{{/*
A query for the resources that have a condition. It takes the job's matcher and the condition's matchers.
It drops the reason and the pod, so that neither a new reason nor a new leader starts an alert afresh.
While a resource has no series at all, as between two leaders, its last two minutes count.
*/}}
{{- define "kubestage.condition" -}}
{{- $any := printf "kubestage_resource_condition{%s}" (first .) -}}
{{- $wanted := printf "kubestage_resource_condition{%s}" (join ", " .) -}}
max by (kind, namespace, name) ({{ $wanted }} or (max_over_time({{ $wanted }}[2m]) unless on (kind, namespace, name) {{ $any }}))
{{- end }}

{{/* The share of DataMemory in use on each cluster's fullest data node. It takes the job's matcher, and outlasts a change of leader. */}}
{{- define "kubestage.dataMemory" -}}
{{- $used := printf "last_over_time(kubestage_ndb_data_memory_used_bytes{%s}[2m])" . -}}
max by (kind, namespace, name) ({{ $used }} / ({{ $used }} + last_over_time(kubestage_ndb_data_memory_free_bytes{ {{- . -}} }[2m])))
{{- end }}

{{- if .Values.serviceMonitor.enabled }}
{{- $byPod := .Values.goOperatorHostname }}
apiVersion: monitoring.coreos.com/v1
kind: {{ ternary "PodMonitor" "ServiceMonitor" $byPod }}
metadata:
  name: {{ include "kubestage.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kubestage.labelsWith" (list . .Values.serviceMonitor.labels) | nindent 4 }}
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
{{- $runbook := dig "runbookUrl" "docs/on-call.md" .Values.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "kubestage.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kubestage.labelsWith" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec:
  groups:
    - name: kubestage-resources
      rules:
        - alert: KubestageNdbClusterDown
          expr: {{ include "kubestage.condition" (list $job `kind="NdbCluster", type="Healthy", status="False", reason=~"ClusterDown|SQLServersDown"`) }}
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: {{ "NdbCluster {{ $labels.namespace }}/{{ $labels.name }} is down." | quote }}
            runbook_url: {{ print $runbook "#the-cluster-is-down" | quote }}
        - alert: KubestageNdbDataLost
          expr: {{ include "kubestage.condition" (list $job `kind="NdbCluster", type="Healthy", status="False", reason="StartedEmpty"`) }}
          labels: {severity: critical}
          annotations:
            summary: {{ "NdbCluster {{ $labels.namespace }}/{{ $labels.name }} has started empty, so its data is lost." | quote }}
            runbook_url: {{ print $runbook "#a-volume-is-lost" | quote }}
        - alert: KubestageNdbRedundancyLost
          expr: {{ include "kubestage.condition" (list $job `kind="NdbCluster", type="Healthy", status="False", reason!~"ClusterDown|SQLServersDown|StartedEmpty|Restarting"`) }}
          for: 3m
          labels: {severity: warning}
          annotations:
            summary: {{ "NdbCluster {{ $labels.namespace }}/{{ $labels.name }} has a node down or out of reach, and the next failure may stop it." | quote }}
            runbook_url: {{ print $runbook "#redundancy-is-lost" | quote }}
        {{- $atRisk := include "kubestage.condition" (list $job `kind="NdbCluster", type="CertificateAtRisk", status="True"`) }}
        - alert: KubestageNdbCertificateAtRisk
          expr: {{ $atRisk }}
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ "NdbCluster {{ $labels.namespace }}/{{ $labels.name }} has a certificate that is not being renewed." | quote }}
            runbook_url: {{ print $runbook "#a-certificate-is-at-risk" | quote }}
        - alert: KubestageNdbCertificateExpiring
          expr: >-
            {{ $atRisk }} and on (kind, namespace, name) (
            last_over_time(kubestage_ndb_node_certificate_expiry_timestamp_seconds{ {{- $job -}} }[2m]) - time() < 7 * 86400
            or last_over_time(kubestage_ndb_sql_certificate_expiry_timestamp_seconds{ {{- $job -}} }[2m]) - time() < 7 * 86400)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: {{ "NdbCluster {{ $labels.namespace }}/{{ $labels.name }} has a certificate that expires within a week, or has expired." | quote }}
            runbook_url: {{ print $runbook "#a-certificate-is-at-risk" | quote }}
        - alert: KubestageBackupTooOld
          expr: {{ include "kubestage.condition" (list $job `kind="NdbBackupSchedule", type="BackupsFailing", status="True", reason="Overdue"`) }}
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: {{ "NdbBackupSchedule {{ $labels.namespace }}/{{ $labels.name }} has had no good backup for two of its runs." | quote }}
            runbook_url: {{ print $runbook "#backups-fail" | quote }}
        - alert: KubestageBackupFailed
          expr: {{ include "kubestage.condition" (list $job `kind="NdbBackupSchedule", type="BackupsFailing", status="True", reason="Failed"`) }}
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ "NdbBackupSchedule {{ $labels.namespace }}/{{ $labels.name }} could not take its last backup." | quote }}
            runbook_url: {{ print $runbook "#backups-fail" | quote }}
        - alert: KubestageRetentionFailed
          expr: {{ include "kubestage.condition" (list $job `kind="NdbBackupSchedule", type="RetentionFailing", status="True"`) }}
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ "NdbBackupSchedule {{ $labels.namespace }}/{{ $labels.name }} cannot remove its old backups." | quote }}
            runbook_url: {{ print $runbook "#backups-fail" | quote }}
        - alert: KubestageRehearsalTooOld
          expr: {{ include "kubestage.condition" (list $job `kind="NdbBackupSchedule", type="RehearsalsFailing", status="True", reason="Overdue"`) }}
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: {{ "NdbBackupSchedule {{ $labels.namespace }}/{{ $labels.name }} has had no good rehearsal for two of its runs." | quote }}
            runbook_url: {{ print $runbook "#rehearsals-fail" | quote }}
        - alert: KubestageRehearsalFailed
          expr: {{ include "kubestage.condition" (list $job `kind="NdbBackupSchedule", type="RehearsalsFailing", status="True", reason="Failed"`) }}
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ "NdbBackupSchedule {{ $labels.namespace }}/{{ $labels.name }} could not prove its last rehearsed backup." | quote }}
            runbook_url: {{ print $runbook "#rehearsals-fail" | quote }}
        - alert: KubestageNdbMemoryLow
          expr: {{ include "kubestage.dataMemory" $job }} > 0.8
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: {{ "NdbCluster {{ $labels.namespace }}/{{ $labels.name }} has a data node with over 80% of its DataMemory in use." | quote }}
            runbook_url: {{ print $runbook "#data-memory-is-running-out" | quote }}
        - alert: KubestageNdbMemoryNearlyFull
          expr: {{ include "kubestage.dataMemory" $job }} > 0.9
          for: 3m
          labels: {severity: critical}
          annotations:
            summary: {{ "NdbCluster {{ $labels.namespace }}/{{ $labels.name }} has a data node with over 90% of its DataMemory in use, and will soon refuse writes." | quote }}
            runbook_url: {{ print $runbook "#data-memory-is-running-out" | quote }}
        - alert: KubestageNdbMemoryUnknown
          expr: >-
            max by (kind, namespace, name) (last_over_time(kubestage_ndb_usage_readable{ {{- $job -}} }[2m])) == 0
            and {{ include "kubestage.condition" (list $job `kind="NdbCluster", type="Healthy", status="True"`) }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: {{ "NdbCluster {{ $labels.namespace }}/{{ $labels.name }} is up, but its memory cannot be read, so the alerts about it cannot fire." | quote }}
            runbook_url: {{ print $runbook "#data-memory-cannot-be-read" | quote }}
        - alert: KubestageCollaSetStuck
          expr: {{ include "kubestage.condition" (list $job `kind="CollaSet", type="Stuck", status="True"`) }}
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ "CollaSet {{ $labels.namespace }}/{{ $labels.name }} has a pod that does not come into service." | quote }}
            runbook_url: {{ print $runbook "#a-collaset-is-stuck" | quote }}
        - alert: KubestageSloFailing
          expr: {{ include "kubestage.condition" (list $job `kind="DatadogSLO", type="Error", status="True"`) }}
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ "DatadogSLO {{ $labels.namespace }}/{{ $labels.name }} cannot be synced with Datadog." | quote }}
            runbook_url: {{ print $runbook "#a-datadogslo-is-failing" | quote }}
        - alert: KubestageResourceStalled
          expr: >-
            {{ include "kubestage.condition" (list $job `type="Stalled", status="True"`) }}
            unless {{ include "kubestage.condition" (list $job `type=~"Stuck|Error", status="True"`) }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: {{ "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} will not get further without a person." | quote }}
            runbook_url: {{ print $runbook "#reasons-that-wait-for-you" | quote }}
    - name: kubestage
      rules:
        - alert: KubestageNoLeader
          expr: absent(leader_election_master_status{ {{- $job -}} } == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica holds the lease, so no change is being applied.
            runbook_url: {{ print $runbook "#the-operator-is-down" | quote }}
        - alert: KubestageCacheSilent
          expr: kubestage_informer_silence_seconds{ {{- $job -}} } > 180
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: {{ "The API server has said nothing about {{ $labels.resource }} for minutes." | quote }}
            runbook_url: {{ print $runbook "#alerts-about-the-operator" | quote }}
        - alert: KubestageSyncStuck
          expr: workqueue_longest_running_processor_seconds{ {{- $job -}} } > 330
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: {{ "A sync of the {{ $labels.controller }} controller is past its deadline." | quote }}
            runbook_url: {{ print $runbook "#alerts-about-the-operator" | quote }}
        - alert: KubestageSyncsFailing
          expr: rate(controller_runtime_reconcile_errors_total{ {{- $job -}} }[5m]) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: {{ "Syncs of the {{ $labels.controller }} controller keep failing." | quote }}
            runbook_url: {{ print $runbook "#alerts-about-the-operator" | quote }}
        - alert: KubestageResourceOutOfSync
          expr: min by (kind, namespace, name) (kubestage_resource_in_sync{ {{- $job -}} }) == 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: {{ "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has not been in sync for an hour." | quote }}
            runbook_url: {{ print $runbook "#alerts-about-the-operator" | quote }}
        - alert: KubestageControllerWaiting
          expr: kubestage_controller_waiting{ {{- $job -}} } == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: {{ "The {{ $labels.controller }} controller waits for its CRD." | quote }}
            runbook_url: {{ print $runbook "#alerts-about-the-operator" | quote }}
{{- end }}
