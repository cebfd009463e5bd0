"""A controller that changes from `ensure` to `apply` removes what it no longer wants, on either server."""

from controller.kube.resources import CONFIG_MAPS, SERVICE_ACCOUNTS
from controller.runtime import Continue, Controller, owns
from controller.testing import FakeCluster

OURS = {"made-by": "groups"}
OWNER = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "owner"}}
THEIRS = {"data": {"theirs": "1"}}


def groups(wanted):
    def keep_groups(ctx):
        method, *names = wanted
        if ctx.name == "owner":
            manifest = {"metadata": {"name": "groups", "labels": OURS}, "data": dict.fromkeys(names, "admin")}
            getattr(ctx, method)(CONFIG_MAPS, manifest)
        return Continue()

    watches = [owns(CONFIG_MAPS, OURS)]
    return Controller(name="groups", resource=SERVICE_ACCOUNTS, stages=[keep_groups], watches=watches)


def test_on_the_real_server(operator, apply, client, namespace, eventually):
    def data():
        found = client.get(CONFIG_MAPS, namespace, "groups")
        return found and found.to_dict()["data"]

    apply(OWNER)
    earlier = operator([groups(["ensure", "kept", "revoked"])])
    eventually(data)
    earlier.manager.stop()
    apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "groups"}, **THEIRS})

    operator([groups(["apply", "kept"])])
    eventually(lambda: data() == {"kept": "admin", "theirs": "1"})


def test_on_the_fake():
    wanted = ["ensure", "kept", "revoked"]
    cluster = FakeCluster(groups(wanted), [OWNER])
    cluster.settle()
    wanted[:] = "apply", "kept"
    cluster.patch(CONFIG_MAPS, "groups", THEIRS)
    cluster.settle()
    assert cluster.get(CONFIG_MAPS, "groups").to_dict()["data"] == {"kept": "admin", "theirs": "1"}
