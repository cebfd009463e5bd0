"""Each check passes a sound controller and catches a planted bug of its class."""

import pytest

from controller.kube.resources import CONFIG_MAPS, PODS
from controller.runtime import Continue, Stop, owns
from controller.testing import (
    FakeCluster,
    Scenario,
    crash_sweep,
    garbage_collector,
    recreated_owner,
    stale_reads,
    unobserved_states,
)
from tests.support.runtime.widgets import (
    OURS,
    WIDGETS,
    FakeRegistry,
    Registry,
    config_map,
    keep_parts,
    widget,
    widgets,
)


def scenario(controller, change=lambda cluster: cluster.apply(widget(size=3)), first=None):
    def start():
        ports = {Registry: FakeRegistry()}
        cluster = FakeCluster(controller, [first] if first else [], ports=ports, actors=[garbage_collector])
        cluster.settle()
        return cluster

    return Scenario(start=start, change=change, outside=lambda cluster: cluster.ports[Registry].names)


def register(ctx):
    if ctx.name not in ctx.port(Registry).entries():
        ctx.port(Registry).add(ctx.name)
    return Continue()


def unregister(ctx):
    ctx.port(Registry).remove(ctx.name)
    return Continue()


SOUND = widgets(keep_parts, register, finalizer="example.com/registry", cleanup=[unregister])


def test_a_sound_controller_passes_every_check():
    # The finalizer, three parts, the registry and the status: six acts, each disturbed in three ways.
    assert crash_sweep(scenario(SOUND)) == 18
    assert stale_reads(scenario(SOUND)) == 6
    assert recreated_owner(scenario(SOUND)) == 2
    shrink = scenario(SOUND, lambda cluster: cluster.apply(widget(size=1)), first=widget(size=3))
    assert unobserved_states(shrink, undo=lambda cluster: cluster.apply(widget(size=3))) == 2
    assert crash_sweep(scenario(SOUND, lambda cluster: cluster.delete(WIDGETS, "a"), first=widget())) > 0


def test_the_sweep_catches_an_act_that_is_noted_only_afterwards():
    def register_once(ctx):
        if not ctx.status.get("registered"):
            ctx.port(Registry).add(ctx.name)
            ctx.status["registered"] = True
        return Continue()

    with pytest.raises(AssertionError, match=r"\[die after: Registry.add.*outside differs: \['a', 'a'\]"):
        crash_sweep(scenario(widgets(register_once)))


def test_the_sweep_catches_a_second_write_that_hangs_on_the_first():
    def create_both(ctx):
        if not ctx.get(CONFIG_MAPS, "first"):
            ctx.create(CONFIG_MAPS, config_map("first"))
            ctx.create(CONFIG_MAPS, config_map("second"))
        return Continue()

    with pytest.raises(AssertionError, match=r'(?s)\[die after: create ConfigMap default/first.*"second"'):
        crash_sweep(scenario(widgets(create_both)))


def test_the_sweep_catches_a_sync_that_always_writes():
    def always_register(ctx):
        ctx.port(Registry).remove("nobody")
        return Continue()

    with pytest.raises(AssertionError, match="one more sync still changes something"):
        crash_sweep(scenario(widgets(always_register)))


def test_the_sweep_refuses_a_scenario_in_which_nothing_happens():
    with pytest.raises(AssertionError, match="nothing to interrupt"):
        crash_sweep(scenario(SOUND, lambda cluster: None))


def test_stale_reads_catch_a_decision_that_trusts_two_caches_to_agree():
    def drop_unless_used(ctx):
        if ctx.object.to_dict()["spec"].get("used") and not ctx.list(PODS):
            ctx.port(Registry).remove("data")  # "it was in use, and now no pod is left"
        return Continue()

    def use(cluster):
        cluster.ports[Registry].add("data")
        cluster.apply(widget())
        cluster.settle(0)
        cluster.apply({"kind": "Pod", "metadata": {"name": "user"}, "spec": {}})
        cluster.apply(widget(used=True))

    with pytest.raises(AssertionError, match=r"\[pods held back.*outside differs"):
        stale_reads(scenario(widgets(drop_unless_used, watches=[owns(PODS)]), use))


def test_a_recreated_owner_catches_children_matched_by_name():
    def trust_names(ctx):
        if "part" not in ctx.status:
            ctx.status["part"] = (
                ctx.get(CONFIG_MAPS, "part") or ctx.create(CONFIG_MAPS, config_map("part"))
            ).name
        return Continue()

    with pytest.raises(AssertionError, match=r"(?s)\[the owner made again.*ConfigMap"):
        recreated_owner(scenario(widgets(trust_names)))


def test_unobserved_states_catch_a_clean_up_that_needs_to_see_the_deletion():
    def delete_slowly(cluster):
        cluster.patch(WIDGETS, "a", {"metadata": {"finalizers": ["example.com/other"]}})
        cluster.delete(WIDGETS, "a")
        cluster.step()
        cluster.patch(WIDGETS, "a", {"metadata": {"finalizers": []}})

    without_finalizer = widgets(register, cleanup=[unregister])
    with pytest.raises(AssertionError, match=r"\[the change made inside a gap.*outside differs"):
        unobserved_states(scenario(without_finalizer, delete_slowly, first=widget()))


def test_unobserved_states_catch_a_restart_for_a_change_that_was_undone():
    def part_for_each_generation(ctx):
        generation = str(ctx.object.generation)
        part = ctx.ensure(CONFIG_MAPS, config_map("part", {**OURS}, made_for=generation))
        if part.to_dict()["data"]["made_for"] == generation:
            return Continue()
        ctx.delete(part)
        return Stop("Restarting")

    with pytest.raises(AssertionError, match=r"\[the change and its undoing"):
        unobserved_states(
            scenario(widgets(part_for_each_generation), first=widget()),
            undo=lambda cluster: cluster.apply(widget()),
        )


def test_stale_reads_refuses_a_scenario_in_which_it_could_hold_nothing_back():
    with pytest.raises(AssertionError, match="writes nothing"):
        stale_reads(scenario(SOUND, change=lambda cluster: None, first=widget()))


@pytest.mark.parametrize(("moments", "runs"), [(1, 3), (2, 6), (100, 18)])
def test_a_crash_sweep_can_be_limited_to_some_writes(moments, runs):
    assert crash_sweep(scenario(SOUND), moments=moments) == runs


@pytest.mark.parametrize("check", [crash_sweep, stale_reads])
def test_a_sweep_of_no_moments_is_refused(check):
    with pytest.raises(ValueError, match="moments must be at least 1"):
        check(scenario(SOUND), moments=0)
