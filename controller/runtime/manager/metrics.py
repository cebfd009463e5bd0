"""Prometheus metrics, under client-go's and controller-runtime's names wherever those have one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    PlatformCollector,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from controller.kube.election.elector import Elector
from controller.kube.election.shard_elector import ShardElector
from controller.kube.events import EventRecorder
from controller.runtime.definition import Controller
from controller.runtime.loop.reconciler import SyncReport
from controller.runtime.manager.server import Page
from controller.runtime.manager.workers import ControllerRunner
from controller.runtime.monitoring import Sample, is_monitored
from controller.runtime.results import Continue, Done, RequeueAfter, Retry, Stop, Terminal
from informers import MalformedObject, Object, SharedInformer, View
from informers.objects import split_key
from workqueue.queue import QueueObserver

_QUEUE_BUCKETS = [10.0**exponent for exponent in range(-8, 4)]
_SYNC_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_REQUEST_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)
_RESULTS = ("success", "error", "requeue", "requeue_after")
_STAGE_OUTCOMES = {
    Continue: "continue",
    Done: "done",
    Stop: "stop",
    RequeueAfter: "requeue_after",
    Retry: "retry",
    Terminal: "terminal",
}
_FAILURES = {
    "reconcile_errors": "Syncs that failed.",
    "terminal_reconcile_errors": "Syncs that failed and are not tried again until something changes.",
    "reconcile_panics": "Syncs in which a stage raised an exception that the runtime has no name for.",
    "reconcile_timeouts": "Syncs that ran past their deadline.",
}


class Observed(NamedTuple):
    """The live objects that each scrape reads."""

    runners: Sequence[ControllerRunner]
    informers: Sequence[SharedInformer]
    waiting: Iterable[str]  # the controllers that wait for a CRD
    elector: Elector | None
    events: EventRecorder


class _Condition(View, frozen=True):
    type: str = ""
    status: str = ""
    reason: str | None = None


class _Status(View, frozen=True):
    conditions: tuple[_Condition, ...] | None = None


class _WithConditions(View, frozen=True):
    status: _Status | None = None


class _QueueTimes(NamedTuple):
    wait: Histogram
    work: Histogram

    def waited(self, seconds: float) -> None:
        self.wait.observe(seconds)

    def worked(self, seconds: float) -> None:
        self.work.observe(seconds)


class Metrics:
    """Counts requests and syncs as they happen, from any thread, in a registry of its own."""

    def __init__(self, host: str, sync_deadline: float) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        PlatformCollector(registry=registry)
        self._host = host
        self._sync_deadline = sync_deadline
        self._in_sync: dict[tuple[str, str, str], bool] = {}
        self._samples: dict[tuple[str, str, str], Callable[[], Iterable[Sample]]] = {}

        # These return a cached `labels` method, since looking up a series costs more than updating it.
        def counter(name: str, text: str, *labels: str) -> Any:
            return cache(Counter(name, text, labels, registry=registry).labels)

        def histogram(name: str, text: str, buckets: Sequence[float], *labels: str) -> Any:
            return cache(Histogram(name, text, labels, registry=registry, buckets=buckets).labels)

        self._requests = counter(
            "rest_client_requests", "Requests to the API server.", "code", "host", "method"
        )
        self._request_time = histogram(
            "rest_client_request_duration_seconds", "Time to an answer.", _REQUEST_BUCKETS, "host", "verb"
        )
        self._wait_time = histogram(
            "workqueue_queue_duration_seconds", "Time in the queue.", _QUEUE_BUCKETS, "name", "controller"
        )
        self._work_time = histogram(
            "workqueue_work_duration_seconds", "Time with a worker.", _QUEUE_BUCKETS, "name", "controller"
        )
        self._syncs = counter("controller_runtime_reconcile", "Syncs, by result.", "controller", "result")
        self._sync_time = histogram(
            "controller_runtime_reconcile_time_seconds", "Time of a sync.", _SYNC_BUCKETS, "controller"
        )
        self._failures = {
            name: counter(f"controller_runtime_{name}", text, "controller")
            for name, text in _FAILURES.items()
        }
        self._stages = counter("kubestage_stage_runs", "Runs of a stage.", "controller", "stage", "outcome")
        self._stage_time = histogram(
            "kubestage_stage_duration_seconds", "Time of a stage.", _SYNC_BUCKETS, "controller", "stage"
        )

    def for_controller(self, name: str) -> QueueObserver:
        """Returns the controller's queue observer. Starts its counters at zero, so that `rate` sees the first step."""
        for result in _RESULTS:
            self._syncs(name, result)
        for failures in self._failures.values():
            failures(name)
        return _QueueTimes(self._wait_time(name, name), self._work_time(name, name))

    def requested(self, method: str, code: str, seconds: float) -> None:
        self._requests(code, self._host, method).inc()
        self._request_time(self._host, method).observe(seconds)

    def synced(self, report: SyncReport) -> None:
        name, outcome = report.controller.name, report.outcome
        self._syncs(name, _result_of(report)).inc()
        self._sync_time(name).observe(report.seconds)
        for run in outcome.runs:
            self._stages(name, run.stage, _STAGE_OUTCOMES[type(run.result)]).inc()
            self._stage_time(name, run.stage).observe(run.seconds)
        if report.is_routine_race:
            return
        if outcome.failed:
            self._count_failure(report)
        place = name, report.controller.resource.kind, report.object.key
        # A controller of other people's objects, such as pods, would add a series for each.
        if report.controller.synced_condition and is_monitored(report.object.labels):
            self._in_sync[place] = outcome.converged
        else:
            self._in_sync.pop(place, None)
        if not is_monitored(report.object.labels):
            self._samples.pop(place, None)
        elif report.output.samples:
            self._samples[place] = report.output.samples

    def forgotten(self, controller: Controller[Any], key: str) -> None:
        for series in (self._in_sync, self._samples):
            series.pop((controller.name, controller.resource.kind, key), None)

    def page(self, observed: Observed) -> Page:
        # A former leader's caches have stopped, and its series would contradict the new leader's.
        is_leading = observed.elector is None or observed.elector.leading
        families = [
            *map(_without_creation_times, self._registry.collect()),
            *((self._resources(), _conditions(observed.runners)) if is_leading else ()),
            *(_own_gauges(observed.runners) if is_leading else ()),
            *(self._exported() if is_leading else ()),
            *_queues(observed.runners),
            *_informers(observed.informers),
            *_process(observed),
        ]
        return Page(200, generate_latest(_Collected(families)), "text/plain; version=0.0.4; charset=utf-8")

    def _count_failure(self, report: SyncReport) -> None:
        happened = {
            "reconcile_errors": True,
            "terminal_reconcile_errors": isinstance(report.outcome.result, Terminal),
            "reconcile_panics": any(run.bug for run in report.outcome.runs),
            "reconcile_timeouts": report.seconds >= self._sync_deadline,
        }
        for failure in filter(happened.get, happened):
            self._failures[failure](report.controller.name).inc()

    def _exported(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for (_, kind, key), samples in self._samples.copy().items():
            namespace, name = split_key(key)
            for sample in samples():
                if sample.name not in families:
                    families[sample.name] = Metric(sample.name, sample.description, "gauge")
                labels = {**sample.labels, "kind": kind, "namespace": namespace, "name": name}
                families[sample.name].add_sample(sample.name, labels, float(sample.value))
        return families.values()

    def _resources(self) -> Metric:
        return _gauge(
            "kubestage_resource_in_sync",
            "1 if every stage passed in the resource's last sync.",
            ("controller", "kind", "namespace", "name"),
            {(name, kind, *split_key(key)): ok for (name, kind, key), ok in self._in_sync.copy().items()},
        )


class _Collected(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _result_of(report: SyncReport) -> str:
    outcome = report.outcome
    if outcome.failed:
        return "requeue" if report.is_routine_race else "error"
    returns = report.output.wake_in is not None or any(
        isinstance(r.result, RequeueAfter) for r in outcome.runs
    )
    return "requeue_after" if returns else "success"


def _conditions(runners: Sequence[ControllerRunner]) -> Metric:
    """The stored conditions, read from the caches, so that a series ends with its condition or its resource."""
    series = {}
    for runner in runners:
        controller = runner.controller
        if not (controller.synced_condition or controller.trouble):
            continue
        for obj in _monitored(runner):
            where = (controller.name, controller.resource.kind, obj.namespace, obj.name)
            with suppress(MalformedObject):  # one damaged status must not fail the whole scrape
                for condition in (obj.view(_WithConditions).status or _Status()).conditions or ():
                    series[*where, condition.type, condition.status, condition.reason or ""] = 1
    return _gauge(
        "kubestage_resource_condition",
        "1 for each condition of a resource, with its present status and reason.",
        ("controller", "kind", "namespace", "name", "type", "status", "reason"),
        series,
    )


def _own_gauges(runners: Sequence[ControllerRunner]) -> Iterator[Metric]:
    for runner in runners:
        for gauge in runner.controller.gauges:
            series = {}
            for obj in _monitored(runner):
                with suppress(MalformedObject):
                    if (value := gauge.value(obj)) is not None:
                        series[obj.resource.kind, obj.namespace, obj.name] = value
            yield _gauge(gauge.name, gauge.description, ("kind", "namespace", "name"), series)


def _monitored(runner: ControllerRunner) -> list[Object]:
    cached = runner.caches.listers[runner.controller.resource].list()
    return [obj for obj in cached if is_monitored(obj.labels) and runner.reconciler.is_served(obj.key)]


def _queues(runners: Sequence[ControllerRunner]) -> Iterator[Metric]:
    queue, controller = ("name", "controller"), ("controller",)
    stats = {(runner.controller.name,) * 2: runner.queue.stats() for runner in runners}
    depths = {(*at, str(lane.value)): n for at, stat in stats.items() for lane, n in stat.depth.items()}
    yield _gauge("workqueue_depth", "Keys that wait for a worker.", (*queue, "priority"), depths)
    yield _counter("workqueue_adds", "Keys added.", queue, {at: stat.adds for at, stat in stats.items()})
    yield _counter(
        "workqueue_retries", "Keys retried.", queue, {at: stat.retries for at, stat in stats.items()}
    )
    ages = {at: stat.running.values() for at, stat in stats.items()}
    unfinished = {at: sum(running) for at, running in ages.items()}
    yield _gauge("workqueue_unfinished_work_seconds", "Age of all running syncs together.", queue, unfinished)
    longest = {at: max(running, default=0) for at, running in ages.items()}
    yield _gauge(
        "workqueue_longest_running_processor_seconds", "Age of the oldest running sync.", queue, longest
    )
    active = {at[:1]: len(running) for at, running in ages.items()}
    yield _gauge("controller_runtime_active_workers", "Workers in a sync.", controller, active)
    workers = {(runner.controller.name,): runner.workers for runner in runners}
    yield _gauge("controller_runtime_max_concurrent_reconciles", "Workers in all.", controller, workers)
    parked = {(runner.controller.name,): runner.reconciler.expectations.parked for runner in runners}
    yield _gauge(
        "kubestage_parked_syncs", "Keys that wait for the caches to show their writes.", controller, parked
    )


def _informers(informers: Sequence[SharedInformer]) -> Iterator[Metric]:
    """Informer metrics by resource. One resource can have an informer for each namespace and selector."""
    silence: dict[tuple[str], float] = defaultdict(float)
    lists: dict[tuple[str, str], float] = defaultdict(float)
    for informer in informers:
        resource = str(informer.scope.resource)
        silence[resource,] = max(silence[resource,], informer.silence)
        for cause, count in dict(informer.reflector.lists_by_cause).items():
            lists[resource, cause] += count
    yield _gauge(
        "kubestage_informer_silence_seconds", "Time since the server was heard.", ("resource",), silence
    )
    yield _counter("kubestage_informer_lists", "Full lists, by cause.", ("resource", "cause"), lists)


def _process(observed: Observed) -> Iterator[Metric]:
    if elector := observed.elector:
        status = {(elector.election.name,): elector.runs_unsharded}
        yield _gauge("leader_election_master_status", "1 if this process holds the lease.", ("name",), status)
    if isinstance(elector, ShardElector):
        yield from _shards(elector)
    waiting = {(name,): 1 for name in observed.waiting}
    yield _gauge("kubestage_controller_waiting", "1 while it waits for its CRD.", ("controller",), waiting)
    dropped = {(cause,): count for cause, count in observed.events.dropped.items()}
    yield _counter("kubestage_events_dropped", "Events that were never written.", ("cause",), dropped)


def _shards(elector: ShardElector) -> Iterator[Metric]:
    table = elector.table
    held = {(str(shard),): 1 for shard in sorted(elector.held) if elector.leading}
    yield _gauge("kubestage_shard_held", "1 for each shard that this replica holds.", ("shard",), held)
    if elector.leading:
        yield _gauge("kubestage_shards", "Shards in all.", (), {(): table.count})
        yield _gauge("kubestage_shards_free", "Shards that no replica holds.", (), {(): len(table.free)})
        yield _gauge("kubestage_shard_replicas", "Replicas in the group.", (), {(): len(table.members)})


def _gauge(name: str, text: str, labels: Sequence[str], values: dict[Any, Any]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=labels)
    for at, value in values.items():
        family.add_metric(at, float(value))
    return family


def _counter(name: str, text: str, labels: Sequence[str], values: dict[Any, Any]) -> Metric:
    family = CounterMetricFamily(name, text, labels=labels)
    for at, value in values.items():
        family.add_metric(at, float(value))
    return family


def _without_creation_times(family: Metric) -> Metric:
    family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
    return family
