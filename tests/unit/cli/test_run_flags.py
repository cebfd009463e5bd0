import re
from types import SimpleNamespace

import click
import pytest

from controller.kube.auth.credentials import ClusterConfig, Credentials, Identity
from controller.kube.cluster import Cluster
from controller.kube.http.transport import Transport
from controller.kube.pods import PodIpAccess
from controller.ndb import Settings as NdbSettings
from controller.slo import Settings as SloSettings
from kubestage.cli.connection import Connection
from kubestage.cli.run.build import build_manager, election_of, settings_and_ports
from kubestage.cli.run.command import run
from kubestage.cli.run.go_flags import ignored_klog_flags
from kubestage.cli.run.options import RunOptions, bind_address
from tests.support.runtime.wire_server import WireServer, answer

CLUSTER = SimpleNamespace(pods=PodIpAccess(), config=SimpleNamespace(in_cluster=True))
DATADOG = {"DD_URL": "http://127.0.0.1:1"}


def options(line=""):
    flags = dict(run.make_context("run", line.split()).params)
    return RunOptions(
        Connection(**{name: flags.pop(name) for name in Connection.__dataclass_fields__}), **flags
    )


def settings(name, line, **environ):
    return settings_and_ports(name, options(line), CLUSTER, DATADOG | environ, "ops")[0]


@pytest.mark.parametrize("dashes", ["-", "--"])
def test_the_go_operators_command_line_works_with_one_dash_or_two(dashes, monkeypatch):
    monkeypatch.setenv("NDB_OPERATOR_IMAGE", "registry.test/kubestage:1")
    monkeypatch.setenv("NDB_OPERATOR_IMAGE_PULL_SECRET_NAME", "pull")
    line = (
        "-cluster-scoped=false -watch-namespace db -enable-security-context -use-platform-assigned-ids=false "
        "-run-as-user=1001 -run-as-group 1002 -fs-group=0 -kubeconfig -odd -master=https://a.test -v=4"
    )
    line = f" {line}".replace(" -", f" {dashes}")
    parsed, ndb = options(line), settings("ndb", line)
    assert parsed.namespaces("ndb", {}, "ops") == ("db",)
    assert (parsed.connection.kubeconfig, parsed.connection.master) == (f"{dashes}odd", "https://a.test")
    assert parsed.verbosity == 4
    assert (ndb.enable_security_context, ndb.use_platform_assigned_ids) == (True, False)
    assert (ndb.run_as_user, ndb.run_as_group, ndb.fs_group) == (1001, 1002, 0)
    assert (ndb.operator_image, ndb.operator_image_pull_secret) == ("registry.test/kubestage:1", "pull")


def test_shards_need_an_election_and_have_a_limit():
    assert election_of(options("--leader-elect --shards 64"), "ops").shards == 64
    assert election_of(options(), "ops").shards == 0
    for line in ("--shards 4 --no-leader-elect", "--shards -1", "--shards 1025"):
        with pytest.raises(click.UsageError, match=r"shards|range"):
            options(line)


def test_flags_that_are_left_out_or_empty_keep_the_default_settings(monkeypatch):
    monkeypatch.delenv("NDB_OPERATOR_IMAGE_PULL_SECRET_NAME", raising=False)
    assert settings("ndb", "--initializer-image=") == NdbSettings(
        operator_namespace="ops", operator_pod_labels={}
    )
    assert settings("ndb", "--cluster-domain=corp.test").cluster_domain == "corp.test"
    assert settings("slo", "") == SloSettings()


def test_only_an_operator_in_a_pod_asks_network_policies_to_admit_it():
    line = "--operator-pod-label app=operator --operator-pod-label=example.com/tier="
    laptop = SimpleNamespace(pods=PodIpAccess(), config=SimpleNamespace(in_cluster=False))

    assert settings("ndb", line).operator_pod_labels == {"app": "operator", "example.com/tier": ""}
    assert settings("ndb", "").operator_pod_labels == {}
    assert settings_and_ports("ndb", options(line), laptop, {}, "ops")[0].operator_pod_labels is None


@pytest.mark.parametrize(("text", "cause"), [("app", "not KEY=VALUE"), ("app=a,b=c", "not a label value")])
def test_a_mistyped_pod_label_is_refused(text, cause):
    with pytest.raises(click.BadParameter, match=cause):
        options(f"--operator-pod-label={text}")


def test_klogs_flags_are_taken_and_those_without_effect_are_reported():
    context = run.make_context(
        "run", ["-logtostderr=true", "-log_dir", "/logs", "-skip_headers", "-workers", "2"]
    )
    assert (ignored_klog_flags(context), context.params["workers"]) == (["-log_dir", "-skip_headers"], 2)


@pytest.mark.parametrize(
    ("line", "environ", "own", "watched"),
    [
        ("", {}, "ops", ()),
        ("--watch-namespace=a,b,a", {}, None, ("a", "b")),
        ("-cluster-scoped=false", {}, "ops", ("ops",)),
        ("-cluster-scoped=false -watch-namespace=", {}, "ops", ("ops",)),
        ("-cluster-scoped=true -watch-namespace=a", {}, "ops", ()),
        ("-cluster-scoped=true", {"WATCH_NAMESPACE": "olm"}, "ops", ("olm",)),
        ("--watch-namespace=a", {"WATCH_NAMESPACE": ""}, "ops", ("a",)),
        ("--watch-namespace=a", {"WATCH_NAMESPACE": "shell"}, None, ("a",)),
        ("", {"WATCH_NAMESPACE": "a, b"}, None, ("a", "b")),
        ("", {"DD_SLO_WATCH_NAMESPACE": "slos"}, "ops", ()),
    ],
)
def test_scope(line, environ, own, watched):
    assert options(line).namespaces("ndb", environ, own) == watched


def test_slos_can_have_a_scope_of_their_own():
    assert options().namespaces("slo", {"DD_SLO_WATCH_NAMESPACE": "a", "WATCH_NAMESPACE": "b"}, "ops") == (
        "a",
    )


@pytest.mark.parametrize(
    ("line", "variable", "chosen"),
    [
        ("", "", {"ndb": False, "collaset": False, "slo": False}),
        ("--controllers=slo,ndb", "false", {"slo": True, "ndb": True}),
        ("", "true", {"ndb": False, "collaset": False, "slo": True}),
        ("", "false", {"ndb": False, "collaset": False}),
        ("--datadogSLOEnabled=false", "true", {"ndb": False, "collaset": False}),
        ("--controllers=ndb -datadogSLOEnabled", "false", {"ndb": True, "slo": True}),
    ],
)
def test_which_controllers_run_and_which_count_as_named(line, variable, chosen):
    assert options(line).chosen({"DD_SLO_CONTROLLER_ENABLED": variable}) == chosen


@pytest.mark.parametrize("line", ["--no-leader-elect", "-leader-elect=false", "--enable-leader-election=0"])
def test_the_election_can_be_turned_off(line):
    assert election_of(options(line), "ops") is None


def test_the_election_takes_datadogs_variables_and_a_flag_beats_them(monkeypatch):
    default = election_of(options(), "ops")
    assert (default.lease_duration, default.renew_deadline, default.retry_period) == (15, 10, 2)
    monkeypatch.setenv("DD_LEADER_ELECTION_ENABLED", "false")
    monkeypatch.setenv("DD_LEADER_ELECTION_LEASE_DURATION", "1m30s")
    assert election_of(options(), "ops") is None
    chosen = election_of(options("--leader-elect --leader-election-id=mine"), "ops")
    assert (str(chosen), chosen.lease_duration, chosen.retry_period) == ("the lease ops/mine", 90, 2)


def test_servers_listen_on_loopback_outside_a_pod():
    assert [bind_address(None, 8080, in_pod) for in_pod in (True, False)] == [":8080", "127.0.0.1:8080"]
    assert bind_address("0", 8080, True) is None


def test_slo_flags_beat_variables():
    slo = settings("slo", "--slo-sweep=report --slo-settle-window=5m", KUBESTAGE_SLO_SWEEP="delete")
    assert (slo.sweep, slo.settle_window) == ("report", 300)


def test_feature_gates_add_up_under_both_names():
    both = settings(
        "collaset", "--feature-gates=GraceDeleteWebhook=false -xset-feature-gates ReclaimPodToDelete=false"
    )
    assert (
        both == settings("collaset", "--feature-gates=ReclaimPodToDelete=false") != settings("collaset", "")
    )


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: options("-wokers=3"), "No such option.*--wokers.*--workers"),
        (lambda: options("--workers=0"), "not in the range"),
        (lambda: options("--controllers=ndb,mysql"), "'mysql' is not one of ndb, collaset, slo"),
        (lambda: options("-cluster-scoped=maybe"), "takes true or false"),
        (lambda: options("-cluster-scoped false"), "unexpected extra argument"),
        (lambda: options("--leader-election-lease-duration=soon"), "such as 15s"),
        (lambda: options("--leader-election-lease-duration=-15s"), "from 1s to 24h"),
        (lambda: options("--leader-elect="), "takes true or false"),
        (lambda: options("--journal-size=5"), "needs --journal"),
        (lambda: options("--kube-api-burst=5"), "needs --kube-api-qps"),
        (lambda: options("--watch-namespace=,").namespaces("ndb", {}, None), "cannot be the name"),
        (lambda: options("--watch-namespace=Shop").namespaces("ndb", {}, None), "cannot be the name"),
        (lambda: options("-cluster-scoped=false").namespaces("ndb", {}, None), "needs --watch-namespace"),
        (lambda: options("--controllers=slo --datadogSLOEnabled=false").chosen({}), "no controller is left"),
        (lambda: settings("collaset", "--feature-gates=Nonsense=true"), "Nonsense"),
        (lambda: settings("slo", "", KUBESTAGE_SLO_SWEEP="burn"), "delete or report"),
    ],
)
def test_mistakes_are_refused_with_their_cause(attempt, complaint):
    with pytest.raises(click.ClickException) as caught:
        attempt()
    assert re.search(complaint, caught.value.format_message())


def test_a_pod_waits_unready_for_a_server_that_is_away():
    with WireServer() as server:
        server.default = answer(503)
        config = ClusterConfig(server.url, Credentials(lambda refused: Identity()), "ops", in_cluster=True)
        flags = options("--controllers=slo --metrics-bind-address=0 --health-probe-bind-address=0")
        with (
            Cluster(Transport(config), "pod-ip") as cluster,
            build_manager(flags, cluster, DATADOG) as manager,
        ):
            manager.elector.step()
            assert all(check.ok for check in manager.liveness())
            assert [check.name for check in manager.readiness() if not check.ok] == ["leader-election"]
            assert manager.elector.election.namespace == "ops"
