"""What a PodDecoration's revisions hold, and which of them stands for its present spec."""

from collections.abc import Iterable
from typing import Any

import msgspec

from controller.collaset.api.decoration_spec import INJECT_POLICIES, DecorationTemplate, checked_decoration
from controller.collaset.templates import hashing
from controller.collaset.templates.revisions import Content, Revision
from informers import Object


def decoration_content(obj: Object) -> Content:
    """The content of the revision for a valid decoration's present spec."""
    spec = obj.derive(checked_decoration)
    template = hashing.go_value(msgspec.to_builtins(spec.template))
    return Content.of({"spec": {"template": {**template, "$patch": "replace"}, "weight": spec.weight}})


def template_in(content: Content) -> DecorationTemplate:
    return msgspec.convert(hashing.go_value(content.spec.get("template") or {}), DecorationTemplate)


def matching_decoration(history: Iterable[Revision], wanted: Content, last_updated: str) -> Revision | None:
    """The revision that stands for `wanted`. One of Kuperator's may have other defaults written out."""

    def stands_for_it(revision: Revision) -> bool:
        if revision.stands_for:
            return revision.stands_for == wanted.digest
        try:
            return bool(_with_defaults(revision.content) == _with_defaults(wanted))
        except msgspec.ValidationError:
            return False

    found = filter(stands_for_it, history)
    return max(found, key=lambda revision: (revision.name == last_updated, revision.number), default=None)


def _with_defaults(content: Content) -> Any:
    template = msgspec.to_builtins(template_in(content))
    for sidecar in template["containers"]:
        sidecar.setdefault("injectPolicy", INJECT_POLICIES[0])
    return hashing.normalized(template), content.spec.get("weight") or 0
