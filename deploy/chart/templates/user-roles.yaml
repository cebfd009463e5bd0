{{- /*
Roles that Kubernetes adds to its own view, edit and admin. Only the operator may write a status, or a
ResourceContext, which holds the pods' IDs. A DatadogSLO acts with the operator's Datadog keys, and can adopt
any SLO of the organisation, so editing one is more than a right in a namespace.
*/ -}}
{{- $wanted := dig "rbac" "aggregate" nil .Values.AsMap }}
{{- if not (kindIs "bool" $wanted) }}
{{- $wanted = include "kubestage.clusterWide" . }}
{{- end }}
{{- if and $wanted (dig "rbac" "create" true .Values.AsMap) }}
{{- $ndb := has "ndb" .Values.controllers }}
{{- $collaset := has "collaset" .Values.controllers }}
{{- $slo := has "slo" .Values.controllers }}
{{- $editSLOs := and $slo (dig "rbac" "editDatadogSLOs" false .Values.AsMap) }}
{{- $prefix := "rbac.authorization.k8s.io/aggregate-to-" }}
{{- $editors := dict (print $prefix "edit") "true" (print $prefix "admin") "true" }}
{{- $viewers := merge (dict (print $prefix "view") "true") $editors }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ print (include "kubestage.uniqueName" .) ":view" | quote }}
  labels:
    {{- include "kubestage.labelsWith" (list . $viewers) | nindent 4 }}
rules:
  {{- if $ndb }}
  - apiGroups: [mysql.oracle.com]
    resources: [ndbclusters, ndbclusters/scale, ndbclusters/status]
    verbs: [get, list, watch]
  - apiGroups: [kubestage.io]
    resources: [ndbbackups, ndbbackups/status, ndbbackupschedules, ndbbackupschedules/status]
    verbs: [get, list, watch]
  {{- end }}
  {{- if $collaset }}
  - apiGroups: [apps.kusionstack.io]
    resources:
      - collasets
      - collasets/scale
      - collasets/status
      - operationjobs
      - operationjobs/status
      - poddecorations
      - poddecorations/status
      - podtransitionrules
      - podtransitionrules/status
      - resourcecontexts
    verbs: [get, list, watch]
  {{- end }}
  {{- if $slo }}
  - apiGroups: [datadoghq.com]
    resources: [datadogslos, datadogslos/status]
    verbs: [get, list, watch]
  {{- end }}
{{- if or $ndb $collaset $editSLOs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ print (include "kubestage.uniqueName" .) ":edit" | quote }}
  labels:
    {{- include "kubestage.labelsWith" (list . $editors) | nindent 4 }}
rules:
  {{- if $ndb }}
  - apiGroups: [mysql.oracle.com]
    resources: [ndbclusters, ndbclusters/scale]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [kubestage.io]
    resources: [ndbbackups, ndbbackupschedules]
    verbs: [create, update, patch, delete, deletecollection]
  {{- end }}
  {{- if $collaset }}
  - apiGroups: [apps.kusionstack.io]
    resources: [collasets, collasets/scale, operationjobs, poddecorations, podtransitionrules]
    verbs: [create, update, patch, delete, deletecollection]
  {{- end }}
  {{- if $editSLOs }}
  - apiGroups: [datadoghq.com]
    resources: [datadogslos]
    verbs: [create, update, patch, delete, deletecollection]
  {{- end }}
{{- end }}
{{- end }}
