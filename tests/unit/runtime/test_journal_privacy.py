"""What a journal hides for a controller that says nothing about it, and what such a controller can say."""

import base64
import contextlib
import dataclasses
import hashlib
import json

import pytest

from controller.kube.resources import CONFIG_MAPS, PODS
from controller.runtime import Continue, Journal, Privacy, Terminal, owns, references, replayable_digest
from controller.testing import FakeCluster, Incident
from informers import Invalid
from tests.support import canaries
from tests.support.canaries import canary, leaks
from tests.support.runtime.widgets import OURS, WIDGETS, config_map, keep_parts, widget, widgets

WATCHES = [owns(PODS, OURS), owns(CONFIG_MAPS, OURS), references(CONFIG_MAPS, lambda obj: ["given"])]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal"


def record(path, controller, *objects, edits=()):
    with contextlib.closing(Journal(path, [controller])) as journal:
        cluster = FakeCluster(controller, objects, recorder=journal)
        cluster.settle()
        for edit in edits:
            cluster.apply(edit)
            cluster.settle()
    return cluster


def assert_hidden_and_exact(path, controller):
    assert leaks(path.read_text()) == []
    assert Incident(path, controller).differences() == {}


def spec_of(ctx):
    return ctx.object.to_dict()["spec"]


def copy_into_a_pod(ctx):
    container = {"name": "app", "image": "app", **spec_of(ctx)["container"]}
    script = ctx.referenced(CONFIG_MAPS, "given").to_dict()["data"]["script"]
    container["env"].append({"name": "SCRIPT", "value": f"set -e; {script}"})
    pod = {"metadata": {"name": ctx.name, "labels": OURS}, "spec": {"containers": [container]}}
    ctx.check(PODS, pod | {"metadata": {"name": "trial"}})
    ctx.ensure(PODS, pod)
    ctx.remember("container", container)
    ctx.status["applied"] = json.dumps(spec_of(ctx), separators=(",", ":"), ensure_ascii=False)
    ctx.event("Started", f"running with {container['args'][1]}")
    return Continue()


def test_a_controller_that_copies_its_users_secrets_leaks_none(path):
    controller = widgets(copy_into_a_pod, watches=WATCHES)
    resource = widget(container=canaries.container_fields())
    resource["metadata"]["annotations"] = canaries.annotations() | canaries.last_applied(resource)
    given = config_map("given", {}, script=canary("script"))
    given["binaryData"] = {"key": base64.b64encode(canary("binary").encode()).decode()}
    cluster = record(path, controller, resource, given)
    assert canary("script") in json.dumps(cluster.manifest(PODS, "a"))
    assert_hidden_and_exact(path, controller)


@pytest.mark.parametrize(
    "spec",
    [
        {"env": {"KEY": canary("map")}},
        {"env": [f"KEY={canary('text')}", {"name": f"KEY={canary('name')}"}]},
        {"env": [{"name": "KEY", "vaule": canary("misspelt")}, {"name": "PIN", "value": canaries.PIN}]},
        {"command": canary("text"), "args": {"password": [canary("nested")]}},
        {
            "objects": [
                {"kind": "Secret", "stringData": {"a": canary("a")}, "data": {"b": canary("not base64")}}
            ]
        },
        {"note": json.dumps({"inner": json.dumps({"args": [canary("twice")]})})},
        {"note": '{"args": ["' + canary("cut short")},
    ],
)
def test_odd_shapes_are_hidden_too(path, spec):
    record(path, widgets(), widget(**spec))
    assert_hidden_and_exact(path, widgets())


def test_labels_and_the_controllers_own_annotations_stay_readable(path):
    resource = widget()
    resource["metadata"] |= {
        "labels": {"command": "start"},
        "annotations": {"example.com/mode": "fast", "notexample.com/mode": canary("mode")},
    }
    record(path, widgets(), resource)
    obj = Incident(path, widgets()).syncs[1].object
    assert (obj.labels["command"], obj.annotations["example.com/mode"]) == ("start", "fast")
    assert leaks(path.read_text()) == []


def keeping(greeting, *, json_patch=False):
    def keep_text(ctx):
        wanted = {"fixed": greeting, "size": f"size {spec_of(ctx)['size']}"}
        stored = ctx.ensure(CONFIG_MAPS, config_map("a", **wanted))
        changed = {key: text for key, text in wanted.items() if stored.to_dict()["data"][key] != text}
        operations = [{"op": "add", "path": f"/data/{key}", "value": text} for key, text in changed.items()]
        if changed:
            ctx.patch(stored, operations if json_patch else {"data": changed})
        return Continue()

    return widgets(keep_text)


@pytest.mark.parametrize("json_patch", [False, True])
def test_a_controller_that_compares_its_own_texts_replays_also_after_a_restart(path, json_patch):
    controller = keeping(canary("fixed"), json_patch=json_patch)
    cluster = record(path, controller, widget(size=1), edits=[widget(size=2)])
    record(path, controller, *(obj.to_dict() for obj in cluster.api.objects()), edits=[widget(size=3)])
    assert_hidden_and_exact(path, controller)


def test_a_text_of_its_own_in_place_of_the_users_is_flagged(path):
    def ignore_the_command(ctx):
        ctx.ensure(CONFIG_MAPS, config_map("a", run="sleep"))
        return Continue()

    def pass_the_command_on(ctx):
        ctx.ensure(CONFIG_MAPS, config_map("a", run=spec_of(ctx)["command"]))
        return Continue()

    record(path, widgets(pass_the_command_on), widget(command=canary("command")))
    assert ".data.run was 'hidden-" in Incident(path, widgets(ignore_the_command)).differences()[1][0]


def test_a_change_of_its_own_text_is_flagged_once_it_keeps_that_readable(path):
    privacy = Privacy(stand_in=lambda text, hider: text.value if text.subject.labels == OURS else None)
    before, after = (dataclasses.replace(keeping(text), privacy=privacy) for text in ("hello", "bye"))
    record(path, before, widget(size=1), edits=[widget(size=2)])
    assert Incident(path, before).differences() == {}
    assert ".data.fixed was 'hello', now 'bye'" in Incident(path, after).differences()[1][0]


def test_a_declared_field_is_hidden_and_a_digest_of_it_replays(path):
    @replayable_digest
    def checksum(value):
        return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:10]

    def name_by_checksum(ctx):
        ctx.ensure(CONFIG_MAPS, config_map(f"a-{checksum(spec_of(ctx))}"))
        return Continue()

    controller = widgets(name_by_checksum, privacy=Privacy(fields=("secret",)))
    record(path, controller, widget(secret=canary("one")), edits=[widget(secret=canary("two"))])
    assert_hidden_and_exact(path, controller)


def test_a_shortened_digest_of_a_digest_replays_and_is_recorded_no_longer(path):
    @replayable_digest
    def checksum(value):
        return hashlib.sha256(json.dumps(value).encode()).hexdigest()

    def show_a_token(ctx):
        ctx.status["token"] = checksum([checksum(spec_of(ctx))[:8], ctx.name])[:8]
        return Continue()

    spec = {"args": [canary("argument")]}
    record(path, widgets(show_a_token), widget(**spec))
    assert_hidden_and_exact(path, widgets(show_a_token))
    assert checksum(spec)[:8] in path.read_text() and checksum(spec)[:16] not in path.read_text()


def test_the_diff_in_a_refused_update_of_a_pod_is_hidden(path):
    diff = f'\n  core.PodSpec{{\n- \tValue: "{canary("old")}",\n+ \tValue: "{canary("new")}",\n  }}'
    refusal = Invalid(
        f'Pod "a" is invalid: spec: Forbidden: pod updates may not change fields other than x{diff}'
    )
    with contextlib.closing(Journal(path, [widgets()])) as journal:
        cluster = FakeCluster(widgets(), [widget()], recorder=journal)
        cluster.fail("create", CONFIG_MAPS, refusal, times=2)
        cluster.settle()
    assert "may not change fields" in path.read_text()
    assert_hidden_and_exact(path, widgets())


def test_an_error_that_only_begins_like_json_replays(path):
    def pass_it_on(ctx):
        try:
            ctx.ensure(CONFIG_MAPS, config_map("a"))
        except Invalid as error:
            ctx.status["error"] = str(error)
        return Continue()

    with contextlib.closing(Journal(path, [widgets()])) as journal:
        cluster = FakeCluster(widgets(pass_it_on), [widget()], recorder=journal)
        cluster.fail("create", CONFIG_MAPS, Invalid('{"errors": ["cut sh'))
        cluster.settle()
    assert "cut sh" in path.read_text()
    assert_hidden_and_exact(path, widgets(pass_it_on))


def test_a_word_that_a_message_shares_with_a_variable_is_no_quote(path):
    controller = widgets(lambda ctx: Terminal("No", f"{spec_of(ctx)['image']} is not available"))
    variables = [{"name": "A", "value": "available"}, {"name": "B", "value": "app:v1.2"}]
    record(path, controller, widget(image="app:v1.2", env=variables))
    assert_hidden_and_exact(path, controller)


def test_a_step_of_a_refused_fields_path_is_no_quote(path):
    def mention_the_field(ctx):
        ctx.event("Changed", "spec.containers[app].image")
        return keep_parts(ctx)

    controller = widgets(mention_the_field)
    with contextlib.closing(Journal(path, [controller])) as journal:
        cluster = FakeCluster(controller, [widget(args=["containers"])], recorder=journal)
        cluster.fail("create", CONFIG_MAPS, Invalid("is invalid:\nspec.containers[0].name: Required value"))
        cluster.settle()
    assert_hidden_and_exact(path, controller)


def test_a_rule_that_fails_costs_records_and_no_sync(path):
    controller = widgets(privacy=Privacy(stand_in=lambda text, hider: str(int(text.value))))
    cluster = record(path, controller, widget(args=[canary("no number")]), edits=[widget(size=2, args=["1"])])
    assert cluster.manifest(WIDGETS, "a")["status"]["conditions"][0]["status"] == "True"
    assert_hidden_and_exact(path, controller)
