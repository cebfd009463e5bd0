{{- $ndb := has "ndb" .Values.controllers }}
{{- $slo := has "slo" .Values.controllers }}
{{- $journal := .Values.journal }}
{{- $pullSecrets := include "kubestage.pullSecrets" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubestage.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "kubestage.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kubestage.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "kubestage.serviceAccount" . | quote }}
      {{- if .Values.goOperatorHostname }}
      hostname: ndb-operator-pod
      subdomain: ndb-operator-svc
      {{- end }}
      # Running syncs get 20 s to finish, and the lease is released after them.
      terminationGracePeriodSeconds: 40
      # A Service named kubestage-something would otherwise set KUBESTAGE_* variables.
      enableServiceLinks: false
      securityContext:
        {{- $defaults := include "kubestage.podSecurityContext" . | fromYaml }}
        {{- include "kubestage.overridden" (list $defaults .Values.podSecurityContext) | nindent 8 }}
      containers:
        - name: kubestage
          image: {{ include "kubestage.image" . | quote }}
          imagePullPolicy: {{ include "kubestage.pullPolicy" . }}
          command: [kubestage]
          args:
            - run
            - --controllers={{ join "," .Values.controllers }}
            - --workers={{ .Values.workers }}
            - --leader-election-id={{ include "kubestage.name" . }}
            {{- with .Values.shards }}
            - --shards={{ . }}
            {{- end }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- if not (include "kubestage.scrapers" .) }}
            - --metrics-bind-address=127.0.0.1:8080
            {{- end }}
            {{- with include "kubestage.namespaces" . }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- if $ndb }}
            - --cluster-domain={{ .Values.clusterDomain }}
            - --operator-pod-label=app.kubernetes.io/name=kubestage
            {{- end }}
            {{- if and $ndb .Values.enableSecurityContext }}
            - --enable-security-context
            {{- if .Values.usePlatformAssignedIDs }}
            - --use-platform-assigned-ids
            {{- else }}
            - --run-as-user={{ .Values.runAsUser | int64 }}
            - --run-as-group={{ .Values.runAsGroup | int64 }}
            - --fs-group={{ .Values.fsGroup | int64 }}
            {{- end }}
            {{- end }}
            {{- range $gate, $on := .Values.featureGates }}
            - {{ printf "--feature-gates=%s=%t" $gate $on | quote }}
            {{- end }}
            {{- range dig "ruleWebhooks" "allowedHosts" list .Values.AsMap }}
            - {{ printf "--webhook-allowed-host=%s" . | quote }}
            {{- end }}
            {{- if dig "ruleWebhooks" "failOpen" false .Values.AsMap }}
            - --webhook-fail-open
            {{- end }}
            {{- if $journal.enabled }}
            - --journal=/var/lib/kubestage/$(POD_NAME).journal
            - --journal-size={{ $journal.sizeMiB | int64 }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- if $ndb }}
            - name: NDB_OPERATOR_IMAGE
              value: {{ .Values.initializerImage | default (include "kubestage.image" .) | quote }}
            {{- with $pullSecrets }}
            - name: NDB_OPERATOR_IMAGE_PULL_SECRET_NAME
              value: {{ . | quote }}
            {{- end }}
            {{- end }}
            {{- if $slo }}
            - name: KUBESTAGE_DATADOG_KEYS_DIR
              value: /etc/kubestage/datadog
            - name: DD_SITE
              value: {{ .Values.datadog.site | quote }}
            {{- with .Values.datadog.url }}
            - name: DD_URL
              value: {{ . | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
            - name: probes
              containerPort: 8081
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- $defaults = include "kubestage.securityContext" . | fromYaml }}
            {{- include "kubestage.overridden" (list $defaults .Values.securityContext) | nindent 12 }}
          {{- if or $slo $journal.enabled .Values.extraVolumeMounts }}
          volumeMounts:
            {{- if $slo }}
            - name: datadog
              mountPath: /etc/kubestage/datadog
              readOnly: true
            {{- end }}
            {{- if $journal.enabled }}
            - name: journal
              mountPath: /var/lib/kubestage
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $slo $journal.enabled .Values.extraVolumes }}
      volumes:
        {{- if $journal.enabled }}
        - name: journal
          {{- with $journal.existingClaim }}
          persistentVolumeClaim:
            claimName: {{ . | quote }}
          {{- else }}
          emptyDir:
            # A pod that passes this is evicted, and each of the journal's files may pass its share by one sync.
            sizeLimit: {{ add (mul 2 $journal.sizeMiB) 256 }}Mi
          {{- end }}
        {{- end }}
        {{- if $slo }}
        - name: datadog
          secret:
            secretName: {{ .Values.datadog.secretName | quote }}
            optional: true
            items:
              - key: {{ .Values.datadog.apiKeyField | quote }}
                path: api-key
              - key: {{ .Values.datadog.appKeyField | quote }}
                path: app-key
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- with $pullSecrets }}
      imagePullSecrets:
        {{- range splitList "," . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName | default (include "kubestage.ownPriorityClass" .) }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        {{- $ownPods := dict "labelSelector" (dict "matchLabels" (include "kubestage.selector" $ | fromYaml)) }}
        - {{- include "kubestage.overridden" (list $ownPods .) | nindent 10 }}
        {{- end }}
      {{- end }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "kubestage.selector" . | nindent 20 }}
        {{- end }}
