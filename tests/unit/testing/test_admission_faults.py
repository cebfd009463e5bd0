"""The checks of admission, quotas and late writes pass a sound controller, and catch a planted bug of each kind."""

from contextlib import suppress

import pytest

from controller.kube.resources import CONFIG_MAPS, PODS
from controller.runtime import Continue, RequeueAfter, Retry, Stop, Terminal
from controller.testing import (
    FakeCluster,
    Scenario,
    full_quota,
    garbage_collector,
    late_writes,
    refusing_admission,
    rewriting_admission,
)
from informers import ApiError
from tests.support.runtime.widgets import OURS, Widget, config_map, keep_parts, widget, widgets


def growing(*stages):
    """A widget that grows from size 1 to size 3."""

    def start():
        cluster = FakeCluster(widgets(*stages), [widget(size=1)], actors=[garbage_collector])
        cluster.settle()
        return cluster

    return Scenario(start=start, change=lambda cluster: cluster.apply(widget(size=3)))


def size(ctx):
    return ctx.object.view(Widget).spec.size


def on_refusal(result):
    def keep_parts_or_wait(ctx):
        try:
            return keep_parts(ctx)
        except ApiError as error:
            return result(str(error))

    return keep_parts_or_wait


def unnamed_part(ctx):
    return ctx.create(CONFIG_MAPS, {"metadata": {"generateName": "part-", "labels": OURS}})


def add_unnamed_parts(ctx):
    for _ in range(size(ctx) - len(ctx.owned(CONFIG_MAPS))):
        unnamed_part(ctx)
    return Continue()


def drop_extra_parts(ctx):
    for part in ctx.owned(CONFIG_MAPS)[size(ctx) :]:
        ctx.delete(part)
    return Continue()


def publish_size(*, verify):
    def publish(ctx):
        wanted = {"size": str(size(ctx))}
        stored = ctx.ensure(CONFIG_MAPS, config_map("size", **wanted), keep_existing=True)
        if stored.to_dict()["data"]["size"] != wanted["size"]:
            stored = ctx.patch(stored, {"data": wanted})
        if verify and stored.to_dict()["data"]["size"] != wanted["size"]:
            return Retry("Undone", f"ConfigMap {stored.name} has kept its old size")
        return Continue()

    return publish


def test_a_sound_controller_passes_every_check():
    # The creates are refused with three codes from the first and with one from the second, the status with three.
    assert refusing_admission(growing(keep_parts)) == 7
    assert full_quota(growing(keep_parts)) == 3
    assert late_writes(growing(keep_parts)) == 6
    assert late_writes(growing(add_unnamed_parts, drop_extra_parts), moments=1) == 2
    assert rewriting_admission(growing(publish_size(verify=True))) == 2


@pytest.mark.parametrize("check", [refusing_admission, full_quota])
@pytest.mark.parametrize(
    ("result", "finding"),
    [
        (lambda error: Continue(), "reported as done, but is not"),
        (lambda error: RequeueAfter(30, "Growing", "parts are missing"), "no condition names the cause"),
        (lambda error: Stop("Refused", error), "with no timer, after the refusal of create ConfigMap"),
        (lambda error: Terminal("Refused", error), "with no timer"),
        (lambda error: RequeueAfter(0.5, "Refused", error), "no backoff: create ConfigMap default/a-1"),
        (lambda error: RequeueAfter(3600, "Refused", error), "after the fault ended: one more sync still"),
    ],
)
def test_a_mishandled_refusal_is_caught(check, result, finding):
    with pytest.raises(AssertionError, match=finding):
        check(growing(on_refusal(result)))


def test_a_refusal_that_is_remembered_for_good_is_caught():
    def give_up(ctx):
        try:
            refusal = ctx.recall("refusal", str)
            return Retry("Refused", refusal) if refusal else keep_parts(ctx)
        except ApiError as error:
            ctx.remember("refusal", str(error))
            raise

    with pytest.raises(
        AssertionError, match=r"\[create ConfigMap is refused with 403.*after the fault ended"
    ):
        refusing_admission(growing(give_up))


def test_a_status_that_counts_the_tries_is_caught():
    def count_tries(ctx):
        ctx.status["tries"] = ctx.status.get("tries", 0) + 1
        return keep_parts(ctx)

    def count_failures(ctx):
        with suppress(ApiError):
            return keep_parts(ctx)
        return count_tries(ctx)

    with pytest.raises(AssertionError, match=r"\[the quota of configmaps.*writes go on without end"):
        full_quota(growing(count_failures))


def test_a_comparison_of_whole_objects_is_caught():
    def keep_data(ctx):
        wanted = config_map("size", size=str(size(ctx)))
        stored = ctx.ensure(CONFIG_MAPS, wanted, keep_existing=True)
        if stored.to_dict()["data"] != wanted["data"]:
            ctx.replace(stored, stored.to_dict() | {"data": wanted["data"]})
        return Continue()

    with pytest.raises(AssertionError, match=r"\[a webhook adds fields.*one more sync still changes"):
        rewriting_admission(growing(keep_data))


def test_trust_in_a_patch_is_caught():
    with pytest.raises(AssertionError, match=r"\[a webhook on configmaps: keep content.*reported as done"):
        rewriting_admission(growing(publish_size(verify=False)))


def test_trust_in_an_annotation_is_caught():
    def annotate(ctx):
        stored = ctx.ensure(CONFIG_MAPS, config_map("size"))
        if stored.annotations.get("size") != str(size(ctx)):
            ctx.patch(stored, {"metadata": {"annotations": {"size": str(size(ctx))}}})
        return Continue()

    with pytest.raises(AssertionError, match=r"keep labels and annotations.*reported as done"):
        rewriting_admission(growing(annotate))


def test_children_that_a_changed_label_hides_are_caught():
    def add_until_seen(ctx):
        if len(ctx.list(CONFIG_MAPS, OURS)) >= size(ctx):
            return Continue()
        unnamed_part(ctx)
        return RequeueAfter(1, "Growing", "parts are missing")

    with pytest.raises(AssertionError, match=r"change a selected label app.*objects are made without end"):
        rewriting_admission(growing(add_until_seen))


def test_a_child_that_a_late_create_doubles_is_caught():
    with pytest.raises(AssertionError, match=r"\[2 s late: create ConfigMap.*the objects differ"):
        late_writes(growing(add_unnamed_parts))


@pytest.mark.parametrize("check", [refusing_admission, full_quota])
def test_a_check_that_would_disturb_nothing_is_refused(check):
    with pytest.raises(AssertionError, match="no write that this fault could disturb"):
        check(growing(keep_parts), resources=[PODS])


def test_an_unknown_rewrite_is_refused():
    with pytest.raises(ValueError, match=r"rewrites must be among .*, not \['add'\]"):
        rewriting_admission(growing(keep_parts), rewrites=["add"])
