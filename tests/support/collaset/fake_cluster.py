"""A FakeCluster that runs the CollaSet controllers, with helpers to edit and inspect a set."""

import re

from controller.collaset import Settings, controllers, crds
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.testing import FakeCluster, Kubelet, enforce_rights, enforce_waits, garbage_collector
from informers import Forbidden, Invalid
from tests.support.collaset.manifests import merged

CRDS = crds()
HOLD = "example.com/hold"
TRAFFIC = "prot.podopslifecycle.kusionstack.io/balancer"


class CollaSetCluster(FakeCluster):
    def __init__(self, *manifests, settings=None, kubelet=None, objects=(), crds=CRDS, others=(), **options):
        actors = [kubelet or Kubelet(), garbage_collector]
        running = [*self.own_controllers(settings or Settings()), *others]
        super().__init__(running, objects, actors=actors, crds=crds, **options)
        enforce_rights(self)
        enforce_waits(self)
        for manifest in manifests:
            self.apply(manifest)

    def own_controllers(self, settings):
        return controllers(settings)

    def edit(self, *patches, name="web"):
        for patch in patches:
            self.patch(names.COLLA_SETS, name, {"spec": patch})

    def change(self, *patches, name="web"):
        self.edit(*patches, name=name)
        self.settle()

    def annotate(self, key, value, name="web"):
        self.patch(names.COLLA_SETS, name, {"metadata": {"annotations": {key: value}}})

    def request(self, key, step=None):
        """Asks for a promotion, an abort or a retry of the present template's rollout."""
        self.annotate(key, self.status()["updatedRevision"] + (f"/{step}" if step else ""))

    def consent(self, name="web"):
        """Sets the consent annotation that the status asks for, and returns its value."""
        token = token_in(self.condition("Synced", name)["message"])
        self.annotate(names.GIVE_UP_CLAIMS, token, name)
        self.settle()
        return token

    def label(self, pod, key, value="true"):
        self.patch(PODS, pod.name, {"metadata": {"labels": {key: value}}})

    def finalize(self, pod, *finalizers):
        """Sets the pod's finalizers; with none, takes them off."""
        self.patch(PODS, pod.name, {"metadata": {"finalizers": list(finalizers)}})

    def delete_pod(self, pod):
        self.delete(PODS, pod.name)

    def refuse_pods(self, word, error=None):
        """Makes the API server refuse new pods with `word` in an image."""

        def admit(request, new):
            if (
                request.resource == PODS
                and request.verb == "create"
                and any(word in image for image in _images(new))
            ):
                raise error or Invalid(f"spec.containers: {word} is not allowed", code=422)

        self.api.admission.append(admit)

    def limit_pods(self, most):
        """Adds a quota of `most` pods. Returns the function that lifts it."""

        def admit(request, new):
            if (request.resource, request.verb) == (PODS, "create") and len(self.list(PODS)) >= most:
                raise Forbidden("exceeded quota: pods", code=403)

        self.api.admission.append(admit)
        return lambda: self.api.admission.remove(admit)

    def all_pods(self):
        return [obj.derive(Pod) for obj in self.list(PODS)]

    def pods(self, name="web"):
        """The live pods of a set, by ID."""
        owned = (obj.derive(Pod) for obj in self.list(PODS) if obj.controller and obj.controller.name == name)
        return sorted((pod for pod in owned if pod.live), key=lambda pod: (pod.id is None, pod.id or 0))

    def pod(self, instance, name="web"):
        (found,) = [pod for pod in self.pods(name) if pod.id == instance]
        return found

    def ids(self, name="web"):
        return [pod.id for pod in self.pods(name)]

    def uids(self, name="web"):
        return [pod.uid for pod in self.pods(name)]

    def tags(self, container="app", name="web"):
        """Each pod's tag of that container's image; None where it has no such container."""
        return [
            next((each.image.partition(":")[2] for each in pod.containers if each.name == container), None)
            for pod in self.pods(name)
        ]

    def available(self, name="web"):
        return sum(pod.available for pod in self.pods(name))

    def claims(self):
        return self.list(PERSISTENT_VOLUME_CLAIMS)

    def claim_names(self):
        return {claim.name for claim in self.claims()}

    def claim_ids(self):
        """The instance IDs of the claims that have one, sorted."""
        return sorted(
            int(claim.labels[names.INSTANCE_ID])
            for claim in self.list(PERSISTENT_VOLUME_CLAIMS, names.INSTANCE_ID)
        )

    def pool(self, name="web"):
        obj = self.get(names.RESOURCE_CONTEXTS, name)
        return (
            None
            if obj is None
            else {entry["id"]: entry["data"] for entry in obj.to_dict()["spec"]["contexts"]}
        )

    def spec(self, name="web"):
        return self.manifest(names.COLLA_SETS, name)["spec"]

    def status(self, name="web", resource=names.COLLA_SETS):
        return self.manifest(resource, name).get("status", {})

    def condition(self, kind, name="web", resource=names.COLLA_SETS):
        return next(
            (
                condition
                for condition in self.status(name, resource)["conditions"]
                if condition["type"] == kind
            ),
            None,
        )

    def verdict(self, kind, name="web", resource=names.COLLA_SETS):
        condition = self.condition(kind, name, resource)
        return condition["status"], condition["reason"]

    def reasons(self):
        return [event.reason for event in self.events]

    def count(self, verb, resource):
        """How many such requests were made. A dry run of a delete does not count as one."""
        requests = self.writes if verb == "delete" else self.requests
        return sum((request.verb, request.resource) == (verb, resource) for request in requests)

    def created(self, resource):
        """How many objects of this resource were created, not counting dry runs."""
        return sum((request.verb, request.resource) == ("create", resource) for request in self.writes)

    def watch_availability(self, name="web"):
        """A list that gets the number of available pods before every request from now on."""
        seen = []
        self.injector.interceptors.append(lambda act: seen.append(self.available(name)))
        return seen

    def assert_no_claim_is_shared(self):
        """From now on, checks before every request that no two pods mount one claim."""

        def check(act):
            mounted = [name for pod in self.all_pods() if not pod.finished for name in pod.claims.values()]
            assert len(mounted) == len(set(mounted)), "two pods run on one claim"

        self.injector.interceptors.append(check)

    def assert_at_rest(self):
        self.clear()
        self.resync()
        self.step()
        assert self.writes == []

    def assert_whole(self, name="web"):
        """Every pod serves with an ID of its own, and the pool holds those IDs and nothing else."""
        pods, spec = self.pods(name), self.spec(name)
        pool = self.pool(spec.get("scaleStrategy", {}).get("context") or name) or {}
        own = {instance: data for instance, data in pool.items() if data["Owner"] == name}
        assert len(pods) == spec["replicas"]
        assert [pod for pod in pods if not pod.serving or pod.pair_labelled] == []
        assert {instance: data["Revision"] for instance, data in own.items()} == {
            pod.id: pod.version.revision for pod in pods
        }
        assert len(own) == len(pods)
        marks = {key for data in own.values() for key in data}
        lasting = {"kubestage.io/Claims", "kubestage.io/FormerClaims"}
        assert marks <= {"Owner", "Revision", "PodDecorationRevisions", *lasting}


def running(*manifests, **options):
    cluster = CollaSetCluster(*manifests, **options)
    cluster.settle()
    cluster.clear()
    return cluster


def token_in(message):
    return re.search(rf"{names.GIVE_UP_CLAIMS}=(\w+)", message)[1]


def _images(pod):
    return [container.get("image", "") for container in pod["spec"]["containers"]]


def with_spec(cluster, *patches, name="web"):
    """The set's manifest as it would be with these edits."""
    stored = cluster.manifest(names.COLLA_SETS, name)
    return {**stored, "metadata": {"name": name}, "spec": merged(stored["spec"], *patches)}
