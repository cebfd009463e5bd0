"""`kubestage rollout` beside the real kubectl: the same flags, and the same output for the same set."""

import json
import os
import re
import subprocess

import pytest
import yaml

from controller.collaset import Settings, controllers
from controller.collaset.api.names import COLLA_SETS
from kubestage.cli.rollout.command import rollout as rollout_group
from kubestage.cli.rollout.output import FORMATS
from tests.support.collaset import manifests as m
from tests.support.runtime.wire_server import WireServer, answer, stall

WEB = "collaset.apps.kusionstack.io/web"
# They steer the kubectl program itself, and not what it asks of the cluster.
ONLY_KUBECTLS = {
    "--kuberc",
    "--log-flush-frequency",
    "--match-server-version",
    "--profile",
    "--profile-output",
    "--vmodule",
    "--warnings-as-errors",
}


@pytest.fixture
def rollout(command, sandbox, tmp_path):
    """Runs the command in `tmp_path` with the sandbox's kubectl, and returns its output, or its error."""

    def run(*words, code=0, input=""):
        call = command("rollout", *map(str, words))
        call["env"]["PATH"] = f"{sandbox.kubectl_path.parent}{os.pathsep}{os.defpath}"
        done = subprocess.run(**call, cwd=tmp_path, input=input, capture_output=True, text=True, timeout=300)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr if code else done.stdout

    return run


@pytest.fixture
def stored(client, namespace, apply):
    """Makes the sets `api` and `web`, which no operator touches, and returns a function that reads them."""
    apply([m.colla_set(0, m.env("fast"), name="api"), m.colla_set(0)])
    return lambda: {obj.name: obj.to_dict() for obj in client.list(COLLA_SETS, namespace)}


def flags_in(text):
    return {flag for pair in re.findall(r"(?m)^    (?:(-\w), )?(--[\w-]+)=", text) for flag in pair if flag}


@pytest.mark.parametrize("name", ["status", "history", "undo", "restart", "pause", "resume"])
def test_every_flag_and_format_in_kubectls_help_is_ours_too(kubectl, name):
    text = kubectl("rollout", name, "--help")
    theirs = flags_in(text) | flags_in(kubectl("options"))
    assert {"-k", "--selector", "--as"} <= theirs
    ours = {flag for option in rollout_group.commands[name].params for flag in option.opts}
    assert theirs - ours <= ONLY_KUBECTLS
    if "--output" in theirs:
        assert set(re.search(r"One of: \((.*?)\)", text)[1].split(", ")) <= set(FORMATS)


@pytest.mark.parametrize(
    "flags",
    [
        ["-o=jsonpath={.metadata.name} {.spec.paused} {.nothing}"],
        ["-ojsonpath-as-json={.spec.template}"],
        ["-o", "jsonpath", "--template", "{.metadata.managedFields[*].manager}"],
        ["--template={{.metadata.generation}} é"],
        ["--output=go-template-file=template.txt"],
        ["-o", "jsonpath-file", "--template=template.txt"],
    ],
    ids=" ".join,
)
def test_a_template_prints_what_kubectl_prints_for_the_changed_set(
    rollout, kubectl, stored, tmp_path, monkeypatch, flags
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "template.txt").write_text("{{.spec.paused}}\n" if "go-" in flags[0] else "{.spec.paused}\n")
    assert rollout("pause", "collaset/web", *flags) == kubectl("get", WEB, "--show-managed-fields", *flags)
    assert stored()["web"]["spec"]["paused"] is True


def test_kyaml_is_printed_where_kubectl_has_it_and_refused_where_not(rollout, kubectl, stored, monkeypatch):
    monkeypatch.setenv("KUBECTL_KYAML", "true")
    if "kyaml" in kubectl("rollout", "pause", "--help"):
        assert rollout("pause", WEB, "-o", "kyaml") == kubectl("get", WEB, "-o", "kyaml")
    else:
        assert "kyaml" in rollout("pause", WEB, "-o", "kyaml", code=1)
        assert "paused" not in stored()["web"]["spec"]


def test_managed_fields_name_the_field_manager_and_are_shown_on_request(rollout, kubectl, stored):
    shown = json.loads(rollout("pause", WEB, "--field-manager=ci", "-o", "json", "--show-managed-fields"))
    assert shown == json.loads(kubectl("get", WEB, "-o", "json", "--show-managed-fields"))
    assert "ci" in [entry["manager"] for entry in shown["metadata"]["managedFields"]]
    assert yaml.safe_load(rollout("resume", WEB, "-o", "yaml")) == json.loads(
        kubectl("get", WEB, "-o", "json")
    )


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["-o", "jsonpath={.spec"], "unclosed action"),
        (["--template={{index .spec.nothing 3}}"], "index of untyped nil"),
        # Only the second set lacks the field.
        (["-o", "jsonpath={..containers[0].env}", "--allow-missing-template-keys=false"], "env is not found"),
    ],
)
def test_a_template_that_fails_on_any_set_changes_none(rollout, stored, flags, phrase):
    before = stored()
    (line,) = rollout("restart", "collasets", *flags, code=1).splitlines()
    assert (phrase in line, len(line) < 300, stored()) == (True, True, before), line


def test_templates_see_the_history_that_json_shows(rollout, operator, apply):
    operator(controllers(Settings()))
    for tag in ("v1", "v2"):
        apply(m.colla_set(0, m.image(tag)))
        rollout("status", WEB, "--timeout=2m")
    listed = json.loads(rollout("history", WEB, "-o", "json"))["revisions"]
    assert json.loads(rollout("history", WEB, "-o", "jsonpath={.revisions}")) == listed
    assert rollout("history", WEB, "--revision=1", "-o", "jsonpath={.template..image}") == "app:v1"


def test_a_kustomization_or_a_url_chooses_the_sets(rollout, stored, tmp_path):
    (tmp_path / "set.yaml").write_text(yaml.safe_dump(m.colla_set(name="eb")))
    assert "unable to find one of 'kustomization.yaml'" in rollout("pause", "-k", ".", code=1)
    # The old field makes kubectl print a warning.
    (tmp_path / "kustomization.yaml").write_text(
        "{resources: [set.yaml], namePrefix: w, commonLabels: {a: b}}"
    )
    assert rollout("pause", "-k", ".") == f"{WEB} paused\n"
    with WireServer() as server:
        server.default = answer(body=yaml.safe_dump_all([m.colla_set(), m.colla_set(name="api")]).encode())
        assert rollout("pause", "-f", server.url, code=1) == f"Error: {WEB} is already paused\n"
    assert [each["spec"]["paused"] for each in stored().values()] == [True, True]


def test_impersonation_limits_the_rights(rollout, stored):
    assert 'User "ada" cannot get' in rollout("--as", "ada", "pause", WEB, code=1)
    assert rollout("pause", WEB, "--as=ada", "--as-group=system:masters") == f"{WEB} paused\n"


def test_no_match_and_a_missing_name_exit_as_with_kubectl(rollout, kubectl, stored):
    assert rollout("restart", "collaset", "-l", "a=b") == kubectl("rollout", "restart", "deploy", "-l", "a=b")
    assert "'gone'" in rollout("pause", "collaset/gone", "collaset/web", code=1)
    assert stored()["web"]["spec"]["paused"] is True


def test_the_request_timeout_ends_the_wait_for_a_silent_server(rollout):
    with WireServer() as server:
        server.default = stall
        said = rollout("status", WEB, "-s", server.url, "--request-timeout=200ms", code=1)
    assert "timed out" in said or "in time" in said, said
