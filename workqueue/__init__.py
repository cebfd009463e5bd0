"""A queue of keys for workers.

- A key waits in the queue once, however often it is added.
- One worker has a key at a time. Any number of adds meanwhile cause exactly one more turn.
- Fresh changes go before first lists, resyncs and periodic checks, which still get one turn in ten.
- Keys are `namespace/name`. Namespaces take turns, and so do the groups of keys in one namespace.
- Keys that fail slowly hold at most half of the `workers`, and their namespace does not get the last free one.
- A key can be added later, or after a backoff. A plain add replaces that wait: limits are for retries only.
- With a `min_interval`, a key waits that long after each turn, whatever adds it.
"""

from workqueue.lanes import Priority
from workqueue.limiters import Backoff, Bucket, MaxOf
from workqueue.queue import ShutDown, WorkQueue

__all__ = ["Backoff", "Bucket", "MaxOf", "Priority", "ShutDown", "WorkQueue"]
