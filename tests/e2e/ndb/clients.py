"""Busy clients that write rows through the ready Service, never retry, and say what was acknowledged."""

import contextlib
import itertools
import re
from collections import Counter

from tests.e2e.cluster import eventually
from tests.e2e.ndb.database import NAME
from tests.e2e.shell import CommandFailed

COUNT = 8
# Each client sends single-row transactions as fast as they are answered, and connects anew after every 100.
# It sends at most 400 a second, or a fast machine would fill DataMemory.
# mysql ends at the first error, so a printed id is one whose INSERT was acknowledged.
SCRIPT = """
client() {
  local first=$1 statements answers id
  until [[ -e /tmp/stop ]]; do
    read -rt 0.25 <> <(:) &
    statements=
    for ((id = first; id < first + 100; id++)); do
      statements+="INSERT INTO shop.orders VALUES ($id); SELECT $id;"
    done
    if answers=$(mysql -h "$SERVER" -uclerk --connect-timeout=5 --skip-reconnect \\
        --batch --skip-column-names --execute="$statements" 2>/tmp/error$1); then
      echo "wrote $first $((first + 99))"
    else
      [[ -z $answers ]] || echo "wrote $first ${answers##*$'\\n'}"
      echo "failed $(awk '/^ERROR/' /tmp/error$1)"
      read -rt 1 <> <(:)
    fi
    first=$((first + 100))
    wait
  done
}
for first in $FIRST_IDS; do client "$first" & done
wait
"""

# Two moments of even a graceful restart can abort a write, and no operator can prevent it. When a node has
# left, NDB aborts each transaction that was open, on whichever nodes (286). When a node returns, it refuses
# an operation that was routed just before (1204). A crash gives 4010, 270 and others as well.
ABORTED_BY_DESIGN = {286, 1204}

_numbers = itertools.count(1)


def start_pod(database, name, script, environment, secret=None):
    """A pod beside the cluster, which runs a script in the cluster's image. `secret` is mounted at /certificate."""
    container = {
        "name": "clients",
        "image": database.resource()["spec"]["image"],
        "imagePullPolicy": "IfNotPresent",
        "command": ["/bin/bash", "-c", script],
        "env": [{"name": variable, "value": value} for variable, value in environment.items()],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 27,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }
    if secret:
        spec["volumes"].append({"name": "certificate", "secret": {"secretName": secret}})
        container["volumeMounts"].append({"name": "certificate", "mountPath": "/certificate"})
    database.cluster.create("pods", {"metadata": {"name": name}, "spec": spec})


class Clients:
    """They run for the length of a `with` block, after which `database.acknowledged` has their rows too."""

    def __init__(self, database, count=COUNT):
        self.count = count
        self.database = database
        self.cluster = database.cluster
        self.name = f"clients-{next(_numbers)}"
        #: What mysql printed for each write that failed.
        self.failures = []

    def __enter__(self):
        first_ids = " ".join(str(next(_numbers) * 10**9) for _ in range(self.count))
        environment = {"SERVER": f"{NAME}-mysqld-ready", "MYSQL_PWD": "clerk", "FIRST_IDS": first_ids}
        start_pod(self.database, self.name, SCRIPT, environment)
        self.wait_for_more(1000)
        return self

    def __exit__(self, error_type, *_):
        try:
            if error_type is None:
                self._finish()
        finally:
            self.cluster.delete("pods", self.name)

    def written(self):
        return sum(map(len, self._acknowledged()))

    def wait_for_more(self, rows):
        before = eventually(lambda: [self.written()], "the clients have started")[0]
        eventually(lambda: self.written() >= before + rows, f"the clients write {rows} more rows")

    def assert_only_ndb_aborted_writes(self, *, restarts):
        """At most the one write that each client had open, at each of the two moments of each restart."""
        assert {_code(failure) for failure in self.failures} <= ABORTED_BY_DESIGN, self.failures
        assert len(self.failures) <= self.count * 2 * restarts

    def _finish(self):
        with contextlib.suppress(CommandFailed):  # the container's end may cut the command off
            self.cluster.kubectl("exec", self.name, "--", "/bin/bash", "-c", ": >/tmp/stop")
        eventually(lambda: self.cluster.get("pods", self.name)["status"]["phase"] == "Succeeded", "they end")
        self.failures = self._lines("failed")
        self.database.acknowledged.update(*self._acknowledged())
        codes = Counter(map(_code, self.failures))
        print(f"{self.written()} writes were acknowledged and {len(self.failures)} failed", *codes.items())

    def _acknowledged(self):
        return [range(int(first), int(last) + 1) for first, last in map(str.split, self._lines("wrote"))]

    def _lines(self, kind):
        lines = (line.partition(" ") for line in self.cluster.log(self.name).splitlines())
        return [rest for word, _, rest in lines if word == kind]


def _code(failure):
    """NDB's code where MySQL passes one on, otherwise MySQL's."""
    return int(re.findall(r"(?i)error (\d+)", f"error 0 {failure}")[-1])
