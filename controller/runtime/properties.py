"""Context properties that are computed once per sync."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")


class per_sync(Generic[T]):
    """A cached property for SyncContext subclasses. It may be assigned, and is computed again after `refresh`.

    `functools.cached_property` will not do: in Python 3.11 all instances, and so all workers, share its lock.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type) -> T: ...

    def __get__(self, instance: object, owner: type) -> Self | T:
        if instance is None:
            return self
        value = vars(instance)[self._name] = self._compute(instance)  # later lookups find this first
        return value


def forget_computed(instance: object) -> None:
    for name in [
        name for name in vars(instance) if isinstance(getattr(type(instance), name, None), per_sync)
    ]:
        delattr(instance, name)
