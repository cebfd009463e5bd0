"""The queue against a model made of plain lists, over seeded sequences of operations."""

import random
from collections import Counter
from contextlib import ExitStack

import pytest

from controller.testing import FakeClock
from workqueue import Backoff, Priority, WorkQueue


class Model:
    def __init__(self):
        self.ready = []  # (key, priority), in order of arrival in its lane
        self.taken, self.again, self.timers, self.failures = {}, {}, {}, {}
        self.now, self.taken_at, self.overtaken = 0, {}, Counter()
        self.failing, self.queued_as_slow = set(), set()

    def add(self, key, priority):
        priority = max(priority, self.timers.pop(key, (0, priority))[1])
        if key in self.taken:
            self.again[key] = max(priority, self.again.get(key, priority))
        elif priority > dict(self.ready).get(key, -1000):
            self.ready = [entry for entry in self.ready if entry[0] != key] + [(key, priority)]
            self.queued_as_slow |= self.failing & {key}

    def add_after(self, key, seconds):
        priority = self.taken.get(key, Priority.FRESH)
        if key in dict(self.ready) or key in self.again:
            return self.add(key, priority)
        due, earlier = self.timers.get(key, (float("inf"), priority))
        self.timers[key] = (min(due, self.now + seconds), max(priority, earlier))
        return None

    def advance(self, seconds):
        self.now += seconds
        for due, key in sorted((due, key) for key, (due, _) in self.timers.items()):
            if due <= self.now:
                self.add(key, self.timers[key][1])

    def take(self):
        entries, is_slow = self.choose("health", self.ready, lambda entry: entry[0] in self.queued_as_slow)
        (chosen, *_), _ = self.choose(is_slow, entries, lambda entry: entry[1] == Priority.ROUTINE)
        self.ready.remove(chosen)
        self.queued_as_slow.discard(chosen[0])
        self.taken[chosen[0]], self.taken_at[chosen[0]] = chosen[1], self.now
        return chosen[0]

    def choose(self, counter, entries, gives_way):
        first, second = [each for each in entries if not gives_way(each)], [*filter(gives_way, entries)]
        is_second = bool(second) and (not first or self.overtaken[counter] == 9)
        self.overtaken[counter] = self.overtaken[counter] + 1 if second and not is_second else 0
        return second if is_second else first, is_second

    def done(self, key):
        del self.taken[key]
        if key in self.again:
            self.ready.append((key, self.again.pop(key)))
            self.queued_as_slow |= self.failing & {key}


@pytest.mark.parametrize("seed", range(30))
def test_the_queue_hands_out_what_the_model_does(seed):
    chance, clock, model = random.Random(seed), FakeClock(), Model()
    queue = WorkQueue(clock=clock.monotonic, limiter=Backoff(base=1, cap=8, jitter=0))
    held = {}
    for _ in range(1000):
        key, seconds = f"k{chance.randrange(4 + seed)}", chance.randint(1, 9)
        match chance.choice(
            ["add", "add", "later", "retry", "forget", "tick", "take", "take", "done", "done"]
        ):
            case "add":
                priority = chance.choices(list(Priority), weights=(1, 4))[0]
                queue.add(key, priority)
                model.add(key, priority)
            case "later":
                queue.add_after(key, seconds)
                model.add_after(key, seconds)
            case "retry":
                queue.retry(key)
                if key in model.taken and model.now - model.taken_at[key] >= 1:
                    model.failing.add(key)
                model.add_after(key, min(2 ** model.failures.get(key, 0), 8))
                model.failures[key] = model.failures.get(key, 0) + 1
            case "forget":
                queue.forget(key)
                model.failures.pop(key, None)
                model.failing.discard(key)
            case "tick":
                clock.advance(seconds)
                model.advance(seconds)
            case "take" if model.ready:
                stack = ExitStack()
                key = stack.enter_context(queue.take(timeout=0))
                assert key == model.take()
                held[key] = stack
            case "done" if held:
                key = chance.choice(sorted(held))
                held.pop(key).close()
                model.done(key)
        assert len(queue) == len(model.ready)
        assert queue.next_due() == min((due for due, _ in model.timers.values()), default=None)
