"""How the operator asks a running helper for its progress. The helper sends one line of JSON and hangs up."""

from abc import abstractmethod
from contextlib import suppress
from typing import TypeVar

from controller.kube.pods import PodAccess, PodAddress
from controller.ndb.backup.jobs.contract import PROGRESS_PORT
from controller.runtime import Port, PortError, SyncContext, query
from informers.stored_json import decode_stored

T = TypeVar("T")

_TIMEOUT_SECONDS = 2
_MOST_BYTES = 1 << 16


class HelperUnreachable(PortError):
    """The helper did not answer."""


class Helpers(Port):
    @query
    @abstractmethod
    def progress(self, pod: PodAddress) -> str: ...


class HelperClient(Helpers):
    def __init__(self, pods: PodAccess) -> None:
        self._pods = pods

    def progress(self, pod: PodAddress) -> str:
        try:
            with (
                self._pods.connect(pod, PROGRESS_PORT, _TIMEOUT_SECONDS) as link,
                link.makefile("rb") as reply,
            ):
                return reply.readline(_MOST_BYTES).decode(errors="replace")
        except OSError as error:
            raise HelperUnreachable(f"{pod.name} does not tell its progress ({error})") from error


def ask(ctx: SyncContext, pod: PodAddress, shape: type[T]) -> T | None:
    """None if the helper does not answer, as when it is starting or a NetworkPolicy keeps the operator out."""
    with suppress(HelperUnreachable):
        return decode_stored(ctx.port(Helpers).progress(pod), shape, None)
    return None
