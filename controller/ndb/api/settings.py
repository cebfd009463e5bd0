"""What the operator's flags decide for every NdbCluster."""

import msgspec


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Operator-wide settings. A change restarts nothing: pods pick it up when they are next created."""

    #: The image that runs `ndb-pod-initializer` in every pod.
    operator_image: str = "kubestage:latest"
    #: One name, or several separated by commas.
    operator_image_pull_secret: str = ""
    operator_namespace: str = ""
    #: Each cluster's NetworkPolicy admits the pods of `operator_namespace` with these labels; with {}, all of them.
    #: None if the operator runs outside Kubernetes. It then connects by port-forward, which policies do not restrict.
    operator_pod_labels: dict[str, str] | None = None
    #: A cluster keeps the domain that it first started with.
    cluster_domain: str = "cluster.local"
    enable_security_context: bool = False
    use_platform_assigned_ids: bool = False
    run_as_user: int = 27
    run_as_group: int = 27
    fs_group: int = 27
