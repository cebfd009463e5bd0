import pytest

from controller.kube.resources import CONFIG_MAPS
from controller.runtime import Continue, Rule, Watch
from controller.testing import FakeCluster, enforce_rights
from tests.support.runtime.widgets import config_map, widget, widgets


def create(ctx):
    ctx.create(CONFIG_MAPS, config_map("new"))
    return Continue()


def edit(ctx):
    ctx.patch(ctx.get(CONFIG_MAPS, "part"), {"data": {"a": "b"}})
    return Continue()


def adopt(ctx):
    ctx.patch(ctx.get(CONFIG_MAPS, "part"), {"metadata": {"ownerReferences": [ctx.owner_reference]}})
    return Continue()


def sync(stage, *verbs):
    controller = widgets(stage, watches=[Watch(CONFIG_MAPS)], rules=[Rule(CONFIG_MAPS, verbs)])
    cluster = FakeCluster(controller, [widget(), config_map("part")])
    enforce_rights(cluster)
    return cluster.sync("a")


@pytest.mark.parametrize(
    ("stage", "verbs"), [(create, ["create"]), (edit, ["patch"]), (adopt, ["create", "patch", "delete"])]
)
def test_what_the_rules_grant_passes(stage, verbs):
    assert sync(stage, *verbs).converged


@pytest.mark.parametrize(
    ("stage", "verbs", "lacking"),
    [
        (create, ["patch"], "create on configmaps"),
        (adopt, ["create", "patch"], "delete on configmaps"),
        (adopt, ["patch", "delete"], "update on widgets/finalizers"),
    ],
)
def test_a_missing_right_fails_the_test_and_is_named(stage, verbs, lacking):
    with pytest.raises(AssertionError, match=f"must grant {lacking}$"):
        sync(stage, *verbs)
