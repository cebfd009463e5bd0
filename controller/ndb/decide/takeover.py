"""Builds a plan from the objects of a cluster that runs without one, usually because the Go operator made it.

The spec cannot be trusted to be what runs: it may have changed while no operator did. Where an object is
missing, the spec's values are used.
"""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from controller.ndb.api import init_scripts
from controller.ndb.api.names import (
    ADDING_NODES,
    CONFIG_VERSION,
    FILESYSTEM_KEY,
    INPUTS,
    ROOT_SECRET,
    TLS,
    Names,
    NodeType,
)
from controller.ndb.api.spec import PodSpec, Resources, Spec
from controller.ndb.clients.mgm.port import NO_GROUP
from controller.ndb.decide import planning
from controller.ndb.decide.planning import Wanted
from controller.ndb.manifests import config_ini, config_map, placement
from controller.ndb.manifests.pod_template import INIT_SCRIPTS_VOLUME
from controller.ndb.passwords import GIVEN, Values, key_number, name_for
from controller.ndb.plan.stored import Files, Inherited, Plan, Tls
from controller.ndb.state.observed import Observed
from controller.runtime import Sensitive
from informers import Manifest
from informers.stored_json import decode_stored

_MY_CNF_VERSION = "mysql.oracle.com/last-applied-my-cnf-config-version"
_PASSWORD_OPTION = " --filesystem-password="


@dataclass(frozen=True)
class Takeover:
    names: Names
    wanted: Wanted
    data: Mapping[str, str]
    observed: Observed
    #: Whether the resource's status says that a generation was ever applied.
    was_up: bool
    #: The keys that are stored already, perhaps for an earlier cluster's volumes.
    copies: Values

    def obstacle(self) -> str:
        """Why the cluster cannot be taken over as it is, if it cannot."""
        if self._command().endswith(" --initial") or self.data.get("dataNodeInitialRestart") == "true":
            return (
                "the Go operator is in the middle of an initial restart, and any data pod that is made now "
                "wipes its files; run that operator again until the cluster is UpToDate"
            )
        return ""

    def keys(self) -> Values:
        """The data nodes' encryption key, read from the shell command in which the Go operator left it."""
        _, found, text = self._command().partition(_PASSWORD_OPTION)
        if not found:
            return {}
        key = Sensitive(as_the_shell_read(text))
        stored = {name: copy for name, copy in self.copies.items() if not name.endswith(GIVEN)}
        name = name_for(key, stored, 0)
        return {name: key} | ({} if key == Sensitive(text) else {name + GIVEN: Sensitive(text)})

    def plan(self) -> Plan:
        spec, key = self._spec(), self._key()
        plan = planning.first_plan(self.wanted).but(
            generation=_number(self.data.get(config_map.GENERATION), 0),
            spec=spec,
            init_scripts=self._init_scripts(),
            files=Files(planning.layout_of(spec), key),
            last_key=key_number(key),
            settled_pool_size=spec.mysql_node.connection_pool_size,
            served={},
            moving=self._moving(),
            **self._tls(),
            **self._config_facts(),
            **self._membership(spec),
        )
        plan = planning.with_inputs(plan)
        inherited = {
            node_type: found for node_type in NodeType if (found := self._inherited(plan, node_type))
        }
        return plan.but(inherited=inherited)

    def _tls(self) -> dict[str, Any]:
        """How the pods use TLS, in case the plan was lost. The management nodes are the first to change."""
        templates = filter(None, map(self._template, NodeType))
        found = [decode_stored(_annotations(template).get(TLS, ""), Tls, Tls()) for template in templates]
        found += [pod.tls for nodes in self.observed.values() for pod in nodes.pods]
        tls, *earlier = dict.fromkeys(found)
        return {"tls": tls, "earlier_tls": tuple(earlier)}

    def _moving(self) -> tuple[NodeType, ...]:
        """The node types that are moving onto claims, in case the plan was lost during such a move."""
        return tuple(
            node_type
            for node_type, nodes in self.observed.items()
            if nodes.stateful_set
            and nodes.stateful_set.claim
            and any(pod.inputs and f"{node_type.field}.pvcSpec" not in pod.inputs for pod in nodes.pods)
        )

    def _spec(self) -> Spec:
        spec = self._configured(self.wanted.spec)
        management = replace(spec.management_node, **self._pod_fields(NodeType.MANAGEMENT))
        data = replace(spec.data_node, **self._pod_fields(NodeType.DATA))
        sql = replace(spec.mysql_node, **self._pod_fields(NodeType.SQL), **self._sql_fields())
        spec = replace(spec, management_node=management, data_node=data, mysql_node=sql)
        return self._with_image(spec, NodeType.MANAGEMENT)

    def _configured(self, spec: Spec) -> Spec:
        """`spec` with the values found in the running config.ini."""
        nodes, servers = self._sections("ndbd"), self._sections("mysqld")
        if not nodes:
            return spec
        defaults = self._defaults("ndbd default")
        copies = _number(defaults.pop("NoOfReplicas", None), spec.redundancy_level)
        defaults.pop("ServerPort", None)
        if self._key():
            defaults.pop("EncryptedFileSystem", None)
        hosts = {server.get("Hostname") for server in servers}
        return replace(
            spec,
            redundancy_level=copies,
            free_api_slots=sum("Dedicated" not in slot for slot in self._sections("api")),
            management_node=replace(spec.management_node, config=self._defaults("ndb_mgmd default")),
            data_node=replace(spec.data_node, node_count=len(nodes), config=defaults),
            mysql_node=replace(
                spec.mysql_node, connection_pool_size=len(servers) // len(hosts) if hosts else 1
            ),
        )

    def _config_facts(self) -> dict[str, Any]:
        templates = filter(None, map(self._template, NodeType))
        numbers = [self._defaults("system").get("ConfigGenerationNumber")]
        numbers += [_annotations(template).get(CONFIG_VERSION) for template in templates]
        facts: dict[str, Any] = {"config_version": max(_number(number, 1) for number in numbers)}
        if nodes := self._sections("ndbd"):
            first = self.names.host(NodeType.DATA, 0, "")
            facts["host_suffix"] = nodes[0].get("Hostname", first).removeprefix(first)
            facts["sql_slots"] = len({server.get("Hostname") for server in self._sections("mysqld")})
        return facts

    def _membership(self, spec: Spec) -> dict[str, Any]:
        nodes = self.observed[NodeType.DATA]
        if not nodes.ready and not self.was_up:
            return {}
        count = spec.count(NodeType.DATA)
        replicas = nodes.stateful_set.replicas if nodes.stateful_set else count
        adding = nodes.stateful_set is not None and ADDING_NODES in nodes.stateful_set.object.annotations
        # The Go operator leaves NodeGroup=65536 in config.ini after the groups exist, so alone it proves nothing.
        marked = sum(node.get("NodeGroup") == str(NO_GROUP) for node in self._sections("ndbd"))
        members = count - marked if adding or replicas < count else count
        return {"members": members, "committed": max(members, min(replicas, count))}

    def _pod_fields(self, node_type: NodeType) -> dict[str, Any]:
        template, stateful_set = self._template(node_type), self.observed[node_type].stateful_set
        if template is None or stateful_set is None:
            return {}
        pod = template["spec"]
        # The initializer has the user's resources, without the computed memory request.
        resources = (pod.get("initContainers") or pod["containers"])[0].get("resources", {})
        pod_spec = PodSpec(
            resources=msgspec.convert(resources, Resources),
            node_selector=pod.get("nodeSelector", {}),
            affinity=placement.given_affinity(self.names, node_type, pod.get("affinity", {})),
            scheduler_name=pod.get("schedulerName", ""),
            tolerations=tuple(pod.get("tolerations", ())),
        )
        claim = {} if node_type is NodeType.MANAGEMENT else {"pvc_spec": stateful_set.claim}
        return {"ndb_pod_spec": pod_spec, **claim}

    def _sql_fields(self) -> dict[str, Any]:
        stateful_set = self.observed[NodeType.SQL].stateful_set
        if stateful_set is None:
            return {}
        secret = stateful_set.object.annotations.get(ROOT_SECRET, self.names.generated_root_secret)
        fields: dict[str, Any] = {
            "root_password_secret_name": "" if secret == self.names.generated_root_secret else secret
        }
        if self.data:
            fields["my_cnf"] = self.data.get(config_map.MY_CNF, "")
            fields["node_count"] = _number(self.data.get("numOfMySQLServers"), stateful_set.replicas)
        return fields

    def _init_scripts(self) -> dict[str, tuple[str, ...]]:
        template = self._template(NodeType.SQL)
        if template is None:
            return self.wanted.init_scripts
        volumes = [
            volume for volume in template["spec"].get("volumes", ()) if volume["name"] == INIT_SCRIPTS_VOLUME
        ]
        return init_scripts.from_projections(
            source for volume in volumes for source in volume["projected"].get("sources") or ()
        )

    def _with_image(self, spec: Spec, node_type: NodeType) -> Spec:
        template = self._template(node_type)
        if template is None:
            return spec
        container = template["spec"]["containers"][0]
        # The list may also hold the Go operator's own Secret, so only check whether the spec's Secret is in it.
        secrets = [secret["name"] for secret in template["spec"].get("imagePullSecrets", ())]
        named = spec.image_pull_secret_name
        return replace(
            spec,
            image=container["image"],
            image_pull_policy=container.get("imagePullPolicy", spec.image_pull_policy),
            image_pull_secret_name=named if named in secrets else "",
        )

    def _inherited(self, plan: Plan, node_type: NodeType) -> Inherited | None:
        template, stateful_set = self._template(node_type), self.observed[node_type].stateful_set
        if template is None or stateful_set is None or INPUTS in _annotations(template):
            return None
        if not self._has_caught_up(plan, node_type, _annotations(template)):
            return Inherited(revision="", inputs={})
        # In the middle of a rollout the three templates differ from each other and from the ConfigMap.
        own = planning.with_inputs(plan.but(spec=self._with_image(plan.spec, node_type)))
        return Inherited(revision=stateful_set.revision, inputs=own.inputs[node_type])

    def _has_caught_up(self, plan: Plan, node_type: NodeType, annotations: Mapping[str, str]) -> bool:
        if node_type is NodeType.SQL and self.data:
            found = re.search(r"^# ConfigVersion=(\d+)$", self.data.get(config_map.MY_CNF, ""), re.MULTILINE)
            if found and annotations.get(_MY_CNF_VERSION) != found[1]:
                return False
        return annotations.get(CONFIG_VERSION) == str(plan.config_version)

    def _key(self) -> str:
        template = self._template(NodeType.DATA)
        if template is None:
            return self.wanted.key
        return min(self.keys(), default=_annotations(template).get(FILESYSTEM_KEY, ""))

    def _command(self) -> str:
        template = self._template(NodeType.DATA)
        return " ".join(template["spec"]["containers"][0].get("command", ())) if template else ""

    def _template(self, node_type: NodeType) -> Manifest | None:
        stateful_set = self.observed[node_type].stateful_set
        return stateful_set.object.to_dict()["spec"]["template"] if stateful_set else None

    def _sections(self, header: str) -> list[dict[str, str]]:
        sections = config_ini.parse(self.data.get(config_map.CONFIG_INI, ""))
        return [entries for name, entries in sections if name == header]

    def _defaults(self, header: str) -> dict[str, Any]:
        ours = config_ini.REQUIRE_TLS if self._tls()["tls"].certificate else ()
        entries = next(iter(self._sections(header)), {})
        return {name: value for name, value in entries.items() if name not in ours}


def as_the_shell_read(text: str) -> str:
    """The unquoted password as the shell read it: cut at the first separator, with unset variables removed."""
    word = re.sub(r"\$[A-Za-z_]\w*", "", re.split(r"[\s;&|<>]", text, maxsplit=1)[0])
    try:
        return "".join(shlex.split(word))
    except ValueError:
        return word


def _annotations(template: Manifest) -> dict[str, str]:
    return template.get("metadata", {}).get("annotations") or {}


def _number(text: str | None, otherwise: int) -> int:
    return int(text) if text and text.isdecimal() and len(text) <= 10 else otherwise
