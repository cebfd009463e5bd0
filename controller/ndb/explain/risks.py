"""Changes that the operator accepts, but that the nodes may not survive."""

from collections.abc import Iterator

from controller.ndb.api.spec import Spec
from controller.ndb.checks.tls_rules import version_of
from controller.ndb.config.parameters import Values


def risky_changes(old: Spec, new: Spec) -> Iterator[str]:
    before, after = version_of(old.image), version_of(new.image)
    # A tag such as 8.4 stands for the newest 8.4.x, so only the parts that both tags have are compared.
    shared = min(len(before), len(after))
    if after[:shared] < before[:shared]:
        yield (
            f"image: a downgrade from {_dotted(before)} to {_dotted(after)}; "
            "an older version may not start on the files that a newer one wrote"
        )
    had, gets = (Values("ndbd", spec.data_node.config).number("DataMemory") for spec in (old, new))
    if gets < had:
        yield (
            f"dataNode.config: DataMemory is cut from {_size(had)} to {_size(gets)}; "
            "a node whose data does not fit will not start, and writes fail once it is full"
        )


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _size(size: int) -> str:
    units = (("G", 2**30), ("M", 2**20), ("K", 2**10))
    return next((f"{size // length}{unit}" for unit, length in units if size % length == 0), str(size))
