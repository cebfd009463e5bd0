"""What writes cost in storage, as etcd itself reports it."""

import base64
import json
from collections import Counter
from contextlib import contextmanager

from controller.kube.resources import CONFIG_MAPS
from tests.benchmarks.lab import Subject


@contextmanager
def stored_bytes(sandbox, namespace):
    """Gives a counter. After the block, it has the sizes of all versions stored in the namespace, by resource."""
    sizes = Counter()
    argv = [*sandbox.control_plane.etcdctl, "watch", "--prefix", "/registry/", "--write-out=json"]
    with Subject("etcdctl", argv, sandbox.state) as watch:
        _catch_up(sandbox, watch, "begin")
        yield sizes
        _catch_up(sandbox, watch, "end")
    for key, size in _versions(watch):
        *_, resource, where, _ = key.split("/")
        if where == namespace:
            sizes[resource] += size


def _catch_up(sandbox, watch, name):
    """Writes a mark until the watch shows it. It then also has every earlier write since it began."""
    mark = {"metadata": {"namespace": "default", "generateName": f"{name}-"}}
    keys = []

    def is_shown():
        if any(key in watch.log_tail(100) for key in keys):
            return True
        key = f"/registry/configmaps/{sandbox.client.create(CONFIG_MAPS, mark).key}"
        keys.append(base64.b64encode(key.encode()).decode())
        return False

    watch.until(f"it shows the mark {name}", is_shown, every=0.2)


def _versions(watch):
    for line in watch.log.read_bytes().split(b"\n")[:-1]:
        for event in json.loads(line)["Events"]:
            stored = event["kv"]
            yield base64.b64decode(stored["key"]).decode(), len(base64.b64decode(stored.get("value", "")))
