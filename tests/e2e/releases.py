"""The chart's releases on the node. They split the controllers, and between them use both kinds of scope."""

import json
from dataclasses import dataclass

from tests.e2e.cluster import eventually
from tests.e2e.images.build import OPERATOR
from tests.e2e.images.layers import REPOSITORY

DATABASE_NAMESPACE = "databases"


def restricted_namespace(name):
    return {"metadata": {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}


@dataclass(frozen=True)
class Release:
    namespace: str
    values: dict

    def install(self, node, image=OPERATOR, source=REPOSITORY):
        values = {"image": image, "imagePullPolicy": "Never", **self.values}
        self.helm(
            node,
            "upgrade",
            "--install",
            "kubestage",
            source / "deploy/chart",
            "--values=-",
            input=json.dumps(values),
        )

    def helm(self, node, *arguments, **options):
        return node.run("helm", f"--namespace={self.namespace}", *arguments, **options)

    def ready_pods(self, cluster):
        own = cluster.within(self.namespace)

        def ready():
            replicas = own.get("deployments", "kubestage")["status"].get("readyReplicas")
            assert replicas == 2, self.log(cluster)[-3000:]
            return replicas

        eventually(ready, f"both replicas in {self.namespace} are ready")
        return own.list("pods")

    def lease_holder(self, cluster):
        return cluster.within(self.namespace).get("leases", "kubestage")["spec"].get("holderIdentity")

    def kill_leader(self, node, cluster):
        holder = self.lease_holder(cluster)
        (leader,) = [p for p in self.ready_pods(cluster) if holder.startswith(p["metadata"]["name"])]
        container = leader["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        # Deleting the pod would let it hand the lease over.
        node.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", container)
        eventually(lambda: self.lease_holder(cluster) not in (holder, None, ""), "another leader")

    def log(self, cluster):
        own = cluster.within(self.namespace)
        return "".join(own.logs(pod) for pod in own.list("pods"))

    def requests(self, node):
        """What the API server recorded of this release's account."""
        account = f"system:serviceaccount:{self.namespace}:kubestage"
        lines = (node.logs / "audit.json").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["user"]["username"] == account]

    def assert_never_refused(self, node, cluster):
        requests = self.requests(node)
        assert any(entry["verb"] == "create" for entry in requests), (
            "the audit log has no write of the account"
        )
        refused = {(r["verb"], r["requestURI"]) for r in requests if r["responseStatus"]["code"] == 403}
        assert not refused, f"the chart's rules lack: {refused}"
        log = self.log(cluster).splitlines()
        alarming = [line for line in log if "forbidden" in line.lower() or "Traceback" in line]
        assert not alarming, alarming


NDB_RELEASE = Release(
    "ndb-operator",
    {"controllers": ["ndb"], "watchNamespace": DATABASE_NAMESPACE, "enableSecurityContext": True},
)
APPS_RELEASE = Release("apps-operator", {"controllers": ["collaset", "slo"]})
