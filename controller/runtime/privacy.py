"""How a controller adjusts what a journal hides of the objects that it reads and writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from informers import Resource

TextKind = Literal["variable", "command", "header", "annotation", "data", "output", "field", "digested"]


class Subject(NamedTuple):
    """The object that a text belongs to. The input of a digest belongs to none."""

    resource: Resource | None = None
    name: str = ""
    labels: Mapping[str, str] = {}
    #: Whether the text is in a request of the controller, rather than in an object from the API server.
    is_sent: bool = False


class PrivateText(NamedTuple):
    """A text in a field that could hold a password."""

    value: str
    kind: TextKind
    #: The name of the variable, header, annotation, ConfigMap entry or field.
    key: str
    subject: Subject
    #: The JSON objects that enclose it, from the outermost in.
    parents: tuple[Mapping[str, Any], ...] = ()


class Hider(Protocol):
    """What a `stand_in` function can use to hide parts of a text."""

    def pseudonym(self, secret: str) -> str:
        """A pseudonym for a text. Equal texts get equal ones. Empty text, "true" and "false" stay as they are."""

    def document(self, text: str) -> str:
        """JSON text, with its private parts hidden as those of an object are."""


@dataclass(frozen=True, kw_only=True)
class Privacy:
    """A controller's adjustments to what a journal hides.

    By default a journal hides variables, commands, probe headers, annotations, containers' last output, and the
    values of ConfigMaps and Secrets. A replay sees whether such a text changed, but cannot read it.
    """

    #: Further fields to hide, wherever a field has one of these names.
    fields: tuple[str, ...] = ()
    #: Fields that hold a Kubernetes type, with its name in the `kubernetes` package, such as `V1Container`. What the
    #: type lacks is hidden. If any is given, that also holds in pod templates and the specs of pods and claims.
    embedded: Mapping[str, str] = field(default_factory=dict, hash=False)
    #: Annotations under these domains, and under `kubestage.io`, stay readable. A controller that has no
    #: `Privacy` gets the API group of its resource.
    annotation_domains: tuple[str, ...] = ()
    #: What to record for a text: itself if it holds no secret, a version that keeps what the stages read
    #: from it, or None for a pseudonym. It must keep the texts that the controller makes itself.
    stand_in: Callable[[PrivateText, Hider], str | None] | None = None
