"""Refuses pod and Service settings that would break what the operator relies on.

What is reserved is read from the manifests that the operator builds for the plan. No message quotes a value.
"""

import ipaddress
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from controller.ndb.api.names import Names, NodeType
from controller.ndb.api.settings import Settings
from controller.ndb.api.spec import Embedded, PodSpec, Spec
from controller.ndb.manifests import pod_template
from controller.ndb.plan.stored import Plan
from informers import Manifest

_OWN_DOMAINS = ("kubestage.io", "mysql.oracle.com")
_STATEFUL_SET_LABELS = (
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
)
# No manifest shows these. They decide which programs the scripts and probes run, how those connect, and
# which pod they take themselves for.
_IMAGE_VARIABLES = (
    *("PATH", "BASH_ENV", "SHELLOPTS", "HOSTNAME", "NDB_HOME", "MYSQL_HOME", "MYSQL_GROUP_SUFFIX"),
    *("MYSQL_HOST", "MYSQL_PWD", "MYSQL_TCP_PORT", "MYSQL_UNIX_PORT"),
)
_IMAGE_PATHS = ("/bin", "/usr/bin", "/usr/sbin", "/etc/my.cnf", "/etc/mysql/my.cnf")
_NAME = re.compile(r"[-._a-zA-Z0-9]{1,253}")


def refusals(names: Names, plan: Plan, settings: Settings) -> list[str]:
    found = []
    for node_type in NodeType:
        given = plan.spec.section(node_type).ndb_pod_spec
        if given != PodSpec():
            own = pod_template.own(names, plan, node_type, settings)
            problems = [*_malformed(given)] or _pod(given, own)
            found += [f"spec.{node_type.field}.ndbPodSpec.{problem}" for problem in problems]
    return found


def service_refusals(spec: Spec) -> Iterator[str]:
    for node_type, section in spec.with_services().items():
        path, given = f"spec.{node_type.field}.service", section.service
        yield from (f"{path}.{problem}" for problem in _keys("labels", given.labels))
        yield from (f"{path}.{problem}" for problem in _keys("annotations", given.annotations))
        for index, network in enumerate(given.load_balancer_source_ranges):
            if not _is_cidr(network):
                yield f"{path}.loadBalancerSourceRanges[{index}]: is not a range such as 192.0.2.0/24"


def _is_cidr(text: str) -> bool:
    try:
        ipaddress.ip_network(text, strict=False)
    except ValueError:
        return False
    return "/" in text


def _malformed(given: PodSpec) -> Iterator[str]:
    """The faults that the other checks could not look past. The API server's dry run finds the rest."""
    for field, entries in (("env", given.env), ("volumes", given.volumes), ("sidecars", given.sidecars)):
        seen = set()
        for index, name in enumerate(entry.get("name") for entry in entries):
            if not (isinstance(name, str) and _NAME.fullmatch(name)):
                yield f"{field}[{index}].name: is required, and may hold only letters, digits, -, _ and ."
            elif name in seen:
                yield f"{field}: {name} is given twice"
            else:
                seen.add(name)
    for index, mount in enumerate(given.volume_mounts):
        if not (isinstance(path := mount.get("mountPath"), str) and path.startswith("/")):
            yield f"volumeMounts[{index}].mountPath: must be an absolute path"
    for index, sidecar in enumerate(given.sidecars):
        if not sidecar.get("image"):
            yield f"sidecars[{index}].image: is required"
        for field in ("ports", "volumeMounts"):
            listed = sidecar.get(field) or []
            if not (isinstance(listed, list) and all(isinstance(entry, dict) for entry in listed)):
                yield f"sidecars[{index}].{field}: must be a list of objects"


def _pod(given: PodSpec, own: Manifest) -> list[str]:
    containers = [*own["spec"]["initContainers"], *own["spec"]["containers"]]

    def used(field: str, key: str) -> list[object]:
        return [entry[key] for container in containers for entry in container.get(field, ())]

    volumes = [*used("volumeMounts", "name"), *(volume["name"] for volume in own["spec"]["volumes"])]
    problems = [
        *_keys("labels", given.labels, (*own["metadata"]["labels"], *_STATEFUL_SET_LABELS)),
        *_keys("annotations", given.annotations, own["metadata"]["annotations"]),
        *_taken("env", given.env, [*used("env", "name"), *_IMAGE_VARIABLES]),
        *_taken("volumes", given.volumes, volumes),
        *_taken("sidecars", given.sidecars, [container["name"] for container in containers]),
        *_paths(given.volume_mounts, [*map(str, used("volumeMounts", "mountPath")), *_IMAGE_PATHS]),
        *_written("volumeMounts", given.volume_mounts, volumes),
    ]
    for index, sidecar in enumerate(given.sidecars):
        problems += _sidecar(f"sidecars[{index}]", sidecar, volumes, used("ports", "containerPort"))
    grace, least = given.termination_grace_period_seconds, own["spec"]["terminationGracePeriodSeconds"]
    if grace is not None and grace < least:
        problems.append(
            f"terminationGracePeriodSeconds: must be at least {least}, which an orderly stop may need"
        )
    return problems


def _keys(field: str, keys: Iterable[str], taken: Collection[str] = ()) -> Iterator[str]:
    for key in keys:
        domain, slash, _ = key.partition("/")
        if key in taken or (slash and f".{domain}".endswith(tuple(f".{own}" for own in _OWN_DOMAINS))):
            yield f"{field}: {key[:80]!r} is reserved for the operator and the StatefulSet"


def _taken(field: str, entries: Iterable[Embedded], taken: Sequence[object]) -> Iterator[str]:
    for entry in entries:
        if entry["name"] in taken:
            yield f"{field}: the operator relies on {entry['name']}; choose another name"


def _paths(mounts: Iterable[Embedded], taken: Sequence[str]) -> Iterator[str]:
    for index, mount in enumerate(mounts):
        path = PurePosixPath(posixpath.normpath("/" + mount["mountPath"].lstrip("/")))
        for own in map(PurePosixPath, taken):
            if path.is_relative_to(own) or own.is_relative_to(path):
                yield f"volumeMounts[{index}].mountPath: overlaps {own}, which the node needs"
                break


def _written(field: str, mounts: Iterable[Embedded], volumes: Sequence[object]) -> Iterator[str]:
    for mount in mounts:
        if mount.get("name") in volumes and mount.get("readOnly") is not True:
            yield f"{field}: {mount['name']} is the node's own volume, so mount it with readOnly: true"


def _sidecar(
    field: str, sidecar: Embedded, volumes: Sequence[object], ports: Sequence[object]
) -> Iterator[str]:
    yield from _written(f"{field}.volumeMounts", sidecar.get("volumeMounts") or (), volumes)
    for port in sidecar.get("ports") or ():
        if port.get("containerPort") in ports:
            yield f"{field}.ports: the node listens on {port['containerPort']}"
    if sidecar.get("readinessProbe"):
        yield f"{field}.readinessProbe: the pod's readiness must tell whether the node serves; remove the probe"
