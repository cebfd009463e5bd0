"""The NdbCluster controller: its stages, what wakes it, and the rights that it needs."""

from controller.kube.resources import (
    CONFIG_MAPS,
    JOBS,
    NETWORK_POLICIES,
    PERSISTENT_VOLUME_CLAIMS,
    POD_DISRUPTION_BUDGETS,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    STATEFUL_SETS,
)
from controller.ndb.actions.storage_status import DATA_AT_RISK
from controller.ndb.actions.tls_status import CERTIFICATE_AT_RISK, GAUGES
from controller.ndb.api import init_scripts
from controller.ndb.api.backup_spec import NDB_BACKUPS
from controller.ndb.api.names import CLUSTER_LABEL, NDB_CLUSTERS, Names
from controller.ndb.api.settings import Settings
from controller.ndb.api.spec import NdbCluster
from controller.ndb.backup.logs import stages as logs
from controller.ndb.backup.logs import status as log_status
from controller.ndb.backup.restore import preview as restore_preview
from controller.ndb.backup.restore import stages as restore
from controller.ndb.backup.restore import status as restore_status
from controller.ndb.context import NdbContext
from controller.ndb.decide.health import RESTARTING
from controller.ndb.explain.describe import describe
from controller.ndb.explain.preview import preview
from controller.ndb.explain.privacy import PRIVACY
from controller.ndb.stages import (
    accept_spec,
    accounts,
    add_nodes,
    credentials,
    degraded,
    move_onto_claims,
    network,
    node_certificates,
    redistribution,
    repair,
    resources,
    retention,
    rollout,
    services,
    sql_certificates,
    stopping,
)
from controller.ndb.stages.readiness import readiness
from controller.ndb.stages.status import HEALTHY, report
from controller.runtime import (
    Controller,
    Listers,
    Outcome,
    Rule,
    Stage,
    Step,
    Watch,
    changed_beyond_status,
    independent,
    references,
)
from controller.runtime.watches import Predicate
from informers import Object, Resource, Selector, key_of

STAGES: tuple[Stage[NdbContext], ...] = (
    independent(retention.protect_volumes),
    independent(move_onto_claims.keep_pods_during_move),
    independent(rollout.answer_waiting_pods),
    independent(services.return_withdrawn_server),
    accept_spec.check_pause,
    accept_spec.ensure_plan,
    accept_spec.accept_correction,
    restore.plan_restore,
    independent(network.close_ports),
    resources.ensure_resources,
    independent(resources.label_pods),
    independent(sql_certificates.reload_sql_certificate),
    independent(accounts.check_accounts),
    independent(logs.archive_logs),
    node_certificates.check_certificates,
    repair.repair_nodes,
    accept_spec.resume_rollout,
    stopping.stop_data_nodes,
    rollout.replace_failing_pods,
    independent(degraded.change_sql_servers_early),
    rollout.readiness,
    rollout.scale_down,
    rollout.reconcile_management_nodes,
    rollout.reconcile_data_nodes,
    restore.restore_backup,
    rollout.reconcile_sql_servers,
    add_nodes.note_ungrouped_nodes,
    add_nodes.add_node_groups,
    redistribution.redistribute_tables,
    credentials.reconcile_root_account,
    independent(resources.check_resources),
    accept_spec.patch_config,
)

# Each kind of object that a cluster has, and which of its updates start a sync. None is all of them.
_CHILDREN: dict[Resource, Predicate | None] = {
    PODS: None,
    STATEFUL_SETS: None,
    PERSISTENT_VOLUME_CLAIMS: None,
    CONFIG_MAPS: None,
    SECRETS: None,
    SERVICE_ACCOUNTS: None,
    SERVICES: changed_beyond_status,
    POD_DISRUPTION_BUDGETS: changed_beyond_status,
    NETWORK_POLICIES: None,
}

RULES = (
    # The NdbCluster itself is patched only to set its finalizer.
    Rule(NDB_CLUSTERS, ("patch",)),
    # Where OwnerReferencesPermissionEnforcement is on, changing an object's owners needs `delete`.
    # Apart from the archiver, pods and claims are created only in dry runs, and while nodes move onto claims.
    *(Rule(resource, ("create", "patch", "delete")) for resource in _CHILDREN),
    Rule(JOBS, ("create", "delete")),
    # Read and not watched, so that clusters are served where that CRD is not installed yet.
    Rule(NDB_BACKUPS, ("get", "list", "create", "delete")),
)


def controllers(settings: Settings) -> list[Controller[NdbContext]]:
    # By label, not by owner: pods belong to StatefulSets, and retained objects have no owner.
    labelled = Selector.parse(CLUSTER_LABEL)
    watches = (
        *(
            Watch(resource, labelled, to=_cluster_of, when=when, compressed=True)
            for resource, when in _CHILDREN.items()
        ),
        Watch(JOBS, labelled, to=_cluster_of),
        references(SECRETS, _secrets_named),
        references(CONFIG_MAPS, _config_maps_named),
    )
    return [
        Controller(
            name="ndb",
            resource=NDB_CLUSTERS,
            stages=STAGES,
            cleanup=(retention.delete_volumes,),
            context=NdbContext,
            settings=settings,
            privacy=PRIVACY,
            watches=watches,
            report=_report,
            plan=_preview,
            describe=describe,
            trouble={
                HEALTHY: False,
                DATA_AT_RISK: True,
                log_status.LOGS_ARCHIVED: False,
                CERTIFICATE_AT_RISK: True,
            },
            gauges=GAUGES,
            readiness=readiness,
            planned_reasons=(RESTARTING, log_status.STARTING),
            rules=RULES,
            event_source="ndb-controller",
            # A pod's start brings several events at once. This is also the shortest poll, so it slows none.
            min_interval=0.25,
        )
    ]


def _preview(ctx: NdbContext) -> list[Step]:
    return restore_preview.with_restore(ctx, preview(ctx))


def _report(ctx: NdbContext, outcome: Outcome) -> None:
    report(ctx, outcome)
    restore_status.report(ctx, outcome)
    log_status.report(ctx)


def _cluster_of(obj: Object, listers: Listers) -> list[str]:
    name = obj.labels.get(CLUSTER_LABEL)
    return [key_of(obj.namespace, name)] if name else []


def _secrets_named(cluster: Object) -> list[str]:
    spec, names = cluster.view(NdbCluster).spec, Names(cluster.namespace, cluster.name)
    root = spec.mysql_node.root_password_secret_name or names.generated_root_secret
    scripts = init_scripts.names_of(SECRETS, spec.mysql_node.init_scripts)
    return [
        spec.tde_secret_name,
        root,
        names.operator_secret,
        spec.tls.secret_name,
        spec.mysql_node.tls.secret_name,
        *scripts,
    ]


def _config_maps_named(cluster: Object) -> list[str]:
    return init_scripts.names_of(CONFIG_MAPS, cluster.view(NdbCluster).spec.mysql_node.init_scripts)
