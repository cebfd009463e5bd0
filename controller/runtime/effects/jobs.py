"""Background jobs, for work that takes minutes and must not hold a worker."""

import contextvars
import threading
import time
from collections.abc import Callable

import msgspec
from loguru import logger

from controller.runtime.effects.environment import Environment
from controller.runtime.errors import NotLeading
from controller.runtime.ports import PortError

# True on a job's own thread, whose calls outlive the sync that started it.
in_job = contextvars.ContextVar("in_job", default=False)


class Job(msgspec.Struct, frozen=True):
    """The state of the background work that `ctx.job` started."""

    done: bool = False
    error: str | None = None
    note: str = ""  # what the work returned, if that is text


class Jobs:
    """The jobs of one object. A job dies with the process, so it must be safe to run again.

    The lock guards the table, which the object's worker reads and each job's thread writes.
    """

    def __init__(self, environment: Environment, *, on_done: Callable[[], None]) -> None:
        self._environment = environment
        self._on_done = on_done
        self._lock = threading.Lock()
        self._jobs: dict[str, Job] = {}

    @property
    def are_running(self) -> bool:
        with self._lock:
            return not all(job.done for job in self._jobs.values())

    def poll(self, name: str, work: Callable[[], object]) -> Job:
        """Starts the job unless it is running. A finished job is reported once, and the next poll restarts it."""
        with self._lock:
            if name in self._jobs:
                return self._jobs.pop(name) if self._jobs[name].done else Job()
            self._jobs[name] = Job()
        run = contextvars.copy_context().run
        if self._environment.threads:
            threading.Thread(
                target=run, args=(self._run_on_thread, name, work), name=f"job {name}", daemon=True
            ).start()
        else:
            run(self._run, name, work)
        return Job()

    def _run_on_thread(self, name: str, work: Callable[[], object]) -> None:
        self._environment.job_threads.add(threading.current_thread())
        try:
            self._run(name, work)
        finally:
            self._environment.job_threads.remove(threading.current_thread())

    def _run(self, name: str, work: Callable[[], object]) -> None:
        in_job.set(True)
        problem = returned = None
        try:
            returned = work()
        except (PortError, NotLeading) as error:
            problem = str(error) or type(error).__name__
        except Exception as error:
            logger.exception("The job {!r} raised", name)
            problem = f"{type(error).__name__}: {error}"
        with self._lock:
            self._jobs[name] = Job(
                done=True, error=problem, note=returned if isinstance(returned, str) else ""
            )
        self._on_done()


def join_jobs(environment: Environment, timeout: float) -> None:
    """Waits for the running jobs, for `timeout` seconds in all, and logs those that are left."""
    deadline = time.monotonic() + timeout
    for thread in environment.job_threads.copy():
        thread.join(max(deadline - time.monotonic(), 0.0))
        if thread.is_alive():
            logger.warning("Not waiting for the {}; the next leader starts it again", thread.name)
