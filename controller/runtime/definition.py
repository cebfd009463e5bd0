"""The definition of a controller: its resource, stages, watches and RBAC rules."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, cast

from controller.runtime.conditions import find_condition
from controller.runtime.context import SyncContext
from controller.runtime.explain import Step, Table
from controller.runtime.monitoring import Gauge
from controller.runtime.ports import Port
from controller.runtime.privacy import Privacy
from controller.runtime.readiness import Readiness
from controller.runtime.results import Outcome
from controller.runtime.stages import C, Stage
from controller.runtime.watches import Predicate, Watch, changed_beyond_status
from informers import Manifest, Object, Resource, Selector
from informers.selectors import EVERYTHING
from informers.store import Indexer


class Rule(NamedTuple):
    """An RBAC rule that a controller needs. Reading what it watches and recording events need none."""

    resource: Resource
    verbs: tuple[str, ...]
    subresource: str = ""
    #: If given, the rule covers only the objects with these names.
    names: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Controller(Generic[C]):
    """A controller: the kind that it syncs, its stages, and what else it watches."""

    name: str
    resource: Resource
    stages: Sequence[Stage[C]]
    watches: Sequence[Watch] = ()
    context: type[C] = cast(Any, SyncContext)  # noqa: RUF009 (a class, not a shared instance)
    # Given to stages as `ctx.settings`. Journals record it, so use a frozen msgspec Struct with no secrets.
    settings: Any = None
    # What a journal hides of its objects, where the defaults do not fit.
    privacy: Privacy | None = None

    # Which objects of `resource` to sync, and which of their updates start a sync.
    selector: Selector = EVERYTHING
    when: Predicate = changed_beyond_status
    # Whether an object needs no sync as it is. Such an object's creation, updates and resyncs queue nothing.
    is_idle: Callable[[Object], bool] | None = None
    indexers: Mapping[str, Indexer] = field(default_factory=dict)

    # An object that is being deleted gets `cleanup` in place of `stages`. The runtime adds the finalizer
    # before the first stage runs, and removes it once `cleanup` has converged.
    finalizer: str = ""
    cleanup: Sequence[Stage[C]] = ()

    # Edits `ctx.status` after every sync, failed ones too.
    report: Callable[[C, Outcome], None] | None = None
    # Turn it off for another project's kind, whose status is not yours to extend. It is off for built-in kinds.
    synced_condition: bool = True
    # Turn it off to have `Synced` without `Ready`, `Reconciling` and `Stalled`.
    ready_conditions: bool = True
    # Conditions that mean trouble even if all stages pass, each with its bad status. They make `Ready` false.
    trouble: Mapping[str, bool] = field(default_factory=dict)
    # Reasons with which such a condition raises no alarm, since the controller caused it on purpose.
    planned_reasons: Collection[str] = ()
    # Runs after `report`, to overrule what the outcome would tell deploy tools. It returns None to leave that.
    readiness: Callable[[C, Outcome], Readiness | None] | None = None

    # Hooks for `kubestage plan` and `kubestage status`. Their context cannot write. In `plan`, its object is the
    # proposed one, which may be new.
    plan: Callable[[C], Sequence[Step]] | None = None
    describe: Callable[[C], Sequence[Table]] | None = None
    # Metrics of its own, with a series for each resource.
    gauges: Sequence[Gauge] = ()

    # Makes the real implementations of its ports, when it starts to run. A test passes fakes to `FakeCluster`.
    ports: Callable[[], Mapping[type[Port], Port]] = dict
    rules: Sequence[Rule] = ()
    # The name that its events are reported under, if not `name`.
    event_source: str = ""
    # The cap on retry backoff. A minute keeps recovery prompt after a fault whose end no watch reports.
    longest_backoff: float = 60.0
    # Seconds from the end of an object's sync to the start of its next. Changes in between share that next sync.
    min_interval: float = 0.0
    # Whether `--shards` may spread it over replicas. Its syncs must read and write only in their object's namespace.
    sharded: bool = False
    # Without the rights to watch, `kubestage run` lets it wait and runs the other controllers. Otherwise it exits.
    optional: bool = False

    def __post_init__(self) -> None:
        if "." not in self.resource.group or self.resource.group.endswith(".k8s.io"):
            # A built-in kind's status is Kubernetes' own. On a pod or a node, `Ready` decides who gets traffic.
            object.__setattr__(self, "synced_condition", False)
        if not 0 <= self.min_interval < math.inf:
            raise ValueError(f"the min_interval of {self.name} must be 0 or more seconds, and finite")
        if self.sharded and not self.resource.namespaced:
            raise ValueError(
                f"{self.name} cannot be sharded, because a {self.resource.kind} has no namespace"
            )
        whole = [self.resource, *(watch.resource for watch in self.watches if not watch.metadata_only)]
        for resource in whole:
            selectors = {w.selector for w in self.watches if w.resource == resource and not w.metadata_only}
            if len(selectors | ({self.selector} if resource == self.resource else set())) > 1:
                raise ValueError(
                    f"{self.name} watches {resource} with different selectors; `ctx.get` needs one"
                )

    def trouble_in(self, status: Mapping[str, Any]) -> list[Manifest]:
        """The conditions that report unplanned trouble, in the order of `trouble`."""
        return [
            condition
            for type, bad in self.trouble.items()
            if (condition := find_condition(status, type))
            and condition.get("status") == str(bad)
            and condition.get("reason") not in self.planned_reasons
        ]
