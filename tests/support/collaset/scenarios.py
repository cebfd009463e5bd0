"""Every kind of change to a set, once, for the checks that apply to all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from controller.collaset.api import names
from controller.collaset.explain.preview import preview
from controller.kube.resources import PODS
from controller.testing import Scenario
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import CollaSetCluster, running, token_in, with_spec


@dataclass(frozen=True)
class Change:
    #: The manifests that are running before the change.
    before: tuple[dict, ...]
    #: A merge patch of the set's spec, or a function of the cluster that returns one.
    edit: dict | Callable[[CollaSetCluster], dict] | None = None
    #: Anything else that the user does.
    act: Callable[[CollaSetCluster], object] | None = None
    #: Whether the edit comes with the annotation that `plan` asks for.
    consents: bool = False
    #: A change that has been made and has settled before this one. It has the same `before`.
    after: "Change | None" = None

    @cached_property
    def _settled(self):
        cluster = running(*self.before)
        if self.after:
            self.after.make(cluster)
            cluster.settle()
        return [obj.to_dict() for obj in cluster.api.objects()]

    def start(self, **options):
        """A cluster loaded with the settled objects, since the sweeps start thousands. A new seed avoids old UIDs."""
        return CollaSetCluster(objects=self._settled, seed=1, **options)

    def patch(self, cluster):
        return self.edit(cluster) if callable(self.edit) else self.edit

    def proposed(self, cluster):
        manifest = with_spec(cluster, self.patch(cluster))
        if self.consents:
            manifest["metadata"]["annotations"] = {names.GIVE_UP_CLAIMS: self._token}
        return manifest

    @cached_property
    def _token(self):
        cluster = self.start()
        steps = preview(cluster.context("web", proposed=with_spec(cluster, self.patch(cluster))))
        return token_in(next(step.reason for step in steps if step.action == "refuse"))

    def make(self, cluster):
        if self.consents:
            cluster.annotate(names.GIVE_UP_CLAIMS, self._token)
        if self.edit is not None:
            cluster.edit(self.patch(cluster))
        if self.act is not None:
            self.act(cluster)

    def scenario(self):
        return Scenario(start=self.start, change=self.make, mask=_without_history)


def _without_history(manifest):
    """Drops the reason of the `Scale` condition, which depends on which status writes survived a fault."""
    for condition in manifest.get("status", {}).get("conditions", ()):
        if condition["type"] == "Scale" and condition["status"] == "True":
            del condition["reason"]
    return manifest


def _requesting(key, step=None):
    return lambda cluster: cluster.request(key, step)


def _set(*arguments):
    return (m.colla_set(*arguments),)


def _naming(field, replicas):
    return lambda cluster: m.merged(m.replicas(replicas), m.scaling(**{field: [cluster.pod(0).name]}))


def _labelling(label):
    return lambda cluster: cluster.label(cluster.pod(0), label)


def _by_job(action):
    return lambda cluster: cluster.apply(m.operation_job(action, "web-0", TTLSecondsAfterFinished=30))


def _deleting(resource, name, **options):
    return lambda cluster: cluster.delete(resource, name, **options)


def _evicting(cluster):
    status = {"phase": "Failed", "reason": "Evicted"}
    cluster.patch(PODS, cluster.pod(0).name, {"status": status}, subresource="status")


STRANGER = {
    "kind": "Pod",
    "metadata": {"name": "stranger", "labels": {"app": "web", names.CONTROL: "true"}},
    "spec": {"containers": [{"name": "app", "image": "app:v0"}]},
}
FAST = m.claims(m.claim(storageClassName="fast"))
REPLACING = _set(1, m.DATA, m.policy("Replace"))
MANUAL_CANARY = _set(2, m.canary((1, "manual")))
AT_MANUAL_STEP = Change(MANUAL_CANARY, m.image("v2"))
ROLLING_BACK = _set(2, m.canary((1, None)), m.deadline(30), m.ROLLBACK)
NEVER_READY = Change(ROLLING_BACK, m.image("unready"))

CHANGES = {
    "create": Change((), act=lambda cluster: cluster.apply(m.colla_set(2, m.DATA))),
    "scale out": Change(_set(1, m.SEQUENTIAL), m.replicas(2)),
    "scale in": Change(_set(2, m.DATA, m.DELETE), m.replicas(1)),
    "scale in, retaining": Change(_set(1, m.DATA), m.replicas(0)),
    "drop replicas": Change(_set(2), m.replicas(None)),
    "scale in a named pod": Change(_set(2), _naming("podToDelete", 1)),
    "restart a named pod": Change(_set(1, m.SEQUENTIAL, m.DATA), _naming("podToDelete", 1)),
    "exclude": Change(_set(1, m.DATA), _naming("podToExclude", 0)),
    "include": Change(
        (m.colla_set(0, m.BY_LABEL), STRANGER), m.merged(m.replicas(1), m.scaling(podToInclude=["stranger"]))
    ),
    "update in place": Change(_set(1), m.image("v2")),
    "update one at a time": Change(_set(2), m.image("v2")),
    "update a sidecar in place": Change(_set(1, m.sidecar("v1")), m.sidecar("v2")),
    "resize": Change(_set(2, m.cpu("1")), m.cpu("2")),
    "resize with a new image": Change(_set(1, m.cpu("1")), m.cpu("2", "v2")),
    "resize with a restart": Change(_set(1, m.cpu("1", **m.RESTARTING)), m.cpu("2", **m.RESTARTING)),
    "patch metadata": Change(_set(2), m.template_metadata(labels={"tier": "a"})),
    "restart for an annotation": Change(_set(1), m.template_metadata(annotations={"checksum/config": "1"})),
    "update part while scaling out": Change(_set(2), m.merged(m.image("v2"), m.partition(1), m.replicas(3))),
    "update with a surge": Change(_set(1, m.rolling(maxSurge=1)), m.image("v2")),
    "update under a rule": Change(
        (*_set(1), m.transition_rule(m.budget(maxUnavailableValue=1))), m.image("v2")
    ),
    "pass a canary": Change(_set(2, m.canary((1, "30s"))), m.image("v2")),
    "promote a canary": Change(MANUAL_CANARY, act=_requesting(names.PROMOTE, 1), after=AT_MANUAL_STEP),
    "abort a canary": Change(MANUAL_CANARY, act=_requesting(names.ABORT), after=AT_MANUAL_STEP),
    "roll back at the deadline": Change(ROLLING_BACK, act=NEVER_READY.make),
    "retry a rollout": Change(ROLLING_BACK, act=_requesting(names.RETRY), after=NEVER_READY),
    "scale out after a rollback": Change(ROLLING_BACK, m.replicas(3), after=NEVER_READY),
    "recreate": Change(_set(1, m.DATA), m.env("fast")),
    "refuse to recreate": Change(_set(1, m.policy("InPlaceOnly")), m.env("fast")),
    "replace by policy": Change(_set(1, m.DATA, m.policy("Replace")), m.image("v2")),
    "replace, deleting": Change(_set(1, m.DATA, m.DELETE, m.policy("Replace")), m.image("v2")),
    "grow a claim": Change(_set(1, m.DATA), m.claims(m.claim(size="2Gi"))),
    "exchange a claim": Change(_set(1, m.DATA, m.DELETE), FAST, consents=True),
    "undo an exchange by replacing": Change(REPLACING, m.DATA, after=Change(REPLACING, FAST, consents=True)),
    "hold an exchange": Change(_set(1, m.DATA), FAST),
    "remove a claim template": Change(_set(1, m.DATA), m.claims(), consents=True),
    "displace a volume": Change(_set(1, m.volume(hostPath={"path": "/srv"})), m.DATA, consents=True),
    "pause": Change(_set(1), m.merged(m.PAUSED, m.image("v2"), m.replicas(0))),
    "replace by label": Change(_set(1, m.SEQUENTIAL), act=_labelling(names.TO_REPLACE)),
    "delete by label": Change(_set(1), act=_labelling(names.TO_DELETE)),
    "replace by job": Change(_set(1, m.SEQUENTIAL), act=_by_job("Replace")),
    "restart by job": Change(_set(1, m.SEQUENTIAL), act=_by_job("Restart")),
    "delete all by label": Change(
        _set(2), act=lambda cluster: [cluster.label(pod, names.TO_DELETE) for pod in cluster.pods()]
    ),
    "lose a pod": Change(_set(1, m.DATA), act=lambda cluster: cluster.delete_pod(cluster.pod(0))),
    "evict a pod": Change(_set(1, m.DATA), act=_evicting),
    "decorate": Change(_set(1), act=lambda cluster: cluster.apply(m.decoration())),
    "refuse a decoration": Change(
        _set(1, m.DATA),
        act=lambda cluster: cluster.apply(
            m.decoration(template={"volumes": [{"name": "data", "emptyDir": {}}]})
        ),
    ),
    "undecorate": Change((m.decoration(), *_set(1)), act=_deleting(names.POD_DECORATIONS, "proxy")),
    "delete": Change(_set(1, m.DATA, m.DELETE), act=_deleting(names.COLLA_SETS, "web")),
    "delete, retaining": Change(
        _set(1, m.DATA), act=_deleting(names.COLLA_SETS, "web", propagation="Foreground")
    ),
    "orphan": Change(_set(1, m.DATA), act=_deleting(names.COLLA_SETS, "web", propagation="Orphan")),
}

EDITS = {name: change for name, change in CHANGES.items() if change.edit is not None}
