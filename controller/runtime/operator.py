"""What a package of controllers gives to the `kubestage` command."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from controller.kube.cluster import Cluster
from controller.runtime.definition import Controller
from controller.runtime.ports import Port
from informers import Manifest

S = TypeVar("S", bound=msgspec.Struct)
Ports = dict[type[Port], Port]


class Launch(NamedTuple):
    """How `kubestage run` was started. `namespace` is the operator's own."""

    flags: Mapping[str, Any]
    environ: Mapping[str, str]
    cluster: Cluster
    namespace: str

    def with_flags(self, settings: S) -> S:
        """Sets each field of `settings` to the flag of the same name, if that was given."""
        given = {name for name in settings.__struct_fields__ if self.flags.get(name) is not None}
        return msgspec.structs.replace(settings, **{name: self.flags[name] for name in given})


@dataclass(frozen=True)
class Operator(Generic[S]):
    controllers: Callable[[S], Sequence[Controller[Any]]]
    crds: Callable[[], list[Manifest]]
    #: The settings for commands that change nothing, such as `plan`.
    defaults: S
    #: Gives the settings and ports for `run`, or raises `ConfigurationError`.
    configure: Callable[[Launch], tuple[S, Ports]]
