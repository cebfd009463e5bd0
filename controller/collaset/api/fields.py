"""Field types that the specs of this API group share."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from controller.kube.jsondiff import round_trip
from controller.runtime.schema import INT32
from informers import Selector, View

Json = dict[str, Any]

Count = Annotated[int, Meta(ge=0), INT32]
Share = Annotated[int, Meta(ge=0)] | Annotated[str, Meta(pattern=r"^[0-9]{1,4}%$")]


def about(description: str) -> Meta:
    return Meta(description=description)


def share_of(share: int | str, total: int, *, round_up: bool) -> int:
    """Resolves a count or a percentage of `total` to a count."""
    if isinstance(share, int):
        return share
    whole, rest = divmod(int(share.rstrip("%\n")) * total, 100)
    return whole + (round_up and rest > 0)


class Expression(View, frozen=True):
    """A test on one label."""

    key: Annotated[str, about("The label's key.")]
    operator: Annotated[Literal["In", "NotIn", "Exists", "DoesNotExist"], about("How to test it.")]
    values: Annotated[tuple[str, ...], about("For In and NotIn.")] = ()


class LabelSelector(View, frozen=True):
    """Selects objects whose labels pass every test."""

    match_labels: Annotated[dict[str, str], about("Labels that must be present.")] = {}  # noqa: RUF012
    match_expressions: Annotated[tuple[Expression, ...], about("Further tests.")] = ()

    def compiled(self) -> Selector:
        """The selector in a form that can match labels. Raises InvalidSelector."""
        return Selector.from_spec(round_trip(self))
