"""The objects of a cluster, other than its pod templates."""

from controller.ndb.api.names import APPLIED_GENERATION, PLAN_COPY, ROOT_SECRET, Names, NodeType
from controller.ndb.api.settings import Settings
from controller.ndb.manifests import pod_template
from controller.ndb.plan.stored import Plan
from controller.ndb.state.observed import StatefulSet
from informers import Manifest


def metadata(names: Names, name: str, resource_type: str) -> Manifest:
    return {"name": name, "labels": names.labels(resource_type)}


def service_account(names: Names) -> Manifest:
    # Spelt as the Go operator spells it.
    return {"metadata": metadata(names, names.service_account, "ndb-serciveaccount")}


def budget(names: Names, plan: Plan, node_type: NodeType) -> Manifest:
    """A PodDisruptionBudget that allows one eviction at most, since any two data pods may form a node group."""
    is_closed = node_type is NodeType.DATA and (plan.spec.redundancy_level == 1 or plan.stopping is not None)
    return {
        "metadata": metadata(names, names.budget(node_type), f"pdb-{node_type}"),
        "spec": {
            "minAvailable": plan.spec.count(node_type) - (0 if is_closed else 1),
            "selector": {"matchLabels": names.pod_labels(node_type)},
        },
    }


def stateful_set(
    names: Names, plan: Plan, node_type: NodeType, settings: Settings, replicas: int
) -> Manifest:
    name = names.workload(node_type)
    spec: Manifest = {
        "replicas": replicas,
        "serviceName": name,
        "selector": {"matchLabels": names.pod_labels(node_type)},
        "podManagementPolicy": "OrderedReady" if node_type is NodeType.MANAGEMENT else "Parallel",
        # With OnDelete, Kubernetes restarts no pod when the template changes. The operator decides when.
        "updateStrategy": {"type": "OnDelete"},
        "template": pod_template.build(names, plan, node_type, settings),
    }
    if (claim := plan.spec.claim(node_type)) is not None:
        volume = node_type.data_volume
        spec["volumeClaimTemplates"] = [{"metadata": metadata(names, volume, f"{volume}-pvc"), "spec": claim}]
    annotations = stateful_set_annotations(names, plan, node_type)
    return {
        "metadata": metadata(names, name, f"{node_type}-statefulset") | {"annotations": annotations},
        "spec": spec,
    }


def stateful_set_annotations(names: Names, plan: Plan, node_type: NodeType) -> dict[str, str]:
    annotations = {APPLIED_GENERATION: str(plan.generation)}
    if node_type is NodeType.MANAGEMENT:
        annotations[PLAN_COPY] = plan.encode()
    if node_type is NodeType.SQL:
        annotations[ROOT_SECRET] = pod_template.root_secret(names, plan)
    return annotations


def sample_pod(names: Names, plan: Plan, node_type: NodeType, settings: Settings) -> Manifest:
    """A pod as the StatefulSet would make it, for a dry run. The API server checks pods more fully than templates."""
    template = pod_template.build(names, plan, node_type, settings)
    name = names.pod(node_type, 0)
    if plan.spec.claim(node_type) is not None:
        template["spec"]["volumes"].append(_claimed_volume(names, node_type, 0))
    return {"metadata": template["metadata"] | {"name": name}, "spec": template["spec"]}


def claim_of(names: Names, stateful_set: StatefulSet, node_type: NodeType, ordinal: int) -> Manifest:
    """The claim that Kubernetes would make for one pod of the StatefulSet as it stands."""
    template = stateful_set.object.to_dict()["spec"]["volumeClaimTemplates"][0]
    labels = template["metadata"].get("labels", {}) | names.pod_labels(node_type)
    return {"metadata": {"name": names.claim(node_type, ordinal), "labels": labels}, "spec": template["spec"]}


def pod_of(names: Names, stateful_set: StatefulSet, node_type: NodeType, ordinal: int) -> Manifest:
    """The pod that Kubernetes would make for the StatefulSet as it stands."""
    owner, name = stateful_set.object, names.pod(node_type, ordinal)
    template = owner.to_dict()["spec"]["template"]
    identity = {
        "controller-revision-hash": stateful_set.revision,
        "statefulset.kubernetes.io/pod-name": name,
        "apps.kubernetes.io/pod-index": str(ordinal),
    }
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner.name, "uid": owner.uid}
    volumes = [*template["spec"]["volumes"], _claimed_volume(names, node_type, ordinal)]
    return {
        "metadata": {
            "name": name,
            "labels": template["metadata"]["labels"] | identity,
            "annotations": template["metadata"]["annotations"],
            "ownerReferences": [reference | {"controller": True}],
        },
        "spec": template["spec"] | {"hostname": name, "subdomain": owner.name, "volumes": volumes},
    }


def _claimed_volume(names: Names, node_type: NodeType, ordinal: int) -> Manifest:
    claim = {"claimName": names.claim(node_type, ordinal)}
    return {"name": node_type.data_volume, "persistentVolumeClaim": claim}
