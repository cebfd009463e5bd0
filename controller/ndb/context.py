"""The SyncContext of an NdbCluster: its plan, its observed objects and its management servers' reports."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from controller.kube.resources import CONFIG_MAPS, PERSISTENT_VOLUME_CLAIMS, PODS, SECRETS, STATEFUL_SETS
from controller.ndb import circuit_breaker, passwords
from controller.ndb.api.names import APPLIED_GENERATION, CLUSTER_LABEL, PLAN_COPY, Names, NodeType
from controller.ndb.api.settings import Settings
from controller.ndb.api.spec import Requests
from controller.ndb.api.tls_spec import Use
from controller.ndb.clients.mgm.port import ClusterStatus, ManagementError
from controller.ndb.decide import repairs
from controller.ndb.decide.repairs import Fault
from controller.ndb.manifests import config_map
from controller.ndb.plan import stored as plans
from controller.ndb.plan.stored import PLAN_KEY, NewerFormat, Plan, Tls
from controller.ndb.state.node_groups import NodeGroups
from controller.ndb.state.observed import Nodes, Observed, Pod, observe
from controller.ndb.state.reports import Reports
from controller.ndb.tls import certificates, rounds
from controller.ndb.tls.certificates import Facts, Identity
from controller.ndb.tls.store import Store
from controller.runtime import Rewritten, SyncContext, per_sync, per_write
from informers import Object, Resource, Selector


@dataclass
class _PlanState:
    plan: Plan | None = None
    unreadable: str = ""


class NdbContext(SyncContext):
    settings: Settings

    @per_sync
    def names(self) -> Names:
        return Names(self.namespace, self.name)

    @per_sync
    def requests(self) -> Requests:
        return Requests.read(self.object.annotations)

    @per_sync
    def overridden(self) -> dict[str, Rewritten]:
        """By object, this sync's writes that admission overrode, and that the later stages can do without."""
        return {}

    def child(self, resource: Resource, name: str) -> Object | None:
        """A cached child of this cluster, by name. One with no owner counts: it was retained or orphaned."""
        found = self.get(resource, name)
        if found is None or found.labels.get(CLUSTER_LABEL) != self.name:
            return None
        return found if found.controller is None or self.controls(found) else None

    @per_write
    def config(self) -> dict[str, str]:
        """The data of the cluster's ConfigMap."""
        return config_map.data_of(self.child(CONFIG_MAPS, self.names.config_map))

    @per_sync
    def _plan_state(self) -> _PlanState:
        try:
            return _PlanState(self._stored_plan())
        except NewerFormat as error:
            return _PlanState(unreadable=f"{error}; run the later version again")

    @property
    def has_plan(self) -> bool:
        return self._plan_state.plan is not None

    @property
    def unreadable_plan(self) -> str:
        """Why this version must leave the stored plan alone, or empty if it need not."""
        return self._plan_state.unreadable

    @property
    def plan(self) -> Plan:
        """The plan to act on: the stored one, until `ensure_plan` sets the first or a stage sets the next."""
        if self._plan_state.plan is None:
            raise LookupError("no stage may use the plan before `ensure plan` has passed")
        return self._plan_state.plan

    @plan.setter
    def plan(self, plan: Plan) -> None:
        self._plan_state.plan = plan

    @per_write
    def observed(self) -> Observed:
        """The StatefulSet, pods and claims of each node type, including this sync's own writes."""
        pods = self.list(PODS, self._selector)
        claims = self.list(PERSISTENT_VOLUME_CLAIMS, self._selector)
        mine = [claim for claim in claims if claim.controller is None or self.controls(claim)]
        return {
            kind: self._with_credentials(
                observe(self.names, kind, self.child(STATEFUL_SETS, self.names.workload(kind)), pods, mine)
            )
            for kind in NodeType
        }

    def _with_credentials(self, nodes: Nodes) -> Nodes:
        store = self.certificates
        return replace(nodes, pods=tuple(replace(pod, address=store.address_of(pod)) for pod in nodes.pods))

    @per_write
    def certificates(self) -> Store:
        secrets = self.names.certificates_secret, self.names.certificates_copy_secret
        return Store.of(*(self.child(SECRETS, name) for name in secrets))

    def facts(self, use: Use, identities: Mapping[int, Identity] | None = None) -> dict[int, Facts]:
        """The facts of these certificates, or of the stored ones."""
        given = identities or self.certificates.identities(use)
        label = f"facts of the certificates {sorted(given)} for {use}"
        return self.computed(label, dict[int, Facts], lambda: certificates.inspect(given)) if given else {}

    def is_usable(self, tls: Tls) -> bool:
        return not tls.certificate or rounds.is_usable(tls, self.facts("nodes"), self.now())

    def nodes(self, node_type: NodeType) -> Nodes:
        return self.observed[node_type]

    @per_sync
    def _selector(self) -> Selector:
        return Selector.of({CLUSTER_LABEL: self.name})

    @property
    def may_be_recreating(self) -> bool:
        return self.was_up or bool(self.status.get("conditions") and not self.config)

    @property
    def password_copies(self) -> passwords.Values:
        """The operator's copies of passwords and encryption keys. The keys are in two Secrets; either will do."""
        mounted = passwords.values_of(self.child(SECRETS, self.names.keys_secret))
        keys = {name: value for name, value in mounted.items() if passwords.key_number(name)}
        return keys | passwords.values_of(self.child(SECRETS, self.names.applied_secret))

    @property
    def was_up(self) -> bool:
        return bool(self.status.get("processedGeneration"))

    def node_groups(self) -> NodeGroups:
        """The data nodes' groups as reported now. Raises a `ManagementError` if no management server answers."""
        return NodeGroups(self.plan, self.nodes(NodeType.DATA), self.management_answer()[1])

    def management_answer(self) -> tuple[Pod, ClusterStatus]:
        """The management server that sees the most started data nodes, and its report."""
        name = self.reports.best_informed()
        server = next(pod for pod in self._servers_asked if pod.name == name)
        return server, self.reports.answers[name]

    def faults(self) -> list[Fault]:
        return repairs.faults(self.plan, self.observed, self.reports)

    @per_sync
    def reports(self) -> Reports:
        """The reports of all ready management servers, which are asked once a sync."""
        answers: dict[str, ClusterStatus] = {}
        errors: dict[str, ManagementError] = {}
        for server in self._servers_asked:
            try:
                answers[server.name] = self._status_from(server)
            except ManagementError as error:
                errors[server.name] = error
        return Reports(answers, errors)

    @per_sync
    def _servers_asked(self) -> list[Pod]:
        return self.nodes(NodeType.MANAGEMENT).ready

    def _status_from(self, server: Pod) -> ClusterStatus:
        return circuit_breaker.management_server(self, server, lambda port: port.status(server.address))

    def _stored_plan(self) -> Plan | None:
        holder = self.child(STATEFUL_SETS, self.names.workload(NodeType.MANAGEMENT))
        annotations = holder.annotations if holder else {}
        plan = plans.decode(self.config.get(PLAN_KEY, "")) or plans.decode(annotations.get(PLAN_COPY, ""))
        recorded = self.config.get(config_map.GENERATION)
        if (
            plan
            and recorded
            and recorded != str(plan.generation)
            and recorded == annotations.get(APPLIED_GENERATION)
        ):
            return None  # The Go operator had the cluster back meanwhile, and applied a later spec.
        return plan
