"""Context properties that are computed once per sync, or once per write."""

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
        return self if instance is None else self._value(instance)

    def _value(self, instance: object) -> T:
        value = vars(instance)[self._name] = self._compute(instance)  # later lookups find this first
        return value


class per_write(per_sync[T]):
    """A cached property that is also computed again after each write of the sync, and after `del`."""

    def _value(self, instance: Any) -> T:
        # Read first, so that a write by another thread during the computation outdates its result.
        writes = instance.write_count
        cached: tuple[int, T] | None = vars(instance).get(self._name)
        if cached is None or cached[0] != writes:
            cached = vars(instance)[self._name] = (writes, self._compute(instance))
        return cached[1]

    def __delete__(self, instance: object) -> None:
        # Defining this also makes every lookup call `__get__`.
        vars(instance).pop(self._name, None)


def forget_computed(instance: object) -> None:
    for name in [*vars(instance)]:
        if isinstance(getattr(type(instance), name, None), per_sync):
            delattr(instance, name)
