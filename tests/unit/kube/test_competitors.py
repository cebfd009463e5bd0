"""Electors on different Leases, on a fake clock."""

import json
from datetime import UTC, datetime

import pytest

from controller.kube.election.elector import Election, Elector
from controller.kube.election.leaders import Precedence
from controller.kube.resources import DEPLOYMENTS
from controller.kube.times import micro_time
from informers import NotFound, Unreachable

EVERYWHERE = {"collaset": []}


class Cluster:
    def __init__(self):
        self.leases, self.deployments, self.now = {}, {}, 0.0
        self.lists_fail = False
        self.before_write = lambda: None

    def send(self, request, timeout=None):
        key = request.namespace, request.name
        if request.verb == "list":
            if self.lists_fail:
                raise Unreachable("down")
            return json.dumps(
                {"metadata": {"resourceVersion": "1"}, "items": [*self.leases.values()]}
            ).encode()
        if request.verb != "get":
            self.before_write()
            self.leases[key] = {**request.body, "metadata": {**request.body["metadata"], "namespace": key[0]}}
        stored = self.deployments if request.resource == DEPLOYMENTS else self.leases
        if key not in stored:
            raise NotFound("gone")
        return json.dumps(stored[key]).encode()

    def elector(self, namespace, precedence=Precedence.INSTALLED, controllers=EVERYWHERE):
        election = Election(namespace, "kubestage", precedence=precedence)
        return Elector(self, election, clock=lambda: self.now, controllers=controllers)

    def old_lease(self, name="kubestage", renewed=None):
        """A Lease as release 0.1.0 writes it."""
        spec = {"holderIdentity": "pod_0a1b2c3d", "leaseDurationSeconds": 15}
        spec["renewTime"] = renewed or micro_time(datetime.now(UTC))
        self.leases["ops", name] = {"metadata": {"namespace": "ops", "name": name}, "spec": spec}

    def run(self, seconds, *electors):
        for _ in range(int(seconds * 2)):
            for elector in electors:
                elector.step()
            self.now += 0.5


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def laptop(cluster):
    return cluster.elector("default", Precedence.LOCAL)


def test_a_laptop_stands_by_until_the_installed_leader_and_its_standby_are_gone(cluster, laptop):
    first, second = cluster.elector("ops"), cluster.elector("ops")
    cluster.run(60, first, laptop)
    first.stop(release=True)
    cluster.run(3, laptop)
    cluster.run(60, second, laptop)
    assert (second.leading, laptop.leading, laptop.loss) == (True, False, None)
    cluster.run(19, laptop)
    assert not laptop.leading
    cluster.run(2, laptop)
    assert laptop.leading


def test_a_laptop_gives_way_within_half_a_second(cluster, laptop):
    cluster.run(30, laptop)
    assert laptop.step() <= 0.5 and laptop.leading
    cluster.run(0.5, cluster.elector("ops"), laptop)
    assert (laptop.leading, laptop.yielded) == (False, True)
    assert "runs collaset under the lease ops/kubestage" in laptop.loss


@pytest.mark.parametrize(
    ("theirs", "leads"),
    [
        ({"ndb": []}, True),
        ({"pages": []}, True),
        ({"collaset": ["search"]}, True),
        ({"collaset": ["search", "shop"]}, False),
        ({"ndb": ["search"], "collaset": []}, False),
    ],
)
def test_only_the_same_controller_in_the_same_namespace_is_a_cause(cluster, theirs, leads):
    laptop = cluster.elector("default", Precedence.LOCAL, {"collaset": ["shop"]})
    cluster.run(30, cluster.elector("ops", controllers=theirs), laptop)
    assert laptop.leading == leads


@pytest.mark.parametrize("order", [("a", "b"), ("b", "a")])
def test_of_two_laptops_that_claim_together_one_works(cluster, order):
    slow, quick = (cluster.elector(name, Precedence.LOCAL) for name in order)

    def overtake():
        cluster.before_write = lambda: None
        quick.step()

    cluster.before_write = overtake
    for _ in range(20):
        cluster.run(0.5, slow, quick)
        assert (slow.leading, quick.leading) == (False, True)


def test_a_run_on_a_named_lease_begins_only_once_the_laptop_has_stopped(cluster, laptop):
    cluster.run(1, laptop)
    named = cluster.elector("ops", Precedence.NAMED)
    cluster.run(1, named, laptop)
    assert (named.leading, laptop.yielded) == (False, True)
    laptop.stop(release=True)
    named.step()
    assert named.leading


@pytest.mark.parametrize(
    ("arguments", "leads"),
    [
        (None, False),
        (["--controllers=ndb,collaset"], False),
        (["--controllers=ndb"], True),
        (["--controllers=collaset", "--watch-namespace=a,b"], True),
        (["--controllers=collaset", "--watch-namespace=a,b", "-cluster-scoped"], False),
    ],
)
def test_a_release_of_0_1_0_is_known_by_its_deployment(cluster, arguments, leads):
    cluster.old_lease()
    if arguments:
        pod = {"containers": [{"args": ["run", *arguments]}]}
        cluster.deployments["ops", "kubestage"] = {
            "metadata": {"name": "kubestage"},
            "spec": {"template": {"spec": pod}},
        }
    laptop = cluster.elector("default", Precedence.LOCAL, {"collaset": ["shop"]})
    cluster.run(10, laptop)
    assert laptop.leading == leads


def test_other_programs_leases_and_long_dead_ones_delay_nothing(cluster, laptop):
    cluster.old_lease("kube-scheduler")
    cluster.old_lease(renewed="2001-01-01T00:00:00.000000Z")
    laptop.step()
    assert laptop.leading


def test_a_laptop_that_cannot_see_the_others_stops(cluster, laptop):
    cluster.run(1, laptop)
    cluster.lists_fail = True
    cluster.run(10, laptop)
    assert "was not renewed" in laptop.loss
