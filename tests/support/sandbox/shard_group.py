"""Real `kubestage run --shards` processes, and a judge of what they did that reads the API server's audit log."""

import bisect
import itertools
import re
import signal
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from datetime import datetime

from controller.kube.election.leaders import Lease
from controller.kube.election.shard_table import shard_of, table_in
from controller.kube.resources import LEASES
from informers import InformerFactory, Scope
from tests.support.sandbox.operators import OperatorProcess
from tests.support.sandbox.polling import eventually
from tests.support.sandbox.proxy import FaultProxy

_serial = itertools.count(1)


class _Process(OperatorProcess):
    @property
    def identity(self):
        found = re.search(r"(?:Joined|Leading): (\S+)", self.log())
        return found and found[1]


class Replica:
    """As in a pod, a process that has lost its lease is replaced. A busy machine can starve any of them."""

    def __init__(self, launch, proxy):
        self.processes, self.proxy, self._launch, self._is_doomed = [launch()], proxy, launch, False

    def __getattr__(self, name):
        return getattr(self.processes[-1], name)

    def revive(self):
        if not (self._is_doomed or self.alive):
            if "was not renewed within" not in self.log():
                raise RuntimeError(f"{self.user} has exited:\n{self.log()[-2000:]}")
            self.processes.append(self._launch())

    def suffer(self, fault):
        self._is_doomed = True
        signals = {"term": signal.SIGTERM, "kill": signal.SIGKILL, "freeze": signal.SIGSTOP}
        self.proxy.stall() if fault == "cut" else self.signal(signals[fault])

    def thaw(self):
        # No check can stop a request that had passed it before the freeze. Such a request is on an open connection.
        self.proxy.cut()
        self.signal(signal.SIGCONT)


class ShardGroup:
    """Replicas on one Lease in the namespace `home`. It keeps each change of that Lease's holder or table."""

    def __init__(self, sandbox, home, directory, stack, flags):
        self.sandbox, self.replicas, self._versions = sandbox, [], []
        self._home, self._directory, self._stack, self._flags = home, directory, stack, flags
        self.informers = InformerFactory(sandbox.cluster.transport)
        stack.callback(self.informers.stop)
        self.informers.informer(Scope(LEASES, home)).add_handler(self._record)
        self.informers.start()
        self.informers.wait_for_sync()

    def start(self, *flags, proxied=False):
        proxy = FaultProxy(self.sandbox.control_plane) if proxied else None
        if proxy:
            self._stack.callback(proxy.close)

        def launch():
            user, all_flags = f"replica-{next(_serial)}", (*self._flags, *flags)
            kubeconfig = self.sandbox.kubeconfig_for(user, server=proxy and proxy.url)
            process = _Process(self.sandbox, user, self._home, all_flags, {}, kubeconfig, self._directory)
            self._stack.callback(process.close)
            return process

        self.replicas.append(Replica(launch, proxy))
        return self.replicas[-1]

    def until(self, condition):
        def check():
            for replica in self.replicas:
                replica.revive()
            return condition()

        return eventually(check, 300, condition.__name__)

    @property
    def table(self):
        return self._versions[-1][2] if self._versions else None

    def wait_until_shared_by(self, *replicas):
        def is_even():
            table = self.table
            assert table and table.members.keys() == {replica.identity for replica in replicas}, table
            counts = [len(member.shards) for member in table.members.values()]
            assert not table.free and max(counts) - min(counts) <= 1, table
            return True

        self.until(is_even)

    def judge(self, kinds):
        """Asserts that each write came from its namespace's holder, after it had listed all `kinds` anew.

        Returns each namespace's writers, in order. Events are left out: they change nothing.
        """
        versions, writes = list(self._versions), defaultdict(list)
        times = [time for time, _, _ in versions]
        for replica, process in ((each, process) for each in self.replicas for process in each.processes):
            identity, requests = process.identity, process.requests()
            lists = [each for each in requests if each.verb == "list"]
            for write in requests:
                if not write.writes or write.resource in ("events", "leases"):
                    continue
                before = versions[: bisect.bisect(times, write.received)]
                since = _held_since(before, identity, write.namespace)
                assert since, f"{process.user} did not hold the namespace: {write}"
                listed = {each.resource for each in lists if since < each.received < write.received}
                assert listed >= set(kinds), f"{process.user} had listed only {listed} before {write}"
                writes[write.namespace].append((write.received, replica))
        return {
            namespace: [
                replica for replica, _ in itertools.groupby(each for _, each in sorted(made, key=_first))
            ]
            for namespace, made in writes.items()
        }

    def _record(self, event):
        record = event.object.view(Lease).spec
        holder = record.holder_identity
        state = (holder, table_in(event.object, holder))
        # An unsharded leader does not stamp its release, so its term counts until the next holder's begins.
        if (holder or self.table) and (not self._versions or self._versions[-1][1:] != state):
            # The writer stamps it just before it sends, by this machine's clock, as the audit log does.
            self._versions.append((datetime.fromisoformat(record.renew_time), *state))


def _first(pair):
    return pair[0]


def _held_since(versions, identity, namespace):
    since = None
    for time, holder, table in reversed(versions):
        if table:
            shard = shard_of(namespace, table.count)
            (holder,) = [name for name, member in table.members.items() if shard in member.shards] or [None]
        if holder != identity:
            break
        since = time
    return since


@contextmanager
def shard_group(sandbox, home, directory, *flags):
    with ExitStack() as stack:
        yield ShardGroup(sandbox, home, directory, stack, flags)
