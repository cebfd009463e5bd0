"""One rule's exchange with its webhook: which calls are due, and what each reply means. It does no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from controller.collaset.api.webhook_spec import Poll, Task, WebhookStatus
from controller.collaset.webhooks.port import Reply
from controller.kube.times import epoch_seconds, timestamp

#: By a pod's name, its UID and when its check began. An answer counts only for the check that it was asked about.
Checks = Mapping[str, str]

RETRY_AFTER, _LONGEST_WAIT = 5.0, 60.0
_HISTORY_SECONDS, _MOST_ENDED = 600.0, 20
_LONGEST_TEXT = 500


class Answer(msgspec.Struct, frozen=True):
    """The outcome of one call."""

    checks: dict[str, str]
    #: The task that was polled; empty for a POST.
    task_id: str = ""
    reply: Reply | None = None
    error: str = ""


class Memory(msgspec.Struct):
    """What may be lost, at the cost of asking again."""

    #: Approvals that are still to be written to their pods.
    passed: dict[str, str] = {}
    next_post: float = 0.0
    wait: float = 0.0
    message: str = ""
    failing: bool = False


@dataclass
class Conversation:
    #: The pods that wait for this rule.
    waiting: Checks
    memory: Memory
    status: WebhookStatus
    poll: Poll | None
    #: Whether pods pass when a call fails.
    fails_open: bool
    now: float

    def __post_init__(self) -> None:
        """Drops the pods that no longer wait, and ends the tasks that have none left or have timed out."""
        self.memory.passed = self._current(self.memory.passed)
        history = (task for task in self.status.history if self.now < _last(task) + _HISTORY_SECONDS)
        self.status = replace(self.status, history=tuple(history))
        for task in self.status.task_states:
            late = (
                self.poll is None
                or self.now >= epoch_seconds(task.begin_time or "") + self.poll.timeout_seconds
            )
            self._store(task, ended=late)

    @property
    def to_post(self) -> dict[str, str]:
        return self._unasked if self.now >= self.memory.next_post else {}

    @property
    def to_poll(self) -> list[Task]:
        return [task for task in self.status.task_states if self.now >= self._next_poll(task)]

    @property
    def wake_in(self) -> float | None:
        """Seconds until a call is due, or an ended task is dropped. Calls that are due now are left out."""
        times = [
            *map(self._next_poll, self.status.task_states),
            *([self.memory.next_post] * bool(self._unasked)),
        ]
        times += [_last(task) + _HISTORY_SECONDS for task in self.status.history]
        return min((time - self.now for time in times if time > self.now), default=None)

    def take(self, answer: Answer) -> None:
        if not (checks := self._current(answer.checks)):
            return
        reply = answer.reply
        self.memory.failing = reply is None
        self.memory.message = _shown(reply.message) if reply else f"its webhook failed: {answer.error}"
        finished = set(reply.finished_names or ()) if reply else set()
        if reply is None:
            all_pass = self.fails_open
        else:
            all_pass = reply.success and (
                reply.finished if answer.task_id else not (reply.poll or reply.is_async)
            )
        self.memory.passed |= {name: check for name, check in checks.items() if all_pass or name in finished}
        if not answer.task_id:
            self._after_post(checks, reply)
        for task in (task for task in self.status.task_states if task.task_id == answer.task_id):
            polled = replace(task, last_time=timestamp(self.now), message=self.memory.message)
            self._store(polled, ended=reply is not None and reply.stop)

    def refuse(self, message: str) -> None:
        """Notes a call that may not be made."""
        self.memory.failing, self.memory.message = True, message
        self._back_off()
        for task in self.to_poll:
            self._store(replace(task, last_time=timestamp(self.now), message=message), ended=False)

    def _after_post(self, checks: dict[str, str], reply: Reply | None) -> None:
        if reply is None:
            self._back_off()
        elif not reply.success:
            self.memory.wait, self.memory.next_post = 0.0, self.now + RETRY_AFTER
        elif checks.keys() - self.memory.passed.keys():
            self._begin_task(checks, reply.task_id or reply.trace_id)
        else:
            self.memory.wait = 0.0

    def _begin_task(self, checks: dict[str, str], task_id: str) -> None:
        if self.poll is None:
            self.refuse("its webhook asks to be polled, but the rule has no clientConfig.poll")
        elif not 0 < len(task_id) <= _LONGEST_TEXT:
            self.refuse(
                f"its webhook asks to be polled, but gives no taskId of up to {_LONGEST_TEXT} characters"
            )
        else:
            # A server may give one ID to all its work, so the pods that have it already stay.
            same = (task.checks for task in self.status.task_states if task.task_id == task_id)
            began = timestamp(self.now)
            task = Task(task_id, (), (), next(same, {}) | checks, began, began, self.memory.message)
            self._store(task, ended=False)
            self.memory.wait, self.memory.next_post = 0.0, self.now + 1.0

    def _back_off(self) -> None:
        self.memory.wait = min(max(2 * self.memory.wait, RETRY_AFTER), _LONGEST_WAIT)
        self.memory.next_post = self.now + self.memory.wait

    def _store(self, task: Task, *, ended: bool) -> None:
        passed = self.memory.passed
        left = {name: check for name, check in self._current(task.checks).items() if name not in passed}
        approved = sorted({*task.approved, *(task.checks.keys() & passed.keys())})
        task = replace(task, processing=tuple(sorted(left)), approved=tuple(approved), checks=left)
        tasks = {each.task_id: each for each in (*self.status.task_states, task)}
        history = self.status.history
        if ended or not left:
            del tasks[task.task_id]
            history = (*history, replace(task, checks={}))[-_MOST_ENDED:]
        self.status = WebhookStatus(tuple(tasks.values()), history)

    @property
    def _unasked(self) -> dict[str, str]:
        asked = {*self.memory.passed, *(name for task in self.status.task_states for name in task.checks)}
        return {name: check for name, check in self.waiting.items() if name not in asked}

    def _current(self, checks: Checks) -> dict[str, str]:
        return {name: check for name, check in checks.items() if self.waiting.get(name) == check}

    def _next_poll(self, task: Task) -> float:
        return _last(task) + max(self.poll.interval_seconds if self.poll else 0, 1)


def _last(task: Task) -> float:
    return epoch_seconds(task.last_time or "")


def _shown(message: str) -> str:
    return "".join(char if char.isprintable() else " " for char in message[:_LONGEST_TEXT])
