"""One DatadogSLO on the real API server, as a user handles it."""

from controller.kube.resources import EVENTS
from controller.slo.api.spec import DATADOG_SLOS
from tests.support.sandbox.polling import eventually
from tests.support.slo.wiring import spec_dict


class Resource:
    def __init__(self, client, namespace, name):
        self.client, self.namespace, self.name = client, namespace, name

    def create(self, spec=None, **metadata):
        metadata |= {"namespace": self.namespace, "name": self.name}
        return self.client.create(DATADOG_SLOS, {"metadata": metadata, "spec": spec or spec_dict()})

    def get(self):
        return self.client.get(DATADOG_SLOS, self.namespace, self.name)

    def patch(self, subresource="", **patch):
        return self.client.patch(DATADOG_SLOS, self.namespace, self.name, patch, subresource=subresource)

    def delete(self):
        self.client.delete(DATADOG_SLOS, self.namespace, self.name)

    @property
    def status(self):
        return self.get().to_dict().get("status", {})

    def condition(self, type):
        return next(
            (condition for condition in self.status.get("conditions", ()) if condition["type"] == type), {}
        )

    def events(self):
        events = (event.to_dict() for event in self.client.list(EVENTS, self.namespace))
        return [event for event in events if event["regarding"]["name"] == self.name]

    def synced(self):
        """Waits until the current generation is in sync, and gives the SLO's id."""

        def in_sync():
            synced = self.condition("Synced")
            assert (synced.get("status"), synced.get("observedGeneration")) == (
                "True",
                self.get().generation,
            ), synced
            return self.status["id"]

        return eventually(in_sync)

    def stopped(self, reason):
        """Waits until a sync stops for this reason, and gives its message."""
        synced = lambda: (found := self.condition("Synced")).get("reason") == reason and found  # noqa: E731
        return eventually(synced, what=f"stopped for {reason}")["message"]

    def gone(self):
        eventually(lambda: self.get() is None, what="deleted")
