"""The pod template of each node type."""

from dataclasses import dataclass
from functools import cached_property

import msgspec

from controller.kube.jsondiff import round_trip
from controller.ndb.api import init_scripts
from controller.ndb.api.names import (
    AWAITING_ORDER,
    CONFIG_VERSION,
    DATA_DIRECTORY,
    FILESYSTEM_KEY,
    INPUTS,
    MANAGEMENT_PORT,
    PASSWORD_KEY,
    POOL_SIZE,
    SERVING_LABEL,
    START_ORDER,
    TLS,
    Names,
    NodeType,
)
from controller.ndb.api.settings import Settings
from controller.ndb.api.spec import PROBE_NODE_ID
from controller.ndb.manifests import binary_log, config_map, placement, pod_settings, tls_access
from controller.ndb.plan import inputs
from controller.ndb.plan.stored import Plan, Tls
from controller.ndb.sizing import memory
from informers import Manifest

INITIALIZER = "ndb-pod-init-container"
INIT_SCRIPTS_VOLUME = "mysqld-init-scripts-vol"

_HOME = "/var/lib/ndb"
_SCRIPTS = f"{_HOME}/scripts"
# The initializer writes the id; the shell reads it when the container starts.
_NODE_ID = f"$(cat {_HOME}/run/nodeId.val)"
# An orderly stop may have to wait for an arbitrator, or for another node to finish starting.
# A SQL server waits to leave the ready Service, and then writes out its logs.
_GRACE_SECONDS = {NodeType.MANAGEMENT: 120, NodeType.DATA: 300, NodeType.SQL: 60}
# A large node can take hours to start, and a kill would make it begin again. This is about a year.
_DATA_NODE_PROBE_FAILURES = 15_000_000
_WORK_MOUNT = {"name": "ndb-work-dir-vol", "mountPath": f"{_HOME}/run"}
# The default, unless the operator's flags ask for more. It sets no user, since existing volumes may belong to root.
_POD_SECURITY = {"seccompProfile": {"type": "RuntimeDefault"}}


def build(names: Names, plan: Plan, node_type: NodeType, settings: Settings) -> Manifest:
    given = plan.spec.section(node_type).ndb_pod_spec
    return pod_settings.added_to(own(names, plan, node_type, settings), given, settings)


def own(names: Names, plan: Plan, node_type: NodeType, settings: Settings) -> Manifest:
    """The template without the user's additions. They may use no name or path that it has."""
    return _Builder(names, plan, node_type, settings).template()


def connect_string(names: Names, plan: Plan) -> str:
    servers = range(plan.spec.count(NodeType.MANAGEMENT))
    return ",".join(f"{names.host(NodeType.MANAGEMENT, each, '.svc')}:{MANAGEMENT_PORT}" for each in servers)


def root_secret(names: Names, plan: Plan) -> str:
    return plan.spec.mysql_node.root_password_secret_name or names.generated_root_secret


@dataclass(frozen=True)
class _Volume:
    name: str
    path: str
    #: None for the volume that the StatefulSet's claim template provides.
    source: Manifest | None


@dataclass(frozen=True)
class _Builder:
    names: Names
    plan: Plan
    node_type: NodeType
    settings: Settings

    def template(self) -> Manifest:
        spec = self.plan.spec
        for_initializer = self.settings.operator_image_pull_secret.split(",")
        pull_secrets = dict.fromkeys((spec.image_pull_secret_name, *map(str.strip, for_initializer)))
        init_containers, main = self._containers()
        pod = {
            "serviceAccountName": self.names.service_account,
            "imagePullSecrets": [{"name": name} for name in pull_secrets if name],
            "securityContext": placement.pod_security(self.settings) or _POD_SECURITY,
            "terminationGracePeriodSeconds": _GRACE_SECONDS[self.node_type],
            "initContainers": init_containers,
            "containers": [main],
            "volumes": [
                {"name": volume.name, **volume.source} for volume in self._volumes() if volume.source
            ],
            **placement.scheduling(self.names, self.node_type, spec.section(self.node_type).ndb_pod_spec),
        }
        serving = {SERVING_LABEL: "true"} if self.node_type is NodeType.SQL else {}
        return {
            "metadata": {
                "labels": self.names.pod_labels(self.node_type) | serving,
                "annotations": self._annotations(),
            },
            # Nothing in these pods talks to Kubernetes.
            "spec": _present(pod) | {"automountServiceAccountToken": False},
        }

    def _annotations(self) -> dict[str, str]:
        annotations = {
            INPUTS: inputs.encode(self.plan.inputs[self.node_type]),
            CONFIG_VERSION: str(self.plan.config_version),
        }
        if self.plan.tls != Tls():
            annotations[TLS] = msgspec.json.encode(self.plan.tls).decode()
        if self.node_type is NodeType.DATA and self.plan.files.key:
            annotations[FILESYSTEM_KEY] = self.plan.files.key
        if self.node_type is NodeType.DATA and self.plan.old_files:
            annotations[START_ORDER] = AWAITING_ORDER
        return annotations

    def _containers(self) -> tuple[list[Manifest], Manifest]:
        if self.node_type is NodeType.MANAGEMENT:
            return [self._initializer()], self._management_node()
        if self.node_type is NodeType.DATA:
            return [self._initializer()], self._data_node()
        return [self._initializer(), self._sql_setup()], self._sql_server()

    def _initializer(self) -> Manifest:
        environment = []
        if self.node_type is NodeType.SQL:
            pool = str(self.plan.spec.mysql_node.connection_pool_size)
            environment.append({"name": POOL_SIZE, "value": pool})
        return self._container(INITIALIZER, [*environment, self._operator_password()]) | {
            "image": self.settings.operator_image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["ndb-pod-initializer"],
            "volumeMounts": [_WORK_MOUNT, *self._tls.mounts],
        }

    def _management_node(self) -> Manifest:
        # With no cache, `--initial` only makes each start read the file. It wipes nothing here.
        command = (
            f"/usr/sbin/ndb_mgmd -f {_HOME}/config/config.ini --initial --nodaemon --config-cache=0 "
            f"--ndb-nodeid={_NODE_ID}"
        )
        return self._node("mgmd-container", command) | {
            "startupProbe": _script("mgmd-startup-probe.sh") | _timing(period=1, timeout=20, failures=60),
            "readinessProbe": {"tcpSocket": {"port": MANAGEMENT_PORT}},
            "lifecycle": {"preStop": _script("mgmd-stop.sh")},
        }

    def _data_node(self) -> Manifest:
        command = (
            f"/bin/bash {_SCRIPTS}/ndbmtd-start.sh /usr/sbin/ndbmtd -c {connect_string(self.names, self.plan)} "
            f"--foreground --ndb-nodeid={_NODE_ID}"
        )
        container = self._node("ndbmtd-container", command)
        needed = str(memory.data_node_memory(self.plan.spec, self.plan.sql_slots))
        resources = container.get("resources", {})
        timing = _timing(period=2, timeout=10, failures=_DATA_NODE_PROBE_FAILURES)
        return container | {
            "resources": resources | {"requests": {"memory": needed} | resources.get("requests", {})},
            "startupProbe": _script("ndbmtd-startup-probe.sh") | timing,
        }

    def _sql_setup(self) -> Manifest:
        environment = [
            _secret_variable("MYSQL_ROOT_PASSWORD", root_secret(self.names, self.plan)),
            # Any host, so that the account works without reverse DNS and through port-forwarding.
            {"name": "NDB_OPERATOR_HOST", "value": "%"},
            self._operator_password(),
        ]
        return self._node(
            "mysqld-init-container", f"{_SCRIPTS}/mysqld-init-script.sh {self._mysqld()}", environment
        )

    def _sql_server(self) -> Manifest:
        spec = self.plan.spec
        probe = _script("mysqld-healthcheck.sh", DATA_DIRECTORY, *binary_log.probe_arguments(spec))
        return self._node("mysqld-container", self._mysqld()) | {
            "startupProbe": probe | _timing(period=2, timeout=10, failures=150),
            "readinessProbe": probe | _timing(period=5, timeout=10, failures=3),
            "lifecycle": {"preStop": _script("mysqld-stop.sh", *binary_log.stop_arguments(spec))},
        }

    def _mysqld(self) -> str:
        # mysqld takes this option only as its first.
        defaults = f" --defaults-file={_HOME}/cnf/my.cnf" if config_map.my_cnf_key(self.plan) else ""
        # The command line would win over myCnf.
        engine = "" if config_map.names_default_engine(self.plan) else " --default-storage-engine=ndbcluster"
        log = "".join(f" {option}" for option in binary_log.options(self.plan.spec))
        return (
            f"mysqld{defaults} --ndbcluster --ndb-connectstring={connect_string(self.names, self.plan)} --user=mysql "
            f"--datadir={DATA_DIRECTORY}{engine} "
            f"--ndb-cluster-connection-pool={self.plan.spec.mysql_node.connection_pool_size} "
            f"--ndb-cluster-connection-pool-nodeids={_NODE_ID}{log}"
        )

    def _node(self, name: str, command: str, environment: list[Manifest] | None = None) -> Manifest:
        """A container that runs the cluster's image. `command` never contains text from the user."""
        return self._container(name, [*(environment or []), *self._tls_environment()]) | {
            "image": self.plan.spec.image,
            "imagePullPolicy": self.plan.spec.image_pull_policy,
            "command": ["/bin/bash", "-ec", " ".join(["exec", command, *self._tls.arguments])],
            "ports": [{"containerPort": self.node_type.port}],
            "volumeMounts": [{"name": volume.name, "mountPath": volume.path} for volume in self._volumes()],
        }

    def _container(self, name: str, environment: list[Manifest]) -> Manifest:
        resources = self.plan.spec.section(self.node_type).ndb_pod_spec.resources
        # MySQL writes outside its volumes.
        read_only = not name.startswith("mysqld-")
        container = {
            "name": name,
            "env": [
                _field_variable("NDB_POD_IP", "status.podIP"),
                _field_variable("NDB_POD_NAMESPACE", "metadata.namespace"),
                {
                    "name": "NDB_CONNECTSTRING",
                    "value": f"nodeid={PROBE_NODE_ID},{connect_string(self.names, self.plan)}",
                },
                *environment,
            ],
            "resources": _present(round_trip(resources)),
            "securityContext": placement.container_security(self.settings, read_only=read_only),
            # So that the cause of a failed start reaches the cluster's status.
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        return _present(container)

    def _volumes(self) -> list[_Volume]:
        is_claimed = self.plan.spec.claim(self.node_type) is not None
        scripts = self._files(config_map.script_keys(self.node_type), mode=0o755)
        volumes = [
            _Volume(self.node_type.data_volume, DATA_DIRECTORY, None if is_claimed else {"emptyDir": {}}),
            _Volume("helper-scripts-vol", _SCRIPTS, scripts),
            _Volume(_WORK_MOUNT["name"], _WORK_MOUNT["mountPath"], {"emptyDir": {}}),
            *(
                _Volume(volume["name"], mount["mountPath"], {"secret": volume["secret"]})
                for volume, mount in zip(self._tls.volumes, self._tls.mounts, strict=True)
            ),
        ]
        if self.node_type is NodeType.MANAGEMENT:
            config = self._files({config_map.CONFIG_INI: config_map.config_key(self.plan)})
            return [*volumes, _Volume("mgmd-config-volume", f"{_HOME}/config", config)]
        return volumes + (self._data_volumes() if self.node_type is NodeType.DATA else self._sql_volumes())

    @cached_property
    def _tls(self) -> tls_access.Access:
        links = tls_access.for_node(self.names, self.plan)
        return links + tls_access.for_sql_port(self.names, self.plan, self.node_type)

    def _tls_environment(self) -> list[Manifest]:
        """The scripts pass the arguments to ndb_mgm. Run by hand, it looks for its certificate in $HOME/ndb-tls."""
        arguments = " ".join(tls_access.for_node(self.names, self.plan).arguments)
        variables = {"NDB_TLS_ARGUMENTS": arguments, "HOME": _HOME} if arguments else {}
        return [{"name": name, "value": value} for name, value in variables.items()]

    def _data_volumes(self) -> list[_Volume]:
        items = [
            {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"}}
            for path, annotation in (("order", START_ORDER), ("key", FILESYSTEM_KEY))
        ]
        keys = {"secret": {"secretName": self.names.keys_secret, "optional": True}}
        return [
            _Volume("start-order-vol", f"{_HOME}/start", {"downwardAPI": {"items": items}}),
            _Volume("filesystem-keys-vol", f"{_HOME}/keys", keys),
        ]

    def _sql_volumes(self) -> list[_Volume]:
        sources = init_scripts.projections(self.plan.init_scripts)
        projected = {"projected": _present({"sources": sources})}
        volumes = [_Volume(INIT_SCRIPTS_VOLUME, "/docker-entrypoint-initdb.d/", projected)]
        if key := config_map.my_cnf_key(self.plan):
            volumes.append(_Volume("mysqld-cnf-vol", f"{_HOME}/cnf", self._files({config_map.MY_CNF: key})))
        return volumes

    def _files(self, keys: dict[str, str], mode: int = 0o644) -> Manifest:
        items = [{"key": key, "path": path} for path, key in keys.items()]
        return {"configMap": {"name": self.names.config_map, "items": items, "defaultMode": mode}}

    def _operator_password(self) -> Manifest:
        return _secret_variable("NDB_OPERATOR_PASSWORD", self.names.operator_secret)


def _script(script: str, *arguments: str) -> Manifest:
    return {"exec": {"command": ["/bin/bash", f"{_SCRIPTS}/{script}", *arguments]}}


def _timing(*, period: int, timeout: int, failures: int) -> Manifest:
    return {"periodSeconds": period, "timeoutSeconds": timeout, "failureThreshold": failures}


def _field_variable(name: str, path: str) -> Manifest:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _secret_variable(name: str, secret: str) -> Manifest:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": PASSWORD_KEY}}}


def _present(members: Manifest) -> Manifest:
    return {name: value for name, value in members.items() if value}
