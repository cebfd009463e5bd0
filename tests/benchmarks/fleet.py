"""A growing fleet of NdbClusters. Its daemons are simulated, and all SQL pods share one real MySQL server."""

import time
from collections import Counter
from contextlib import ExitStack

from controller.kube.resources import SERVICE_ACCOUNTS, STATEFUL_SETS
from controller.ndb.api.names import NDB_CLUSTERS
from informers import InformerFactory, Scope
from tests.benchmarks import manifests
from tests.benchmarks.copies import memory_of_copies
from tests.benchmarks.lab import cluster, in_parallel, new_namespace, operator, require

# Long enough for two checks of each cluster's health.
_REST_SECONDS = 60
# For the last events to be written. A large fleet's health checks never leave the operator at rest.
_TRAILING_SECONDS = 2
# Kubernetes' own controllers walk a whole namespace for each of its Services and budgets.
_IN_A_NAMESPACE = 50
# Enough to keep the servers busy. More would only wait for them, and be polled meanwhile.
_MOST_STARTING = 120


class Fleet:
    """Follows its clusters by watching, since polling hundreds would slow what is measured."""

    def __init__(self, sandbox, subject, factory):
        self.subject = subject
        self.size = 0
        self.seconds = self.cpu = 0.0  # of all growth so far
        self._sandbox = sandbox
        self._client = sandbox.client
        self.namespaces = []
        self._clusters = factory.informer(Scope(NDB_CLUSTERS))
        self._sets = factory.informer(Scope(STATEFUL_SETS))
        self._notice = lambda event: None
        self._sets.add_handler(lambda event: self._notice(event))
        factory.start()
        factory.wait_for_sync()

    def grow(self, more, *, at_once=True):
        """The seconds until all are up to date."""
        wanted = [manifests.ndb_cluster(*self._place(self.size + n)) for n in range(more)]
        cpu, began = self.subject.cpu(), time.monotonic()
        for step in [wanted] if at_once else [[manifest] for manifest in wanted]:
            self.subject.until("few are starting", lambda: self._starting() < _MOST_STARTING, every=1)
            in_parallel(lambda manifest: self._client.create(NDB_CLUSTERS, manifest), step)
            self.size += len(step)
        self.subject.until(f"{self.size} clusters are up to date", self.up_to_date, every=0.2)
        seconds = time.monotonic() - began
        self.seconds += seconds
        self.cpu += self.subject.cpu() - cpu
        # A new cluster's last status write, which follows the first reading of its data memory.
        self.subject.until(
            "all report their memory", lambda: all(map(_has_memory, self._clusters.lister.list())), every=1
        )
        time.sleep(_TRAILING_SECONDS)
        return seconds

    def _place(self, number):
        if number // _IN_A_NAMESPACE == len(self.namespaces):
            namespace = new_namespace(self._sandbox)
            self.subject.until(
                "pods can be made", lambda: self._client.get(SERVICE_ACCOUNTS, namespace, "default")
            )
            self.namespaces.append(namespace)
        return self.namespaces[number // _IN_A_NAMESPACE], f"db-{number}"

    def up_to_date(self):
        return not self._starting()

    def _starting(self):
        return self.size - sum(each.derive(_is_up_to_date) for each in self._clusters.lister.list())

    def add_sql_server(self, number):
        """The seconds from before the write until a watch shows the StatefulSet with one more replica."""
        (namespace, name), changed = self._place(number), []
        wanted = _replicas(self._sets.lister.get(namespace, f"{name}-mysqld")) + 1

        def notice(event):
            if event.object.name == f"{name}-mysqld" and event.object.derive(_replicas) == wanted:
                changed.append(time.monotonic())

        self._notice = notice
        began = time.monotonic()
        written = self._client.patch(
            NDB_CLUSTERS, namespace, name, {"spec": {"mysqlNode": {"nodeCount": wanted}}}
        )
        self.subject.until("the StatefulSet changes", lambda: changed)
        self._notice = lambda event: None
        cached = self._clusters.lister
        self.subject.until("it is seen", lambda: cached.get(namespace, name).generation == written.generation)
        self.subject.until("the new server is up", self.up_to_date)
        return changed[0] - began


def fleet(plan):
    batch = plan.size(50)
    large = max(plan.size(200), batch + 2)
    figures = {"batch": batch, "large": large, "rest seconds": _REST_SECONDS}
    rest, additions = figures["rest seconds"], min(2 * plan.repeats + 1, 9)
    with (
        cluster(scheduler=True, kubelet=True, controllers=None, audit=True) as sandbox,
        sandbox.ndb.sharing_mysql(),
    ):
        # What the further managers take with nothing to look after: a real fleet needs only one.
        one_empty, all_empty = memory_of_copies(sandbox, 0)
        factory = InformerFactory(sandbox.cluster.transport)
        with ExitStack() as stack:
            ours = stack.enter_context(operator(sandbox, "--controllers=ndb"))
            stack.callback(factory.stop)
            clusters = Fleet(sandbox, ours, factory)
            figures["empty memory"] = ours.memory()
            clusters.grow(1)
            figures["add to one"] = [clusters.add_sql_server(0) for _ in range(additions)]
            figures |= _grow_and_rest(clusters, batch, large, rest, additions)
            if plan.long:
                tenfold = _grow_and_rest(clusters, 10 * batch, 10 * large, rest, additions)
                figures |= {f"tenfold {name}": value for name, value in tenfold.items()}
        if not plan.long:
            figures["one copy memory"], memory = memory_of_copies(sandbox, large)
            figures["copies memory"] = memory - (all_empty - one_empty)
            if large > _IN_A_NAMESPACE:
                # Each manager also has page buffers and dictionaries, which are as large for fewer clusters.
                one, ten = memory_of_copies(
                    sandbox, _IN_A_NAMESPACE, f"--watch-namespace={clusters.namespaces[0]}"
                )
                added = memory - figures["one copy memory"] - (ten - one)
                figures["slope memory"] = figures["one copy memory"] + added * large / (
                    large - _IN_A_NAMESPACE
                )
    return figures


def _grow_and_rest(fleet, batch, large, rest, additions):
    ours = fleet.subject
    sent = len(ours.requests())
    figures = {"batch seconds": fleet.grow(batch)}
    figures |= _bill(ours.requests()[sent:], batch)
    require(figures["reports"] >= 1, "the audit log lacks the clusters' status writes")
    fleet.grow(large - fleet.size, at_once=False)
    figures |= {"large seconds": fleet.seconds, "large cpu": fleet.cpu}

    sent, cpu = len(ours.requests()), ours.cpu()
    time.sleep(rest)
    figures["rest cores"] = (ours.cpu() - cpu) / rest
    resting = ours.requests()[sent:]
    require(any(each.resource == "leases" for each in resting), "the audit log lacks the lease's renewals")
    figures["rest requests"] = len(_beyond_watches_and_lease(resting))
    figures |= {"large memory": ours.memory(), "large peak": ours.memory("VmHWM")}
    require(fleet.up_to_date(), "the fleet did not stay up to date")
    figures["add to many"] = [fleet.add_sql_server(fleet.size - 1) for _ in range(additions)]
    return figures


def _beyond_watches_and_lease(requests):
    return [each for each in requests if each.verb != "watch" and each.resource != "leases"]


def _bill(requests, clusters):
    """Requests for each cluster, refused ones included."""
    kinds, secrets = Counter(), set()
    for each in _beyond_watches_and_lease(requests):
        if each.writes:
            reports = each.resource in ("events", "ndbclusters/status")
            kinds["reports" if reports else "other writes"] += 1
        elif (each.verb, each.resource) == ("get", "secrets") and each.name not in secrets:
            secrets.add(each.name)
            kinds["first reads"] += 1
        else:
            kinds["other reads"] += 1
    return {
        kind: kinds[kind] / clusters for kind in ("reports", "other writes", "first reads", "other reads")
    }


def _is_up_to_date(cluster):
    status = cluster.to_dict().get("status", {})
    holds = any(
        each["type"] == "UpToDate" and each["status"] == "True" for each in status.get("conditions", ())
    )
    return holds and status.get("processedGeneration") == cluster.generation


def _has_memory(cluster):
    return bool(cluster.to_dict()["status"].get("dataMemory"))


def _replicas(stateful_set):
    return stateful_set.to_dict()["spec"]["replicas"]
