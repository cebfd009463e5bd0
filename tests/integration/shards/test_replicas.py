"""Real processes share out namespaces during rollouts, on the default lease. The kubelet is simulated."""

import json
import random
import re
import subprocess
import time

import pytest

from controller.kube.election.shard_table import shard_of
from controller.kube.resources import NAMESPACES, SERVICE_ACCOUNTS
from tests.support.collaset.rolling_sets import KINDS, RollingSets
from tests.support.runtime.sandbox_widgets import metric
from tests.support.sandbox import namespaces
from tests.support.sandbox.operators import KUBESTAGE, clean_environment
from tests.support.sandbox.polling import eventually
from tests.support.sandbox.shard_group import shard_group

COUNT = 6
SHARDS = f"--shards={COUNT}"


@pytest.fixture
def tenants(client, namespace):
    """A namespace in each shard."""
    by_shard = {shard_of(name, COUNT): name for name in (f"{namespace}-{n}" for n in range(200))}
    made = [client.create(NAMESPACES, {"metadata": {"name": name}}).name for name in by_shard.values()]
    for name in made:
        eventually(lambda name=name: client.get(SERVICE_ACCOUNTS, name, "default"))
    yield made
    for name in made:
        namespaces.dispose_of(client, name)


@pytest.fixture
def group(sandbox, namespace, tenants, tmp_path):
    # A sandbox serves one test at a time, so all namespaces may be watched.
    flags = ("--controllers=collaset", "--watch-namespace=", f"--leader-election-id={namespace}")
    with shard_group(sandbox, namespace, tmp_path, *flags) as running:
        yield running


def status(sandbox, *arguments):
    command = [KUBESTAGE, "status", f"--kubeconfig={sandbox.kubeconfig}", *arguments]
    return subprocess.run(
        command, env=clean_environment(), capture_output=True, text=True, check=False
    ).stdout


def test_no_namespace_has_two_writers_whatever_happens_to_the_replicas(sandbox, client, group, tenants):
    frozen, cut_off = group.start(SHARDS, proxied=True), group.start(SHARDS, proxied=True)
    stopped = group.start(SHARDS)
    sets = RollingSets(client, group, tenants, 2)
    group.wait_until_shared_by(frozen, cut_off, stopped)
    sets.wait_until_done()

    killed, survivor = group.start(SHARDS), group.start(SHARDS, "--metrics-bind-address=127.0.0.1:0")
    group.until(lambda: killed.identity or survivor.identity)
    sets.roll_out()
    stopped.suffer("term")
    group.wait_until_shared_by(frozen, cut_off, killed, survivor)
    sets.wait_until_done()

    sets.roll_out()
    frozen.suffer("freeze")
    cut_off.suffer("cut")
    killed.suffer("kill")
    sets.grow()
    group.wait_until_shared_by(survivor)
    frozen.thaw()
    assert (frozen.wait(), cut_off.wait()) == (1, 1)
    sets.wait_until_done()

    sets.assert_unharmed()
    writers = group.judge(KINDS)
    assert [writers[name][-1] for name in tenants] == [survivor] * COUNT
    assert len({replica for name in tenants for replica in writers[name]}) >= 3
    assert frozen.proxy.seen("watch", "pods")[-1].query["fieldSelector"].count(f"!={tenants[0][:8]}") >= 4

    port = int(re.search(r"on port (\d+)", survivor.log())[1])
    assert [metric(port, "kubestage_shard_held", shard=str(shard)) for shard in range(COUNT)] == [1] * COUNT
    shown = json.loads(status(sandbox, "-n", tenants[0], "-o", "json"))
    assert [(each["replica"], each["shard"]) for each in shown["resources"]] == [
        (survivor.identity, shard_of(tenants[0], COUNT))
    ]
    assert (survivor.identity, [*range(COUNT)]) in [
        (each["identity"], each["shards"]) for each in shown["replicas"]
    ]


@pytest.mark.skipif("not config.getoption('full_sweeps')", reason="`make shards` runs it")
def test_a_long_run_of_upgrades_and_faults(client, group, tenants):
    chance = random.Random(1)
    live = [group.start()]
    sets = RollingSets(client, group, tenants, 3)
    sets.wait_until_done()

    def upgrade(count, *flags):
        new = [group.start(*flags, proxied=True) for _ in range(count)]
        group.until(lambda: all("Standing by" in replica.log() for replica in new))
        sets.roll_out()
        for replica in live:
            replica.suffer("term")
        live[:] = new
        sets.wait_until_done()

    upgrade(2, "--shards=4")
    upgrade(3, SHARDS)
    for fault in chance.sample(["term", "kill", "freeze", "cut"] * 2, 8):
        group.wait_until_shared_by(*live)
        victim = live.pop(chance.randrange(len(live)))
        live.append(group.start(SHARDS, proxied=True))
        sets.roll_out()
        if fault == "kill":
            sets.grow()
        time.sleep(chance.random())
        victim.suffer(fault)
        group.wait_until_shared_by(*live)
        if fault == "freeze":
            victim.thaw()
        sets.wait_until_done()
        victim.wait()
    upgrade(1)

    sets.assert_unharmed()
    writers = group.judge(KINDS)
    assert all(len(writers[name]) >= 4 for name in tenants)
