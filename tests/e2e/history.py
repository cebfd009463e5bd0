"""Every state that a cluster's pods went through, from a watch: polling would miss a short outage."""

import contextlib
import http.client
import json
import threading

from tests.e2e.cluster import eventually


def serving(pod):
    conditions = {c["type"]: c["status"] for c in pod.get("status", {}).get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


class PodHistory:
    """A watch thread appends to `events`; tests only read it."""

    def __init__(self, cluster, selector):
        self.cluster = cluster
        self.selector = selector
        self.events = []
        self._failure = None
        self._ending = threading.Event()
        self._interrupt = lambda: None

    def __enter__(self):
        self._thread = threading.Thread(target=self._watch, name="pod-history", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ending.set()
        with contextlib.suppress(OSError):
            self._interrupt()
        self._thread.join(10)

    def _watch(self):
        # "0" starts from the server's cache. With no version, a watch fails unless etcd reports its progress often.
        version = "0"
        while not self._ending.is_set():
            path = f"pods?watch=true&labelSelector={self.selector}&resourceVersion={version}"
            ended = contextlib.suppress(OSError, ValueError, http.client.HTTPException)
            with ended, self.cluster.stream(path) as (response, self._interrupt):
                for event in map(json.loads, response):
                    if event["type"] == "ERROR":
                        self._failure = event["object"]
                        return
                    version = event["object"]["metadata"]["resourceVersion"]
                    self.events.append(event)
            self._ending.wait(1)

    def mark(self):
        """A position in the history, once that has caught up with the pods as they are now."""

        def caught_up():
            seen = {event["object"]["metadata"]["resourceVersion"] for event in list(self.events)}
            pods = self.cluster.list("pods", self.selector)
            return all(pod["metadata"]["resourceVersion"] in seen for pod in pods)

        eventually(lambda: self._failure or caught_up(), "the watch has caught up")
        assert self._failure is None
        return len(self.events)

    def created_since(self, mark):
        return [e["object"]["metadata"]["name"] for e in self.events[mark:] if e["type"] == "ADDED"]

    def most_down_since(self, mark, among):
        """The largest set of these pods that were out of service at one moment."""
        up, worst = {}, set()
        for position, event in enumerate(list(self.events)):
            up[event["object"]["metadata"]["name"]] = event["type"] != "DELETED" and serving(event["object"])
            if position >= mark - 1:
                worst = max(worst, {name for name in among if not up.get(name)}, key=len)
        return worst
