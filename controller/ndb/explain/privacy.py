"""What a journal must keep readable for the NdbCluster controller, and in which form."""

from contextlib import suppress

from controller.kube.resources import PODS
from controller.ndb.api.names import CLUSTER_LABEL, NODE_TYPE_LABEL, POOL_SIZE, Names
from controller.ndb.decide.takeover import as_the_shell_read
from controller.ndb.explain.hidden_options import hidden_file, hidden_normalized
from controller.ndb.manifests import config_map, pod_settings
from controller.ndb.plan.stored import PLAN_KEY
from controller.ndb.state import exits
from controller.runtime import Hider, Privacy, PrivateText

# The keys of the cluster's ConfigMap that hold no secret of the user's.
_PLAIN_PREFIXES = (config_map.CONFIG_INI, "v1.")
_PLAIN_KEYS = (
    *(config_map.GENERATION, "numOfMySQLServers", "mysqlRootHost", "tdePasswordSecretName"),
    *("managementLoadBalancer", "mysqlLoadBalancer", "dataNodeInitialRestart"),
)
_EMBEDDED = {
    **dict.fromkeys(("ndbClients", "from"), "V1NetworkPolicyPeer"),
    "pvcSpec": "V1PersistentVolumeClaimSpec",
    "affinity": "V1Affinity",
    "tolerations": "V1Toleration",
    "claims": "CoreV1ResourceClaim",
    "topologySpreadConstraints": "V1TopologySpreadConstraint",
    "env": "V1EnvVar",
    "volumes": "V1Volume",
    "volumeMounts": "V1VolumeMount",
    "sidecars": "V1Container",
}
_INITIAL = " --initial"
_PASSWORD_OPTION = " --filesystem-password="


def _stand_in(text: PrivateText, hider: Hider) -> str | None:
    match text.kind:
        case "command" | "variable" if _is_from_the_spec(text):
            return None
        case "command" | "variable" if _is_our_own(text):
            return text.value
        case "variable" if text.key == POOL_SIZE and text.value.isdecimal():
            return text.value
        case "variable" if text.key == "NDB_CLUSTER_UID" and _is_of_backup(text):
            return text.value  # a cluster that is restored from this one shows it in its status
        case "command":
            return _command(text.value, hider)
        case "output" if _is_report(text):
            return text.value
        case "output":
            return exits.cause(text.value)  # the part that the status shows
        case "field" if text.key == "myCnf":
            return hidden_file(text.value, hider)
        case "data":
            return _entry(text, hider)
        case "digested":
            return _digested(text.value, hider)
    return None


def _is_from_the_spec(text: PrivateText) -> bool:
    """Whether the text is in an `ndbPodSpec`, or in what a pod template has from one."""
    for place, parent in enumerate(text.parents):
        if "ndbPodSpec" in parent:
            return True
        added = pod_settings.additions(parent)
        if text.kind == "variable" and f"env:{text.key}" in added:
            return True
        if any(f"sidecar:{inner.get('name')}" in added for inner in text.parents[place:]):
            return True
    return False


def _is_report(text: PrivateText) -> bool:
    """Whether it is the JSON with which a pod of a backup or a restore ends. That holds no secret."""
    return _is_of_backup(text) and text.value.startswith(('{"result":', '{"failure":'))


def _is_of_backup(text: PrivateText) -> bool:
    return CLUSTER_LABEL in text.subject.labels and NODE_TYPE_LABEL not in text.subject.labels


def _is_our_own(text: PrivateText) -> bool:
    """Whether the controller wrote this text itself. A node's pod copies a template that others can edit."""
    is_node = text.subject.resource == PODS and not _is_of_backup(text)
    return text.subject.is_sent and not is_node and _PASSWORD_OPTION not in text.value


def _entry(text: PrivateText, hider: Hider) -> str | None:
    cluster = text.subject.labels.get(CLUSTER_LABEL)
    if not cluster or text.subject.name != Names("", cluster).config_map:
        return None
    if text.key == PLAN_KEY:
        return hider.document(text.value)
    if text.key.startswith(config_map.MY_CNF):
        return hidden_file(text.value, hider)
    return text.value if text.key in _PLAIN_KEYS or text.key.startswith(_PLAIN_PREFIXES) else None


def _command(command: str, hider: Hider) -> str:
    """Hides the Go operator's command, keeping what a takeover reads: a password (as a pseudonym) and `--initial`."""
    body = command.removesuffix(_INITIAL)
    start, option, password = body.partition(_PASSWORD_OPTION)
    hidden = hider.pseudonym(password)
    if (read := as_the_shell_read(password)) != password:
        hidden = f"{hider.pseudonym(read)};{hidden}"
    return hider.pseudonym(start) + option + hidden + command[len(body) :]


def _digested(text: str, hider: Hider) -> str:
    """Hides a text that the controller hashes: a plan, a `myCnf`, or the normalized form of a `myCnf`."""
    if text.startswith("{"):
        return hider.document(text)
    if text.startswith('[["'):
        with suppress(ValueError):
            return hidden_normalized(text, hider)
    return hidden_file(text, hider)


PRIVACY = Privacy(embedded=_EMBEDDED, annotation_domains=("mysql.oracle.com",), stand_in=_stand_in)
