"""Builds the Jobs and pods that take, restore and remove backups."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from controller.ndb.api.names import PASSWORD_KEY, Names
from controller.ndb.api.settings import Settings
from controller.ndb.api.spec import Spec
from controller.ndb.backup.jobs import contract
from controller.ndb.backup.jobs.contract import Place
from controller.ndb.manifests import tls_access
from controller.ndb.plan.stored import Plan, digest
from informers import Manifest

_HOME = "/var/lib/ndb-backup"
_CLAIM_LABEL = "kubestage.io/backup-claim"
_REPORT_PATH = "/dev/termination-log"
# Kubernetes puts a Job's name into a label.
_LONGEST_NAME = 63
_REQUESTS = {"cpu": "100m", "memory": "128Mi"}
_RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


@dataclass(frozen=True)
class Mount:
    """A volume, whose path a container finds in the environment variable `variable`."""

    variable: str
    source: Manifest
    read_only: bool = False
    #: For a volume whose path is fixed elsewhere.
    at: str = ""

    @property
    def name(self) -> str:
        return self.variable.lower().removeprefix("ndb_backup_").replace("_", "-")

    @property
    def path(self) -> str:
        return self.at or f"{_HOME}/{self.name}"


SCRATCH = Mount(contract.SCRATCH, {"emptyDir": {}})


def secret_mount(variable: str, secret: str, *, optional: bool = False) -> Mount:
    return Mount(variable, {"secret": {"secretName": secret, "optional": optional}}, read_only=True)


def key_mounts(names: Names, secret: str) -> list[Mount]:
    """The passwords that may open a backup: those in the user's Secret, and those that the operator has kept."""
    kept = secret_mount(contract.KEPT_KEYS, kept_keys_secret(names), optional=True)
    return [secret_mount(contract.GIVEN_KEYS, secret), kept] if secret else [kept]


def kept_keys_secret(names: Names) -> str:
    return f"{names.cluster}-ndb-backup-keys"


def encryption_secret(spec: Spec) -> str:
    """The Secret whose key encrypts the cluster's backups, or empty if they are not encrypted."""
    return (spec.backup.encryption_secret_name if spec.backup else "") or spec.tde_secret_name


def job_name(owner: str, suffix: str) -> str:
    name = f"{owner}-{suffix}"
    if len(name) <= _LONGEST_NAME:
        return name
    tail = f"-{digest(owner)[:8]}-{suffix}"
    return owner[: _LONGEST_NAME - len(tail)].rstrip(".-") + tail


def literal(name: str, value: str) -> Manifest:
    """An environment variable in which Kubernetes expands nothing."""
    return {"name": name, "value": value.replace("$", "$$")}


def password_variable(name: str, secret: str) -> Manifest:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": PASSWORD_KEY}}}


@dataclass(frozen=True)
class Container:
    manifest: Manifest
    mounts: Sequence[Mount] = ()


@dataclass(frozen=True)
class Builder:
    """Pods for one cluster. They meet the `restricted` standard, and get no rights in Kubernetes."""

    names: Names
    settings: Settings
    #: None if the cluster is gone. Then there can be no `tool`.
    spec: Spec | None = None
    service_account: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    #: Give it if the pods talk to the cluster's servers. Each container then gets what their TLS needs.
    plan: Plan | None = None

    def helper(
        self,
        command: str,
        request: object = None,
        *,
        place: Place | None = None,
        mounts: Sequence[Mount] = (),
        env: Sequence[Manifest] = (),
    ) -> Container:
        """A container, named `command`, that runs that command of the helper. With a `place` it can open the store."""
        given = {contract.REQUEST: request, contract.PLACE: place}
        variables = [
            literal(name, msgspec.json.encode(v).decode()) for name, v in given.items() if v is not None
        ]
        manifest = {
            "name": command,
            "image": self.settings.operator_image,
            "imagePullPolicy": "IfNotPresent",
            "command": [contract.HELPER, command],
            "resources": self._resources(),
        }
        return self._container(manifest, [*_store_mounts(place), *mounts], [*variables, *env])

    def tool(
        self, name: str, script: str, *, mounts: Sequence[Mount] = (), env: Sequence[Manifest] = ()
    ) -> Container:
        """A container of the cluster's image that runs a bash script. The user's text goes into `env`."""
        if self.spec is None:
            raise LookupError("a tool needs the cluster's image")
        manifest = {
            "name": name,
            "image": self.spec.image,
            "imagePullPolicy": self.spec.image_pull_policy,
            "command": ["/bin/bash", "-c", script.replace("$", "$$"), name],
            "resources": self._resources(),
        }
        return self._container(manifest, mounts, env)

    def pod(
        self, role: str, containers: Sequence[Container], *, init: Sequence[Container] = (), **fields: object
    ) -> Manifest:
        """A pod template. `fields` replace those of its spec."""
        mounts = {mount.name: mount for container in (*init, *containers) for mount in container.mounts}
        secrets = [self.spec.image_pull_secret_name if self.spec else ""]
        secrets += map(str.strip, self.settings.operator_image_pull_secret.split(","))
        shared = _claim_label(mounts.values())
        spec = {
            "restartPolicy": "Never",
            "serviceAccountName": self.service_account,
            "imagePullSecrets": [{"name": name} for name in dict.fromkeys(secrets) if name],
            "securityContext": self._identity(),
            "initContainers": [container.manifest for container in init],
            "containers": [container.manifest for container in containers],
            "volumes": [{"name": name, **mount.source} for name, mount in mounts.items()],
            **self._placement(shared),
            **fields,
        }
        present = {name: value for name, value in spec.items() if value}
        return {
            # The cluster's NetworkPolicy admits these labels, and no Service, StatefulSet or budget selects them.
            "metadata": {"labels": self.names.labels(role) | dict(self.labels) | shared},
            "spec": present | {"automountServiceAccountToken": False, "enableServiceLinks": False},
        }

    def job(self, name: str, pod: Manifest, *, seconds: int) -> Manifest:
        """A Job that tries once, and that Kubernetes ends after `seconds` even if no operator runs."""
        return {
            "metadata": {"name": name, "labels": pod["metadata"]["labels"]},
            "spec": {"backoffLimit": 0, "activeDeadlineSeconds": seconds, "template": pod},
        }

    def _container(self, manifest: Manifest, mounts: Sequence[Mount], env: Sequence[Manifest]) -> Container:
        if self.plan is not None:
            for variable, access in (
                (contract.NDB_TLS, tls_access.for_ndb_tools(self.names, self.plan)),
                (contract.SQL_TLS, tls_access.for_sql_clients(self.names, self.plan)),
            ):
                env = [*env, literal(f"{variable}_ARGUMENTS", " ".join(access.arguments))]
                for volume, mount in zip(access.volumes, access.mounts, strict=True):
                    mounts = [
                        *mounts,
                        Mount(variable, {"secret": volume["secret"]}, True, mount["mountPath"]),
                    ]
        return _container(manifest, mounts, env)

    def _resources(self) -> Manifest:
        limits = self.spec.backup.limits if self.spec and self.spec.backup else None
        return {"requests": _REQUESTS} | ({"limits": limits} if limits else {})

    def _identity(self) -> Manifest:
        identity: Manifest = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        settings = self.settings
        if settings.use_platform_assigned_ids:
            return identity
        ids = {"runAsUser": settings.run_as_user, "runAsGroup": settings.run_as_group}
        return identity | ids | {"fsGroup": settings.fs_group, "fsGroupChangePolicy": "OnRootMismatch"}

    def _placement(self, shared: Mapping[str, str]) -> Manifest:
        """These pods are clients of the data nodes, so they may run wherever the SQL servers may."""
        # The archiver never lets go of its claim, and most claims can be mounted on only one host at a time.
        beside = [{"labelSelector": {"matchLabels": shared}, "topologyKey": "kubernetes.io/hostname"}]
        affinity = (
            {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": beside}} if shared else {}
        )
        if self.spec is None:
            return {"affinity": affinity}
        given = self.spec.mysql_node.ndb_pod_spec
        nodes = given.affinity.get("nodeAffinity")
        return {
            "nodeSelector": given.node_selector,
            "tolerations": list(given.tolerations),
            "affinity": affinity | ({"nodeAffinity": nodes} if nodes else {}),
        }


def _container(manifest: Manifest, mounts: Sequence[Mount], env: Sequence[Manifest]) -> Container:
    mounts = [SCRATCH, *mounts] if all(mount.name != SCRATCH.name for mount in mounts) else mounts
    standard = [
        {"name": contract.POD_IP, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": contract.REPORT, "value": _REPORT_PATH},
        *({"name": mount.variable, "value": mount.path} for mount in mounts),
    ]
    volumes = [{"name": mount.name, "mountPath": mount.path, "readOnly": mount.read_only} for mount in mounts]
    return Container(
        manifest | {"env": [*standard, *env], "volumeMounts": volumes, "securityContext": _RESTRICTED}, mounts
    )


def _claim_label(mounts: Iterable[Mount]) -> dict[str, str]:
    claim = next((mount for mount in mounts if mount.variable == contract.CLAIM), None)
    return {_CLAIM_LABEL: digest(claim.source)} if claim else {}


def _store_mounts(place: Place | None) -> list[Mount]:
    if place and place.storage.claim:
        return [Mount(contract.CLAIM, {"persistentVolumeClaim": {"claimName": place.storage.claim.name}})]
    if place and (bucket := place.storage.s3):
        secrets = {
            contract.CREDENTIALS: bucket.credentials_secret_name,
            contract.AUTHORITY: bucket.ca_secret_name,
        }
        return [secret_mount(variable, secret) for variable, secret in secrets.items() if secret]
    return []
