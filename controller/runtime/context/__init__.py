"""The SyncContext, through which a stage reads, writes, reports and calls outside servers.

It is made of one class for each of those jobs, and each builds on those that it needs.
"""

from collections.abc import Callable
from typing import TypeVar, cast

from controller.runtime.context.children import Children
from controller.runtime.effects.jobs import Job
from controller.runtime.ports import Port, proxy

P = TypeVar("P", bound=Port)


class SyncContext(Children):
    """A stage's access to the cluster during one sync of one object. Subclass it to add properties.

    Names are in the object's namespace, unless `namespace` gives another. A failed request raises an `ApiError`,
    which a stage may leave to the runtime: the sync ends, the status tells the cause, and it is retried with backoff.
    """

    def port(self, port: Callable[..., P]) -> P:
        """The implementation of a `Port` class."""
        return proxy(cast(type[P], port), self._gateway.call)

    def job(self, name: str, work: Callable[[], object]) -> Job:
        """Runs `work` in the background, and syncs the object again when it ends. `work` may only call ports.

        Call this in each sync until the job is `done`. That is reported once: store it, or the job starts again.
        """
        return self._gateway.interceptor.observe(
            f"job {name}", Job, lambda: self._dependencies.state.jobs.poll(name, work)
        )
