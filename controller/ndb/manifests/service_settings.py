"""What the user sets on the Service through which clients reach a node type."""

from controller.ndb.api.names import Names, NodeType
from controller.ndb.api.spec import ManagementNode, MysqlNode
from controller.ndb.manifests import objects
from informers import Manifest


def added_to(service: Manifest, section: ManagementNode | MysqlNode) -> Manifest:
    given, metadata, spec = section.service, dict(service["metadata"]), dict(service["spec"])
    metadata["labels"] = given.labels | metadata["labels"]
    if given.annotations:
        metadata["annotations"] = dict(given.annotations)
    # Kubernetes accepts these only for a load balancer.
    if section.enable_load_balancer:
        spec["type"] = "LoadBalancer"
        if given.load_balancer_class:
            spec["loadBalancerClass"] = given.load_balancer_class
        if given.load_balancer_source_ranges:
            spec["loadBalancerSourceRanges"] = list(given.load_balancer_source_ranges)
    return {"metadata": metadata, "spec": spec}


def sample(names: Names, node_type: NodeType, section: ManagementNode | MysqlNode) -> Manifest:
    """A Service with the section's settings, for a dry run."""
    metadata = objects.metadata(names, names.ready_service(node_type), f"{node_type}-ready-service")
    return added_to({"metadata": metadata, "spec": {"ports": [{"port": node_type.port}]}}, section)
