# Argo CD health checks for kubestage's kinds. Merge them into Argo CD's own ConfigMap:
#
#   kubectl -n argocd patch configmap argocd-cm --type=merge --patch-file deploy/argocd/argocd-cm.yaml
#
# All kinds report through the same conditions, so they share one script. It needs none of Lua's optional libraries.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.apps.kusionstack.io_CollaSet: &check |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end

    local function holds(name)
      return conditions[name] ~= nil and conditions[name].status == "True"
    end

    local ready = conditions.Ready
    if ready == nil then
      return { status = "Progressing", message = "Waiting for kubestage's first sync" }
    end

    -- The CRDs of other operators drop some of these fields. Oracle's keeps only processedGeneration.
    local seen = ready.observedGeneration or status.observedGeneration
    if seen == nil and holds("Ready") and ready.reason ~= "Paused" then
      seen = status.processedGeneration
    end
    if seen ~= nil and seen ~= obj.metadata.generation then
      return { status = "Progressing", message = "Waiting for kubestage to see the new spec" }
    end

    -- A paused resource is Healthy too, because Suspended would hold up the later sync waves.
    if holds("Ready") then
      return { status = "Healthy", message = ready.message }
    end
    -- A database that is down is degraded, even while the operator brings it back.
    if conditions.Healthy ~= nil and conditions.Healthy.reason == "ClusterDown" then
      return { status = "Degraded", message = conditions.Healthy.message }
    end
    if holds("Reconciling") then
      return { status = "Progressing", message = ready.message }
    end
    return { status = "Degraded", message = ready.message }
  resource.customizations.health.apps.kusionstack.io_OperationJob: *check
  resource.customizations.health.apps.kusionstack.io_PodDecoration: *check
  resource.customizations.health.apps.kusionstack.io_PodTransitionRule: *check
  resource.customizations.health.datadoghq.com_DatadogSLO: *check
  resource.customizations.health.kubestage.io_NdbBackup: *check
  resource.customizations.health.kubestage.io_NdbBackupSchedule: *check
  resource.customizations.health.mysql.oracle.com_NdbCluster: *check
