"""`kubestage rollout`, on a fake cluster that runs while the command waits."""

import contextlib
import json
from types import SimpleNamespace

import pytest
import yaml
from click.testing import CliRunner
from loguru import logger

from informers import Forbidden
from kubestage.main import kubestage
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running

GUARDED = m.merged(m.canary((1, "manual"), (2, "manual")), m.deadline(30), m.ROLLBACK)
WEB = "collaset.apps.kusionstack.io/web"


@pytest.fixture
def rollout(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))  # all of this works without kubectl
    monkeypatch.setattr("kubestage.cli.rollout.command.configure_logs", lambda level: None)

    def run(cluster, words, *, code=0, input=None, settle=True):
        connected = SimpleNamespace(client=cluster.client, config=SimpleNamespace(namespace="default"))
        monkeypatch.setattr(
            "kubestage.cli.connection.Connection.open", lambda _, overrides: contextlib.nullcontext(connected)
        )
        clock = SimpleNamespace(sleep=cluster.run_for, monotonic=cluster.clock.monotonic)
        monkeypatch.setattr("kubestage.cli.rollout.waiting.time", clock)
        result = CliRunner().invoke(kubestage, ["rollout", *words.split()], input, standalone_mode=False)
        error = result.exception
        assert (error.exit_code if error else result.return_value) == code, (result.output, error)
        if settle:
            cluster.settle()
        return result.output + (error.format_message() if error else "")

    # The fake operator runs inside the command, whose output would get its log if an earlier test has set one up.
    logger.disable("controller.runtime")
    yield run
    logger.enable("controller.runtime")


def test_status_shows_progress_until_the_end(rollout):
    cluster = running(m.colla_set(2, m.canary((1, "20s"))))
    cluster.edit(m.image("v2"))
    first, *lines, last = rollout(cluster, "status -w cls web", settle=False).splitlines()
    assert "Waiting for the operator" in first
    assert any("1 of 2 pods are updated" in line and "at step 1 of 1" in line for line in lines)
    assert (last, cluster.tags()) == (f"{WEB} successfully rolled out", ["v2"] * 2)


def test_status_fails_with_the_rollout_and_waits_again_after_a_retry(rollout):
    cluster = running(m.colla_set(2, GUARDED))
    cluster.edit(m.image("crashing"))
    assert "failed at step 1 of 2" in rollout(cluster, "status collaset/web", code=1)
    rollout(cluster, "retry collaset/web", settle=False)
    assert "timed out" in rollout(cluster, "status collaset/web --timeout=20s", code=1)


def test_status_waits_for_a_pause_but_not_for_a_partition(rollout):
    cluster = running(m.colla_set(2, m.partition(1)))
    cluster.change(m.image("v2"), m.PAUSED)
    assert "spec.paused" in rollout(cluster, "status collaset/web --watch=false")
    assert "timed out" in rollout(cluster, "status collaset/web --timeout 1m", code=1)
    rollout(cluster, "resume collaset/web")
    assert "1 of 2 pods" in rollout(cluster, "status collaset/web --revision=2")
    assert "rolls out" in rollout(cluster, "status collaset/web --revision=1", code=1)


def test_undo_goes_back_and_forth_without_a_new_revision(rollout):
    cluster = running(m.colla_set(1, m.DATA, m.env("fast")))
    first = cluster.status()["updatedRevision"]
    cluster.change(m.image("v2"), m.claims(m.claim(size="2Gi")), m.template_metadata(labels={"tier": "a"}))
    for mode in ("client", "server"):
        assert "dry run)" in rollout(cluster, f"undo collaset/web --dry-run={mode}")
    assert cluster.tags() == ["v2"]
    assert rollout(cluster, "undo collaset/web") == f"{WEB} rolled back\n"
    assert (cluster.tags(), cluster.status()["updatedRevision"]) == (["v1"], first)
    assert "skipped" in rollout(cluster, "undo collaset/web --to-revision=3")
    rollout(cluster, "undo collaset/web --to-revision=2")
    listed = json.loads(rollout(cluster, "history collaset/web -o json"))["revisions"]
    assert (cluster.tags(), [each["revision"] for each in listed]) == (["v2"], [3, 4])


def test_undo_after_rollbacks_restarts_nothing_and_never_picks_a_failed_revision(rollout):
    cluster = running(m.colla_set(2, m.deadline(30), m.ROLLBACK))
    cluster.change(m.image("unready"))
    cluster.change(m.image("crashing"))
    rows = [line.split() for line in rollout(cluster, "history collaset/web").splitlines()[2:]]
    assert [row[2:] for row in rows] == [
        ["current", "app:v1"],
        ["failed", "app:unready"],
        ["failed", "app:crashing"],
    ]
    assert "undo" in rollout(cluster, "restart collaset/web", code=1)
    restarts = [pod.restarts for pod in cluster.pods()]
    rollout(cluster, "undo collaset/web")
    assert ([pod.restarts for pod in cluster.pods()], cluster.verdict("Ready")[0]) == (restarts, "True")
    assert "no earlier revision" in rollout(cluster, "undo collaset/web", code=1)


def test_undo_repairs_an_invalid_template(rollout):
    cluster = running(m.colla_set(1))
    cluster.change(m.template_metadata(labels={"app": "other"}))
    rollout(cluster, "undo collaset/web")
    assert cluster.verdict("Ready")[0] == "True"


def test_restart_drains_and_recreates_every_pod_on_its_claims(rollout):
    cluster = running(m.colla_set(3, m.DATA))
    uids, claims, available = cluster.uids(), cluster.claim_names(), cluster.watch_availability()
    rollout(cluster, "restart -f -", input=yaml.safe_dump(m.colla_set()))
    assert not set(uids) & set(cluster.uids())
    assert (cluster.claim_names(), min(available)) == (claims, 2)


def test_an_abort_outlasts_the_operator_under_a_crd_that_drops_its_status(rollout):
    def prune(request, obj):
        for field in ("rollout", "failedRevisions"):
            (obj.get("status") or {}).pop(field, None)

    cluster = running(m.colla_set(2))
    cluster.api.admission.append(prune)
    cluster.change(m.image("unready"))
    rollout(cluster, "abort collaset/web")
    cluster.restart()
    cluster.settle()
    assert cluster.tags() == ["v1"] * 2
    assert "it was aborted" in rollout(cluster, "status collaset/web --watch=false", code=1)
    cluster.change(m.image("v2"))
    assert cluster.tags() == ["v2"] * 2
    assert "successfully" in rollout(cluster, "status collaset/web --watch=false")


def test_promote_and_abort_steer_a_canary(rollout):
    cluster = running(m.colla_set(3, GUARDED))
    cluster.change(m.image("v2"))
    assert "past step 1" in rollout(cluster, "promote collaset/web")
    assert cluster.tags().count("v2") == 2
    rollout(cluster, "abort collaset/web")
    assert cluster.tags() == ["v1"] * 3
    assert "retry" in rollout(cluster, "promote collaset/web", code=1)
    rollout(cluster, "retry collaset/web")
    rollout(cluster, "promote --full collaset/web")
    assert cluster.tags() == ["v2"] * 3


def test_one_set_that_fails_does_not_stop_the_others(rollout):
    cluster = running(m.colla_set(0, m.PAUSED, name="api"), m.colla_set(0))
    assert "already paused" in rollout(cluster, "pause collasets", code=1)
    assert cluster.spec()["paused"] is True


def test_a_set_that_the_server_refuses_does_not_stop_the_others(rollout):
    def refuse(request, obj):
        if request.name == "api" and request.resource.kind == "CollaSet":
            raise Forbidden("not this one", code=403)

    cluster = running(m.colla_set(0, name="api"), m.colla_set(0))
    cluster.api.admission.append(refuse)
    assert "not this one" in rollout(cluster, "pause collasets", code=1, settle=False)
    assert cluster.spec()["paused"] is True


def test_labels_that_match_nothing_are_reported_and_are_no_failure(rollout):
    cluster = running(m.colla_set(0))
    assert rollout(cluster, "status collaset -l a=b") == "No resources found in default namespace.\n"


def test_labels_choose_among_the_manifests(rollout):
    sets = [m.colla_set(0, name="api"), m.colla_set(0)]
    sets[1]["metadata"]["labels"] = {"tier": "front"}
    cluster = running(*sets)
    assert rollout(cluster, "pause -f - -l tier=front", input=yaml.safe_dump_all(sets)) == f"{WEB} paused\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("pause --dry-run collaset/web", f"{WEB} paused (dry run)"),
        ("pause collaset web --dry-run=true", f"{WEB} paused (dry run)"),
        ("pause collaset/web --dry-run=false", f"{WEB} paused"),
        ("-n default --field-manager resume pause -o=name cls/web", WEB),
        ("pause -n=default -R=false --show-managed-fields=True -v=4 -- cls web", f"{WEB} paused"),
        ("pause collasets.v1alpha1.apps.kusionstack.io/web --request-timeout=5s", f"{WEB} paused"),
    ],
)
def test_flags_are_spelt_as_for_kubectl(rollout, words, said):
    cluster = running(m.colla_set(0))
    assert rollout(cluster, words) == f"{said}\n"
    assert cluster.spec().get("paused", False) is ("dry run" not in said)


@pytest.mark.parametrize("words", ["undo", "undo --to-revision=2", "pause"])
def test_a_client_dry_run_prints_the_spec_that_the_server_would_store(rollout, words):
    cluster = running(m.colla_set(0))
    cluster.change(m.image("v2"), m.DATA, m.env("fast"))
    before = cluster.spec()
    ours, servers = (
        json.loads(rollout(cluster, f"{words} collaset/web -o json --dry-run={mode}"))["spec"]
        for mode in ("client", "server")
    )
    assert (ours, cluster.spec()) == (servers, before)


def test_several_sets_are_printed_as_several_yaml_documents(rollout):
    cluster = running(m.colla_set(0, name="api"), m.colla_set(0))
    printed = yaml.safe_load_all(rollout(cluster, "pause collasets -o yaml"))
    assert [each["metadata"]["name"] for each in printed] == ["api", "web"]
    assert len([*yaml.safe_load_all(rollout(cluster, "history collasets --revision=1"))]) == 2


@pytest.mark.parametrize(
    ("spec", "words", "phrase"),
    [
        ({}, "status", "name the sets"),
        ({}, "status deployment/web", "kubectl's"),
        ({}, "status collaset/", "collaset/NAME"),
        ({}, "status collaset/api", "no CollaSet 'api'"),
        ({}, "status -k . -R", "-k cannot be used"),
        ({}, "status -k . collaset/web", "name the sets"),
        ({}, "status collaset/web --watch=maybe", "true or false"),
        ({}, "status collaset/web --timeout=-1s", "not a duration"),
        ({}, "--bogus status collaset/web", "--bogus"),
        ({}, "pause collaset/web --dry-run=maybe", "'maybe' is not one of"),
        ({}, "pause collaset/web -o wide", "not one of name, yaml"),
        ({}, "pause collaset/web -o json=x", "not one of name, yaml"),
        ({}, "pause collaset/web -o jsonpath", "needs a template"),
        ({}, "pause collaset/web -o jsonpath=a --template=b", "either"),
        ({}, "pause collaset/web -o jsonpath-file=/no/such", "cannot read the template"),
        ({}, "pause collaset/web -o templatefile=/dev/zero", "is over 127 KiB"),
        ({}, "pause collaset/web -o jsonpath={.kind}", "needs kubectl, which is not on PATH"),
        ({}, "pause -k .", "-k needs kubectl"),
        ({}, "status collaset -l (", "-l: "),
        ({}, "status collaset/web --timeout=soon", "not a duration"),
        ({}, "history collaset/web --revision=9", "no revision 9"),
        ({}, "resume collaset/web", "not paused"),
        ({}, "abort collaset/web", "no rollout under way"),
        (m.PAUSED, "restart collaset/web", "is paused"),
        (m.policy("InPlaceOnly"), "restart collaset/web", "to-delete"),
        (m.merged(m.policy("Replace"), m.DATA), "restart collaset/web", "empty claims"),
    ],
)
def test_a_mistake_exits_with_1_in_two_lines_and_changes_nothing(rollout, spec, words, phrase):
    cluster = running(m.colla_set(0, spec))
    changes = len(cluster.api.history)
    said = rollout(cluster, words, code=1)
    assert phrase in said
    assert (len(said.splitlines()) <= 2, len(cluster.api.history)) == (True, changes)
