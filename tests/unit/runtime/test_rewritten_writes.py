"""What the runtime does for every controller when admission rewrites a write."""

import pytest

from controller.kube.resources import CONFIG_MAPS
from controller.runtime import Continue, Rewritten
from controller.testing import FakeCluster, Scenario, full_quota, rewriting_admission
from tests.support.runtime.widgets import OURS, config_map, widget, widgets


def test_ensure_reports_a_selected_label_that_a_webhook_changes_and_restores_it_later():
    creation = Scenario(start=lambda: FakeCluster(widgets()), change=lambda cluster: cluster.apply(widget()))
    assert rewriting_admission(creation, rewrites=["change a selected label"]) == 1


def test_apply_reports_what_a_webhook_undoes_or_hides_and_ends_the_work_later():
    def apply_parts(ctx):
        size = ctx.object.to_dict()["spec"]["size"]
        for number in range(size):
            ctx.apply(CONFIG_MAPS, config_map(f"part-{number}", size=str(size)))
        return Continue()

    def start():
        cluster = FakeCluster(widgets(apply_parts), [widget(size=1)])
        cluster.settle()
        return cluster

    growth = Scenario(start=start, change=lambda cluster: cluster.apply(widget(size=2)))
    assert rewriting_admission(growth) == 3
    assert full_quota(growth) == 2


def test_ensure_does_not_fight_a_webhook_over_another_label():
    def keep_part(ctx):
        ctx.ensure(CONFIG_MAPS, config_map("part", OURS | {"team": "shop"}))
        return Continue()

    def set_team(request, new):
        if request.resource == CONFIG_MAPS:
            new["metadata"]["labels"]["team"] = "platform"

    cluster = FakeCluster(widgets(keep_part), [widget()])
    cluster.api.admission.append(set_team)
    cluster.settle()
    cluster.clear()
    assert cluster.sync("a").converged
    assert cluster.writes == []


@pytest.mark.parametrize("value", ["new", None])
def test_a_verified_patch_names_the_field_that_was_kept_and_not_its_value(value):
    def keep_first(request, new):
        new["data"]["first"] = "old"

    cluster = FakeCluster(widgets(), [widget(), config_map("part", first="old", second="old")])
    cluster.api.admission.append(keep_first)
    ctx = cluster.context("a")
    part = ctx.patch(ctx.get(CONFIG_MAPS, "part"), {"data": {"first": "old", "second": value}}, verify=True)
    with pytest.raises(Rewritten, match=r"^ConfigMap part was not stored .* overrides data\.first$"):
        ctx.patch(part, {"data": {"first": value}}, verify=True)


def test_only_a_merge_patch_can_be_verified():
    ctx = FakeCluster(widgets(), [widget()]).context("a")
    with pytest.raises(ValueError, match="only a merge patch"):
        ctx.patch(ctx.object, [{"op": "remove", "path": "/spec"}], verify=True)
