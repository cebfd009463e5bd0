import pytest

from examples.howto import accounts, budgets
from kubestage import Invalid, resources
from kubestage.testing import FakeCluster, enforce_rights


class FakeDirectory(accounts.Directory):
    def __init__(self):
        self.passwords = {}

    def accepts(self, user, password):
        return self.passwords.get(user) == password.reveal()

    def put(self, user, password, tier):
        self.passwords[user] = password.reveal()

    def remove(self, user):
        self.passwords.pop(user, None)


def account(**spec):
    return {"kind": "Account", "metadata": {"name": "app"}, "spec": {"passwordSecret": "login", **spec}}


def login(password):
    return {"kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": password}}


def test_an_account_follows_its_secret_and_goes_with_its_resource():
    directory = FakeDirectory()
    cluster = FakeCluster(accounts.CONTROLLER, [account()], ports={accounts.Directory: directory})
    enforce_rights(cluster)
    assert cluster.sync("app").reason == "NoPassword"
    for password in ("first", "second"):
        cluster.apply(login(password))
        cluster.settle()
        assert directory.passwords == {"default/app": password}
    cluster.delete(accounts.ACCOUNTS, "app")
    cluster.settle()
    assert (directory.passwords, cluster.list(accounts.ACCOUNTS)) == ({}, [])


@pytest.mark.parametrize(
    ("field", "value"), [("tier", "gold"), ("passwordSecret", ""), ("passwordSecret", 5)]
)
def test_a_spec_that_does_not_fit_the_schema_is_refused(field, value):
    with pytest.raises(Invalid, match=f"spec.{field}"):
        FakeCluster(accounts.CONTROLLER, crds=[accounts.CRD]).apply(account(**{field: value}))


def test_a_deployment_has_a_budget_while_it_asks_for_one_and_is_never_written_to():
    selector = {"matchLabels": {"app": "web"}}
    metadata = {"name": "web", "annotations": {"example.com/budget": "true"}}
    web = {"kind": "Deployment", "metadata": metadata, "spec": {"selector": selector, "template": {}}}
    cluster = FakeCluster(budgets.CONTROLLER, [web])
    enforce_rights(cluster)
    cluster.settle()
    budget = cluster.manifest(resources.POD_DISRUPTION_BUDGETS, "web")
    assert budget["spec"] == {"maxUnavailable": 1, "selector": selector}
    cluster.patch(resources.DEPLOYMENTS, "web", {"metadata": {"annotations": None}})
    cluster.settle()
    assert cluster.list(resources.POD_DISRUPTION_BUDGETS) == []
    assert {write.resource for write in cluster.writes} == {resources.POD_DISRUPTION_BUDGETS}
