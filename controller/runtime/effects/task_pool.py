"""The threads behind `ctx.concurrently`."""

import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")

_MAX_THREADS = 16

_in_task = contextvars.ContextVar("in_task", default=False)


class TaskPool:
    """One sync's helper threads. They start on demand, and serve all its batches until `close`."""

    def __init__(self, key: str, *, threads: bool) -> None:
        self._key = key
        self._threads = threads
        self._executor: ThreadPoolExecutor | None = None

    def run(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        # A task runs its own tasks in turn: if all threads waited for a free one, none would come.
        if len(tasks) < 2 or not self._threads or _in_task.get():
            return [task() for task in tasks]
        if self._executor is None:
            self._executor = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix=f"sync {self._key}")
        context = contextvars.copy_context()
        context.run(_in_task.set, True)
        futures = [self._executor.submit(context.copy().run, task) for task in tasks]
        wait(futures)  # so that no task is still running when another's exception ends the stage
        return [future.result() for future in futures]

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown()
