"""From nothing to a node with volumes, images and the chart's releases. What can overlap does."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.images import build, layers
from tests.e2e.node.components import NODE_NAME
from tests.e2e.node.machine import check_machine, running_node
from tests.e2e.releases import APPS_RELEASE, DATABASE_NAMESPACE, NDB_RELEASE, restricted_namespace

# A local volume is not used again once its claim is gone.
VOLUMES = 60


@contextlib.contextmanager
def prepared_node(lifetime=4 * 3600):
    check_machine()
    with ThreadPoolExecutor() as pool:
        wheels = pool.submit(layers.wheels)
        with running_node(lifetime) as node, node.connect() as cluster:
            steps = (build.build_operator, build.load_busybox_images)
            images = [pool.submit(step, node) for step in steps]
            add_volumes(node, cluster)
            for name in (DATABASE_NAMESPACE, NDB_RELEASE.namespace, APPS_RELEASE.namespace):
                cluster.create("namespaces", restricted_namespace(name))
            for task in (wheels, *images):
                task.result()
            NDB_RELEASE.install(node)
            APPS_RELEASE.install(node)
            yield node


def add_volumes(node, cluster):
    """Local volumes of the default class. Like a new file system, each belongs to root."""
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    storage_class = {
        "metadata": {"name": "local", "annotations": default},
        "provisioner": "kubernetes.io/no-provisioner",
        # With immediate binding the scheduler can miss a claim's binding, and then waits five minutes.
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    cluster.create("storageclasses", storage_class)
    paths = {f"local-{number}": f"/var/lib/volumes/{number}" for number in range(VOLUMES)}
    node.run("mkdir", "-p", *(f"{path}/lost+found" for path in paths.values()))
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_NAME]}
    for name, path in paths.items():
        spec = {
            "storageClassName": "local",
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        }
        cluster.create("persistentvolumes", {"metadata": {"name": name}, "spec": spec})
