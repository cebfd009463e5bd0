"""A Lease on a fake server, for tests of electors."""

import json

from controller.kube.election.elector import Election, Elector
from controller.testing.server.patches import json_patched
from informers import AlreadyExists, Conflict, NotFound, Unreachable


class LeaseServer:
    """One Lease with the API server's preconditions, and the clock that all electors share."""

    def __init__(self):
        self.lease, self.now, self.version = None, 0.0, 0
        self.down = self.lose_reply = False
        self.latency = 0.0
        self.before_write = lambda: None

    def send(self, request, timeout=None):
        if self.down:
            raise Unreachable("down")
        if request.verb != "get":
            self.before_write()
            if request.verb == "create" and self.lease:
                raise AlreadyExists("exists")
            if request.verb != "create" and not self.lease:
                raise NotFound("gone")
            if request.verb == "replace" and request.body["metadata"]["resourceVersion"] != str(self.version):
                raise Conflict("changed")
            self.store(json_patched(self.lease, request.body) if request.verb == "patch" else request.body)
            self.now += self.latency
            if self.lose_reply:
                raise Unreachable("lost")
        if not self.lease:
            raise NotFound("gone")
        return json.dumps(self.lease).encode()

    def store(self, lease):
        self.version += 1
        self.lease = {
            **lease,
            "metadata": {**lease.get("metadata", {}), "resourceVersion": str(self.version)},
        }

    def edit(self, **spec):
        self.store({**self.lease, "spec": {**self.lease["spec"], **spec}})

    @property
    def holder(self):
        return self.lease["spec"]["holderIdentity"]

    def elector(self, identity, **options):
        return Elector(self, Election("ops", "lock", identity=identity), clock=lambda: self.now, **options)

    def seconds_to_win(self, elector):
        began = self.now
        while self.now - began < 1000:
            pause = elector.step()
            if elector.leading:
                return self.now - began
            self.now += pause
        return None
