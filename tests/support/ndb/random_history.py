"""Random histories of one cluster: changes, mistakes and failures, often in the middle of a rollout.

A history is plain data, so a failing one can be cut down to the steps that matter and pasted into a test.
"""

import random
from contextlib import suppress
from typing import NamedTuple

from controller.kube.jsondiff import round_trip
from controller.kube.resources import (
    CONFIG_MAPS,
    POD_DISRUPTION_BUDGETS,
    PODS,
    SECRETS,
    SERVICES,
    STATEFUL_SETS,
)
from controller.sandbox.ndb.model.state import Cause, Phase
from controller.testing.fault_injector import changes_something
from controller.testing.server.patches import merged
from informers import NotFound
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, PVC_SPEC, FakeNdbCluster, ndb_cluster, secret
from tests.support.ndb.scenarios import THROWAWAY

IMAGE = "example.test/mysql-cluster"
# Longer than a container's longest back-off, and than the controller waits for an unready pod.
SETTLE_TIMEOUT = 900
SECRET_NAMES = ("tde-a", "tde-b", "root-a", "root-b")


def data(**fields):
    return {"dataNode": fields}


def sql(**fields):
    return {"mysqlNode": fields}


def placed(section, where):
    return {section: {"ndbPodSpec": {"nodeSelector": {"pool": where}}}}


SECTIONS = ("managementNode", "dataNode", "mysqlNode")
VALID = [
    *(data(config={"DataMemory": value}) for value in ("200M", "300M", None)),
    *(data(config={"FragmentLogFileSize": value}) for value in ("32M", "64M", None)),
    *({"managementNode": {"config": {"ArbitrationRank": value}}} for value in (2, None)),
    *({"tdeSecretName": name} for name in ("tde-a", "tde-b", None)),
    *({"image": f"{IMAGE}:{tag}"} for tag in ("9.7.0", "9.7.1")),
    *({"freeAPISlots": count} for count in (0, 5)),
    *(sql(nodeCount=count, maxNodeCount=None) for count in (1, 2, 5)),
    sql(nodeCount=2, maxNodeCount=2),
    *(sql(myCnf=text) for text in ("max-connections=300", "[mysqld]\nwait_timeout=60\n", None)),
    *(sql(rootHost=host) for host in ("10.%", "app.example.test", None)),
    *(sql(rootPasswordSecretName=name) for name in ("root-a", "root-b")),
    *(sql(enableLoadBalancer=value) for value in (True, False)),
    *(placed(section, where) for section in SECTIONS for where in ("fast", None)),
]
# The controller refuses the first kind. The second shows only in the pods.
MISTAKES = [
    data(config={"DataMemry": "1G"}),
    data(config={"DataMemory": "100Mi"}),
    data(config={"Diskless": True}),
    data(nodeCount=1),
    data(nodeCount=7),
    {"redundancyLevel": 1},
    {"tdeSecretName": "absent"},
    sql(rootPasswordSecretName="absent"),
    sql(initScripts={"absent": []}),
    {"image": f"{IMAGE}:unpullable"},
    sql(myCnf="bogus=1"),
    *(placed(section, "nowhere") for section in SECTIONS),
]
PODS_TO_FAIL = (
    "mgmd-0",
    "mgmd-1",
    *(f"ndbmtd-{ordinal}" for ordinal in (0, 0, 1, 1, 2, 3, 4)),
    "mysqld-0",
    "mysqld-1",
)
CHILDREN = {
    "Service": (SERVICES, "mgmd"),
    "PodDisruptionBudget": (POD_DISRUPTION_BUDGETS, "pdb-ndbmtd"),
    "ConfigMap": (CONFIG_MAPS, "config"),
}
WATCHED = {pod.kind: pod for pod in (PODS, STATEFUL_SETS, CONFIG_MAPS, SECRETS, NDB_CLUSTERS)}
# By method of `Run`: how often, and with which arguments.
ACTIONS = {
    "change": (30, VALID),
    "mistake": (10, MISTAKES),
    "add_node_group": (3, [None]),
    "grow_pool": (1, [None]),
    "rotate": (4, SECRET_NAMES),
    "ask_for_restart": (2, ["", "-ndbmtd"]),
    "crash": (12, PODS_TO_FAIL),
    "evict": (12, PODS_TO_FAIL),
    "freeze": (4, PODS_TO_FAIL[:-2]),
    "delete_child": (2, list(CHILDREN)),
    "kill_operator": (5, range(6)),
    "stall_watch": (3, list(WATCHED)),
}
# Every second history has only initial restarts, where a wrong move loses data.
WIPING = {
    **{
        action: ACTIONS[action]
        for action in ("add_node_group", "crash", "evict", "kill_operator", "stall_watch")
    },
    "change": (12, [edit for edit in VALID if "tdeSecretName" in edit or "FragmentLog" in str(edit)]),
    "mistake": (
        3,
        [{"image": f"{IMAGE}:unpullable"}, placed("dataNode", "nowhere"), {"tdeSecretName": "absent"}],
    ),
    "rotate": (2, ["tde-a"]),
}
# Mostly less than a rollout takes.
PAUSES = (0, 1, 2, 3, 5, 8, 10, 12, 15, 18, 22, 26, 30, 40, 100)


class Step(NamedTuple):
    action: str
    argument: object
    pause: int


class History(NamedTuple):
    start: dict | str  # a spec, or a recorded scenario of the Go operator
    mount_lag: int
    steps: list[Step]
    disastrous: bool = False


def generate(seed, length, start=None):
    chance = random.Random(seed)
    copies = chance.choice((2, 2, 2, 3))
    claims = {"pvcSpec": PVC_SPEC} if chance.random() < 0.6 else {}
    spec = {"redundancyLevel": copies, **data(nodeCount=copies * chance.choice((1, 1, 2)), **claims)}
    spec |= {} if claims else {"annotations": THROWAWAY}
    table, pauses = (WIPING, PAUSES[:9]) if seed % 2 else (ACTIONS, PAUSES)
    actions = chance.choices(list(table), [weight for weight, _ in table.values()], k=length)
    steps = [Step(action, chance.choice(table[action][1]), chance.choice(pauses)) for action in actions]
    return History(start or spec, chance.choice((0, 0, 15)), steps)


def check(history):
    """Raises if the cluster is harmed on the way, or ends unlike one made afresh."""
    run = (Disaster if history.disastrous else Run)(history)
    for step in history.steps:
        getattr(run, step.action)(step.argument)
        run.cluster.run_for(step.pause)
    run.finish()


def shrink(history):
    """A shorter history that still fails, and its failure."""

    def failure(steps):
        try:
            check(history._replace(steps=steps))
        except Exception as error:
            return error
        return None

    steps, size = history.steps, len(history.steps)
    while size := size // 2:
        for at in reversed(range(0, len(steps), size)):
            if failure(shorter := steps[:at] + steps[at + size :]):
                steps = shorter
    return history._replace(steps=steps), failure(steps)


class Run:
    def __init__(self, history):
        secrets = [secret(name, f"{name}-password") for name in SECRET_NAMES]
        options = {"mount_lag": history.mount_lag}
        self.was_taken_over = isinstance(history.start, str)
        if self.was_taken_over:
            self.cluster = FakeNdbCluster.made_by_upstream(history.start, **options)
            for manifest in secrets:
                self.cluster.apply(manifest)
        else:
            self.cluster = FakeNdbCluster.running(*secrets, options=options, **round_trip(history.start))
        self.cluster.create_table("shop", "items")
        self.database = self.cluster.site.cluster.database
        self.spec = self.cluster.manifest(NDB_CLUSTERS, self.cluster.name)["spec"]
        self.serial = 0
        self.failed = set()  # pods that were crashed, frozen or evicted
        self.blind_until = 0

    def change(self, patch):
        self.spec = merged(self.spec, round_trip(patch), strategic=False)
        self._apply(self.spec)

    def mistake(self, patch):
        """Applies a faulty spec, which stays until the next change or mistake."""
        self._apply(merged(round_trip(self.spec), round_trip(patch), strategic=False))

    def add_node_group(self, _):
        if (count := self.spec["dataNode"]["nodeCount"]) < 8:
            self.change(data(nodeCount=count + self.spec["redundancyLevel"]))

    def grow_pool(self, _):
        self.change(sql(connectionPoolSize=self.spec["mysqlNode"].get("connectionPoolSize", 1) + 1))

    def rotate(self, name):
        self.serial += 1
        self.cluster.apply(secret(name, f"{name}-password-{self.serial}"))

    def ask_for_restart(self, suffix):
        self.serial += 1
        self.cluster.edit({f"kubestage.io/restart{suffix}": str(self.serial)})

    def crash(self, pod):
        if self._can_spare(pod):
            self.failed.add(f"{self.cluster.name}-{pod}")
            self.cluster.crash(pod)
            # No operator can allow for a death that nothing has reported yet. The management server still lags.
            self.cluster.node(self.cluster)

    def freeze(self, pod):
        """Freezes a node, but only in a cluster at rest: no operator can allow for a hang that began a moment ago."""
        self.cluster.run_for(15)
        if (
            self.cluster.up_to_date
            and self.cluster.condition("Healthy")["status"] == "True"
            and self._can_spare(pod)
        ):
            self.failed.add(f"{self.cluster.name}-{pod}")
            self.cluster.freeze(pod)
            self.cluster.run_for(5)

    def evict(self, pod):
        if self._can_spare(pod):
            self.failed.add(f"{self.cluster.name}-{pod}")
            self.cluster.evict(pod)

    def delete_child(self, kind):
        resource, suffix = CHILDREN[kind]
        with suppress(NotFound):
            self.cluster.delete(resource, f"{self.cluster.name}-{suffix}")

    def kill_operator(self, after_writes):
        def intercept(act):
            nonlocal after_writes
            after_writes -= changes_something(act)
            return "die after" if changes_something(act) and after_writes == -1 else None

        self.cluster.injector.interceptors.append(intercept)

    def stall_watch(self, kind):
        self.cluster.catch_up()
        self.cluster.hold(WATCHED[kind], 10)
        self.blind_until = self.cluster.clock.monotonic() + 10

    def finish(self):
        cluster = self.cluster
        self._apply(self.spec)
        deadline = cluster.clock.monotonic() + SETTLE_TIMEOUT
        cluster.run_for(40)
        while not cluster.up_to_date or cluster.condition("Healthy")["status"] != "True":
            assert cluster.clock.monotonic() < deadline, f"never up to date: {cluster.status['conditions']}"
            cluster.run_for(40)
        assert cluster.site.cluster.database is self.database
        assert set(cluster.site.cluster.aborts) <= self.failed, "a planned stop aborted transactions"
        if self.was_taken_over:
            cluster.change(tls={"enabled": True})  # Only a new cluster has it by default.
        assert _observed(cluster) == _observed(self._afresh())
        root_secret = (
            self.spec["mysqlNode"].get("rootPasswordSecretName") or f"{cluster.name}-mysqld-root-password"
        )
        assert cluster.accounts["root", self.spec["mysqlNode"].get("rootHost", "%")] == cluster.password(
            root_secret
        )
        # Nothing may be left behind that wipes, or holds up, a node that comes back later.
        cluster.clear()
        cluster.operators.clear()
        cluster.evict("ndbmtd-0")
        cluster.settle(40)
        assert cluster.started == ["ndbmtd-0"]
        assert self.database.groups.keys() == cluster.site.cluster.serving().keys()

    def _afresh(self):
        theirs = [
            obj.to_dict()
            for obj in (*self.cluster.list(SECRETS), *self.cluster.list(CONFIG_MAPS))
            if not obj.labels
        ]
        fresh = FakeNdbCluster.running(*theirs, options={"name": self.cluster.name}, **round_trip(self.spec))
        fresh.create_table("shop", "items")
        return fresh

    def _apply(self, spec):
        self.cluster.apply(ndb_cluster(self.cluster.name, **round_trip(spec)))

    def _can_spare(self, pod):
        """Whether the cluster survives this failure, so that any outage is the controller's doing."""
        cluster, simulated = self.cluster, self.cluster.site.cluster
        name = f"{cluster.name}-{pod}"
        staying = {pod.name for pod in cluster.list(PODS) if not pod.deleting and cluster.node.runs(pod)}
        if name not in staying or cluster.clock.monotonic() < self.blind_until:
            return False
        staying.remove(name)
        if pod.startswith("mysqld"):
            return True
        if not any(simulated.settled(server) and server.host.pod in staying for server in simulated.servers):
            return False
        nodes = {node.host.pod: node for node in simulated.data_nodes}
        group = self.database.groups.get(nodes[name].node_id) if name in nodes else None
        started = {
            node.node_id for host, node in nodes.items() if node.phase is Phase.STARTED and host in staying
        }
        return group is None or set(self.database.members(group)) - started == {nodes[name].node_id}


def _observed(cluster):
    """Everything by which users could tell two clusters apart. Spare SQL slots may differ."""
    servers = cluster.servers()
    servers["accounts"] = [account for account in servers["accounts"] if account[0] == "root"]
    pods = {pod.name: pod.to_dict()["spec"] for pod in cluster.list(PODS)}
    return {
        **servers,
        "pods": {
            name: (spec["containers"][0]["image"], spec.get("nodeSelector")) for name, spec in pods.items()
        },
        "my.cnf": {name: _options(text) for name, text in cluster.site.my_cnf.items() if name in pods},
        # Which Service it is depends on who made the cluster.
        "load balancers": sorted(
            service.name.removesuffix("-ready")
            for service in cluster.list(SERVICES)
            if service.to_dict()["spec"].get("type") == "LoadBalancer"
        ),
        "governing services": sorted(
            service.name for service in cluster.list(SERVICES) if not service.name.endswith("-ready")
        ),
        "budgets": {budget.name: budget.to_dict()["spec"] for budget in cluster.list(POD_DISRUPTION_BUDGETS)},
    }


def _options(my_cnf):
    return [line for line in my_cnf.splitlines() if line and not line.startswith("#")]


class Disaster(Run):
    """A run in which pods fail even if the cluster cannot bear it. It may go down, but must keep its data."""

    def __init__(self, history):
        spec = merged(round_trip(history.start), data(pvcSpec=PVC_SPEC))
        super().__init__(history._replace(start=spec))
        self.cluster.tolerates_outage = True

    def finish(self):
        self._apply(self.spec)
        self.cluster.run_for(400)
        assert not [outage for outage in self.cluster.site.cluster.outages if outage.cause is Cause.DATA_LOST]
        assert self.cluster.site.cluster.database in (None, self.database)

    def _can_spare(self, pod):
        found = self.cluster.get(PODS, f"{self.cluster.name}-{pod}")
        return found is not None and self.cluster.node.runs(found)
