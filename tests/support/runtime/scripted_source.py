"""A server whose every answer the test decides."""

import json
from queue import SimpleQueue

from informers import Object, Resource

THINGS = Resource("example.com", "v1", "things", "Thing")


def manifest(name, version, *, uid=None, namespace="ns", **metadata):
    known = {
        "name": name,
        "namespace": namespace,
        "uid": uid or f"uid-{name}",
        "resourceVersion": str(version),
    }
    return {"metadata": {**known, **metadata}, "spec": {"size": 1}}


def thing(name, version=1, **metadata):
    return Object.from_dict(THINGS, manifest(name, version, **metadata))


def page(version, *items, token=""):
    return json.dumps(
        {"metadata": {"resourceVersion": str(version), "continue": token}, "items": items}
    ).encode()


def line(type, obj):
    return json.dumps({"type": type, "object": obj}).encode() + b"\n"


class Stream:
    """Gives its chunks, raises errors and calls functions among them, ends at None, and otherwise waits."""

    def __init__(self, *chunks):
        self.chunks = SimpleQueue()
        for chunk in chunks:
            self.chunks.put(chunk)

    def __iter__(self):
        while (chunk := self.chunks.get(timeout=60)) is not None:
            if isinstance(chunk, Exception):
                raise chunk
            if callable(chunk):
                chunk()
            else:
                yield chunk

    def close(self):
        self.chunks.put(None)


class Server:
    def __init__(self, *answers):
        self.answers = list(answers)
        self.asked = []
        self.when_out_of_answers = lambda: None

    def list_page(self, scope, *, limit, token=""):
        return self._answer(f"list {token}".strip(), page(0))

    def watch(self, scope, *, resource_version, seconds, silence):
        return self._answer(f"watch {resource_version}", Stream())

    def _answer(self, question, otherwise):
        self.asked.append(question)
        if not self.answers:
            self.when_out_of_answers()
            return otherwise
        answer = self.answers.pop(0)
        if isinstance(answer, Exception):
            raise answer
        return answer
