"""`kubestage run` with no lease flags, beside an operator that holds a release's lease."""

import pytest

from controller import collaset
from controller.kube.resources import LEASES, PERSISTENT_VOLUME_CLAIMS
from controller.runtime import Election
from deploy.generate import render
from tests.support.collaset import manifests as m
from tests.support.sandbox import namespaces
from tests.support.sandbox.polling import consistently, eventually

BEGUN = "The collaset controller begins"


@pytest.fixture
def elsewhere(client):
    name = namespaces.create(client, "release")
    yield name
    namespaces.dispose_of(client, name)


@pytest.fixture
def laptop(operator_process):
    return lambda *flags, **options: operator_process(
        "--controllers=collaset", *flags, name_lease=False, **options
    )


@pytest.fixture
def release(operator):
    return lambda home: operator(
        collaset.controllers(collaset.Settings()), election=Election(home, "east-kubestage")
    )


def says(process, phrase, times=1):
    eventually(lambda: process.log().count(phrase) >= times, 90, what=f"the log says {phrase!r}")


def test_it_stands_by_takes_over_and_gives_way_again(laptop, release, elsewhere, apply, client, namespace):
    installed, local = release(elsewhere), laptop()
    holder = installed.manager.elector.election.identity
    says(local, f"Standing by: {holder} runs collaset")
    assert f"under the lease {elsewhere}/east-kubestage" in local.log()
    apply(m.colla_set(5, m.DATA))
    eventually(lambda: len(client.list(PERSISTENT_VOLUME_CLAIMS, namespace)) == 5)
    consistently(lambda: len(client.list(PERSISTENT_VOLUME_CLAIMS, namespace)) == 5)
    assert "Leading" not in local.log()

    installed.stop()
    says(local, BEGUN)
    installed = release(elsewhere)
    says(local, "Giving way")
    says(local, f"Standing by: {installed.manager.elector.election.identity}")
    installed.stop()
    says(local, BEGUN, times=2)
    assert local.terminate() == 0


def test_in_the_releases_own_namespace_it_leaves_the_releases_lease_free(laptop, apply, client, namespace):
    values = ("--set=replicas=0", "--show-only=templates/deployment.yaml")
    apply(render(*values, namespace=namespace))
    says(laptop(), BEGUN)
    assert [lease.name for lease in client.list(LEASES, namespace)] == ["kubestage-local"]


def test_two_runs_of_different_controllers_work_side_by_side(laptop, operator_process):
    says(laptop(), BEGUN)
    says(operator_process("--controllers=ndb", name_lease=False), "The ndb controller begins")


def test_without_the_right_to_see_leases_it_asks_for_the_leases_name(laptop, sandbox, namespace, kubectl):
    kubeconfig = sandbox.kubeconfig_for(f"tenant-{namespace}", namespace=namespace, admin=False)
    kubectl(
        "create", "rolebinding", "tenant", "--clusterrole=cluster-admin", "--group=system:serviceaccounts"
    )
    refused = laptop(kubeconfig=kubeconfig)
    assert refused.wait() == 1
    assert "may not list leases" in refused.log() and "--leader-election-namespace" in refused.log()
    says(laptop(f"--leader-election-namespace={namespace}", kubeconfig=kubeconfig), BEGUN)


def test_told_to_hold_no_lease_it_names_the_leader_that_it_works_beside(laptop, release, elsewhere):
    release(elsewhere)
    says(laptop("--no-leader-elect"), f"runs collaset too, under the lease {elsewhere}/east-kubestage")
