"""CustomResourceDefinitions, generated from the typed spec and status that a controller decodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from controller.runtime.conditions import KEEPS_GENERATION
from controller.runtime.schema import LIST_ATOMIC, Schema, Timestamp, list_map, structural_schema
from controller.runtime.stopped_stages import STOPPED_STAGES, StoppedStage
from informers import Resource

#: Tells our CRD from an upstream one of the same name, whoever installed it.
OURS_ANNOTATION = "kubestage.io/crd"


class Condition(msgspec.Struct, frozen=True, rename="camel", kw_only=True):
    """One aspect of the resource's state."""

    type: Annotated[str, Meta(description="What the condition is about.")]
    status: Annotated[Literal["True", "False", "Unknown"], Meta(description="Whether it holds.")]
    # Optional, so that conditions which another operator left behind stay valid.
    reason: Annotated[str, Meta(description="Why, as one word for programs.")] = ""
    message: Annotated[str, Meta(description="Why, for people.")] = ""
    last_transition_time: Annotated[Timestamp | None, Meta(description="When status last changed.")] = None
    observed_generation: Annotated[int | None, Meta(description="The generation that it describes.")] = None


# The type of a status's `conditions` field. Declare one, so that the runtime's conditions are kept.
Conditions = Annotated[
    tuple[Condition, ...], Meta(description="The resource's state, one entry a type."), list_map("type")
]
_StoppedStages = Annotated[
    tuple[StoppedStage, ...], Meta(description="The stages that did not pass in the last sync."), LIST_ATOMIC
]
_ObservedGeneration = Annotated[int, Meta(description="The generation that this status describes.")]
_KeepsGeneration = Annotated[bool, Meta(description="Every sync sets observedGeneration.")]


@dataclass(frozen=True)
class Column:
    """A column of `kubectl get`. One with a priority above 0 shows only with `-o wide`."""

    name: str
    json_path: str
    type: Literal["string", "integer", "number", "boolean", "date"] = "string"
    description: str = ""
    priority: int = 0


# The usual last column of `kubectl get`.
AGE = Column("Age", ".metadata.creationTimestamp", "date")


@dataclass(frozen=True)
class Scale:
    """Where `kubectl scale` and autoscalers find the replica counts and the pods' selector."""

    spec_replicas: str = ".spec.replicas"
    status_replicas: str = ".status.replicas"
    label_selector: str | None = None


def custom_resource_definition(
    resource: Resource,
    *,
    description: str,
    spec: Any,
    status: Any = None,
    short_names: Sequence[str] = (),
    categories: Sequence[str] = (),
    columns: Sequence[Column] = (),
    scale: Scale | None = None,
    rules: Sequence[Mapping[str, str]] = (),
) -> dict[str, Any]:
    """The manifest of a CRD with one version.

    `spec` and `status` are msgspec types, and a `status` brings the status subresource. `rules` are CEL
    rules on the whole object, the only ones that can see `self.metadata.name`.
    """
    version = {
        "name": resource.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": _root_schema(description, spec, status, rules)},
        "subresources": _subresources(status is not None, scale),
        "additionalPrinterColumns": [_column(column) for column in columns],
    }
    names = {
        "kind": resource.kind,
        "listKind": f"{resource.kind}List",
        "plural": resource.plural,
        "singular": resource.kind.lower(),
        "shortNames": list(short_names),
        "categories": list(categories),
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{resource.plural}.{resource.group}",
            # Deleting a CRD deletes every resource of its kind, so `helm uninstall` must leave it.
            "annotations": {OURS_ANNOTATION: "true", "helm.sh/resource-policy": "keep"},
        },
        "spec": {
            "group": resource.group,
            "names": _present(names),
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "versions": [_present(version)],
        },
    }


def is_ours(annotations: Mapping[str, str]) -> bool:
    """Whether the installed CRD with these annotations was generated here."""
    return annotations.get(OURS_ANNOTATION) == "true"


def _root_schema(description: str, spec: Any, status: Any, rules: Sequence[Mapping[str, str]]) -> Schema:
    spec_schema = structural_schema(spec)
    properties = {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
        "spec": spec_schema,
    }
    if status is not None:
        properties["status"] = _status_schema(status)
    return _present(
        {
            "type": "object",
            "description": description,
            "properties": properties,
            "required": ["spec"] if "required" in spec_schema else [],
            "x-kubernetes-validations": [dict(rule) for rule in rules],
        }
    )


def _status_schema(status: Any) -> Schema:
    """The controller's own fields, and those that the runtime writes."""
    # No defaults for its fields: the server would fill them in, and syncs would see values they did not write.
    schema = structural_schema(status, defaults=False)
    if "properties" in schema:
        schema["properties"][STOPPED_STAGES] = structural_schema(_StoppedStages, defaults=False)
        if "conditions" in schema["properties"]:
            _add_observed_generation(schema)
    return schema


def _add_observed_generation(schema: Schema) -> None:
    """Makes a resource that has had no sync differ from its generation. Deploy tools would take it for ready."""
    properties = schema["properties"]
    if "observedGeneration" not in properties:
        properties["observedGeneration"] = structural_schema(_ObservedGeneration)
        properties[KEEPS_GENERATION] = structural_schema(_KeepsGeneration) | {"default": True}
    # The API server refuses a default that breaks the schema's own rules.
    if not schema.keys() & {"required", "x-kubernetes-validations"}:
        schema["default"] = {"observedGeneration": 0}


def _subresources(has_status: bool, scale: Scale | None) -> dict[str, Any]:
    subresources: dict[str, Any] = {"status": {}} if has_status else {}
    if scale is not None:
        subresources["scale"] = _present(
            {
                "specReplicasPath": scale.spec_replicas,
                "statusReplicasPath": scale.status_replicas,
                "labelSelectorPath": scale.label_selector,
            }
        )
    return subresources


def _column(column: Column) -> dict[str, Any]:
    described = {"description": column.description, "priority": column.priority}
    return {"name": column.name, "type": column.type, "jsonPath": column.json_path, **_present(described)}


def _present(members: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value}
