"""What the operator's flags decide for every NdbCluster."""

import msgspec


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """A change here restarts nothing: pods take it up when they are next created."""

    #: Runs `ndb-pod-initializer` in every pod.
    operator_image: str = "kubestage:latest"
    operator_image_pull_secret: str = ""
    #: Only explains a refused login: the Go operator tied its SQL account to its own namespace.
    operator_namespace: str = ""
    #: A cluster keeps the domain that it first started with.
    cluster_domain: str = "cluster.local"
    enable_security_context: bool = False
    use_platform_assigned_ids: bool = False
    run_as_user: int = 27
    run_as_group: int = 27
    fs_group: int = 27
