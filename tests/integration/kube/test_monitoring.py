"""The chart's alerts and dashboard, run by the real promtool on what the controllers export in fake clusters."""

import functools
import json
import os
import re
import shutil
import subprocess
from collections import defaultdict

import pytest
import yaml

from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS
from controller.ndb.clients.sql.port import SqlFailed
from controller.sandbox.datadog.api import Fault
from deploy.generate import render
from tests.e2e import debian
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running as running_set
from tests.support.ndb.fake_cluster import FakeNdbCluster, ndb_cluster
from tests.support.ndb.fake_schedule import ScheduledCluster
from tests.support.ndb.scenarios import RESTART, data_claims, running
from tests.support.paths import REPOSITORY
from tests.support.runtime.scraping import Scraper
from tests.support.slo.fake_cluster import SloCluster, manifest

JOB = "ops/kubestage"
INTERVAL = 30
MANUAL = "https://wiki.example.com/on-call"


class Recording(Scraper):
    """Scrapes a cluster as time passes, and keeps the series in promtool's notation."""

    def __init__(self, cluster):
        super().__init__(cluster)
        self.values = defaultdict(dict)
        self.scrapes = 0
        self.began = cluster.clock.now().timestamp()
        self.instance = "first"
        #: By minute, the alerts that must be firing then. No other may ever fire.
        self.expected = {}

    def run(self, minutes):
        for _ in range(int(minutes * 60 / INTERVAL)):
            self.scrape()
            self.cluster.run_for(INTERVAL)
        return self

    def expect(self, *alerts):
        self.expected[self.scrapes * INTERVAL / 60] = {f"Kubestage{name}" for name in alerts}
        return self.run(0.5)

    def scrape(self):
        for sample in self.samples():
            # In promtool, time() counts from the first scrape.
            shift = self.began if sample.name.endswith("_expiry_timestamp_seconds") else 0
            labels = sample.labels | {"job": JOB, "instance": self.instance}
            selector = ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items())
            self.values[f"{sample.name}{{{selector}}}"][self.scrapes] = sample.value - shift
        self.scrapes += 1

    def series(self, used_by):
        def at(values, scrape):
            return f"{values[scrape]:f}" if scrape in values else "stale" if scrape - 1 in values else "_"

        return [
            {"series": name, "values": " ".join(at(values, scrape) for scrape in range(self.scrapes))}
            for name, values in self.values.items()
            if name.partition("{")[0] in used_by
        ]


def without(*pods, lose_volumes=False):
    cluster = running()
    recording = Recording(cluster)
    cluster.tolerates_outage = True
    for claim in data_claims(cluster) if lose_volumes else ():
        cluster.delete(PERSISTENT_VOLUME_CLAIMS, claim.name)
    for pod in pods:
        cluster.keep_down(pod)
        cluster.evict(pod)
    return recording


def outage_with_a_change_of_leader():
    recording = without("ndbmtd-0", "ndbmtd-1").run(2).expect("NdbClusterDown")
    recording.leading = False
    recording.expect("NdbClusterDown")
    recording.leading, recording.instance = True, "second"
    recording.expect("NdbClusterDown")
    recording.cluster.node.held.clear()
    return recording.run(4).expect()


def no_sql_server():
    return without("mysqld-0", "mysqld-1").run(2).expect("NdbClusterDown")


def lost_node():
    return without("ndbmtd-1").run(4).expect("NdbRedundancyLost")


def lost_data():
    recording = without("ndbmtd-0", "ndbmtd-1", lose_volumes=True).run(2).expect("NdbClusterDown")
    recording.cluster.node.held.clear()
    return recording.run(4).expect("NdbDataLost")


def slow_rolling_restart():
    recording = Recording(cluster := running())
    cluster.keep_down("ndbmtd-0")
    cluster.keep_down("ndbmtd-1")
    cluster.edit(RESTART)
    for pod in ("ndbmtd-0", "ndbmtd-1"):
        recording.run(4)
        assert cluster.condition("Healthy")["status"] == "False"
        cluster.let_start(pod)
    recording.run(1)
    assert cluster.up_to_date
    return recording.expect()


def slow_first_start():
    recording = Recording(cluster := FakeNdbCluster())
    cluster.keep_down("ndbmtd-1")
    cluster.apply(ndb_cluster())
    recording.run(8)
    cluster.let_start("ndbmtd-1")
    recording.run(2)
    assert cluster.up_to_date
    return recording.expect()


def refused_spec():
    recording = Recording(running())
    recording.cluster.edit(dataNode={"config": {"DataMemroy": "1G"}})
    return recording.run(11).expect("ResourceStalled")


def filling_memory():
    recording = Recording(cluster := running(dataNode={"config": {"DataMemory": "100M"}}))
    database = cluster.site.cluster.database
    database.used_memory = 85 * 2**20
    recording.run(8).expect().run(4).expect("NdbMemoryLow")
    database.used_memory = 93 * 2**20
    recording.run(5).expect("NdbMemoryLow", "NdbMemoryNearlyFull")
    recording.leading = False
    recording.expect("NdbMemoryLow", "NdbMemoryNearlyFull")
    recording.leading, recording.instance = True, "second"
    cluster.edit(dataNode={"config": {"DataMemory": "200M"}})
    return recording.run(6).expect()


def unreadable_memory():
    recording = Recording(cluster := running())

    def refuse(act):
        if repr(act) == "Sql.data_node_usage":
            raise SqlFailed("ndbinfo is offline")

    cluster.injector.interceptors.append(refuse)
    return recording.run(18).expect("NdbMemoryUnknown")


def paused_renewal():
    cluster = running()
    cluster.change({"kubestage.io/paused": "true"})
    cluster.clock.advance_to((365 - 7) * 86400 - 8 * 60)
    recording = Recording(cluster).run(6).expect("NdbCertificateAtRisk")
    recording.run(10).expect("NdbCertificateAtRisk", "NdbCertificateExpiring")
    cluster.change({"kubestage.io/paused": None})
    return recording.run(3).expect()


def stuck_set():
    recording = Recording(cluster := running_set(m.colla_set(3)))
    cluster.edit(m.image("crashing"))
    recording.run(6).expect("CollaSetStuck").run(6).expect("CollaSetStuck")
    cluster.edit(m.image("v2"))
    return recording.run(4).expect()


def failing_slo():
    recording = Recording(cluster := SloCluster.with_slo())
    cluster.datadog.stage(Fault(status=500, times=float("inf")))
    cluster.apply(manifest(targetThreshold=99))
    recording.metrics.requested("GET", "200", 0.01)
    recording.run(6).expect("SloFailing").run(55)
    assert [event.reason for event in cluster.events if event.warning] == ["SyncError"]
    return recording.expect("SloFailing", "SyncsFailing", "ResourceOutOfSync")


def failing_backups():
    recording = Recording(cluster := ScheduledCluster.running(schedule="*/10 * * * *"))
    cluster.backups_end = "Failed"
    recording.run(16).expect("BackupFailed").run(60).expect("BackupTooOld")
    cluster.backups_end = "Completed"
    return recording.run(7).expect()


def failing_rehearsals():
    recording = Recording(cluster := ScheduledCluster.running(schedule="*/10 * * * *"))
    cluster.restores_end = "RestoreRefused"
    cluster.change(rehearsal={"deadlineSeconds": 60})
    recording.run(6).expect("RehearsalFailed").run(71).expect("RehearsalTooOld")
    cluster.restores_end = "Restored"
    return recording.run(7).expect()


def failing_retention():
    recording = Recording(cluster := ScheduledCluster.running())
    cluster.store.delete_folder("backups")
    cluster.change(keep={"count": 1})
    return recording.run(6).expect("RetentionFailed")


def no_leader():
    recording = Recording(SloCluster.with_slo())
    recording.leading = False
    return recording.run(6).expect("NoLeader")


def sick_operator():
    recording = Recording(cluster := SloCluster.with_slo())
    recording.silence, recording.waiting = 200, ["ndb"]
    queue = cluster.operators[0].reconcilers[0].queue
    queue.add("default/hanging")
    with queue.take():
        recording.run(3).expect("CacheSilent").run(13)
        return recording.expect("CacheSilent", "SyncStuck", "ControllerWaiting")


STORIES = (
    *(filling_memory, unreadable_memory),
    paused_renewal,
    *(outage_with_a_change_of_leader, no_sql_server, lost_node, lost_data, slow_rolling_restart),
    *(slow_first_start, refused_spec, stuck_set, failing_slo, no_leader, sick_operator),
    *(failing_backups, failing_rehearsals, failing_retention),
)


@pytest.fixture(scope="module")
def recordings():
    return {story.__name__: story() for story in STORIES}


@pytest.fixture(scope="module")
def chart():
    values = ("prometheusRule.enabled=true", "grafanaDashboard.enabled=true", "crds.install=false")
    flags = (f"--set={value}" for value in (*values, f"prometheusRule.runbookUrl={MANUAL}"))
    return {obj["kind"]: obj for obj in yaml.safe_load_all(render(*flags, namespace="ops")) if obj}


def alerts_of(chart):
    return [rule for group in chart["PrometheusRule"]["spec"]["groups"] for rule in group["rules"]]


@functools.cache
def promtool_path():
    """The host's promtool, or else Debian's, unpacked into the cache. conda-forge's Prometheus lacks it."""
    if installed := shutil.which("promtool"):
        return installed
    if not (debian.KEYRING.exists() and shutil.which("apt-get")) and not os.environ.get("CI"):
        pytest.skip("put promtool on the PATH; only on Debian is it fetched")
    return debian.host_tools(("prometheus",)) / "usr/bin/promtool"


def promtool(folder, *arguments):
    command = [promtool_path(), *arguments]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def run_tests(folder, tests, rule_files=()):
    suite = {"rule_files": rule_files, "evaluation_interval": f"{INTERVAL}s", "tests": tests}
    (folder / "tests.json").write_text(json.dumps(suite))
    promtool(folder, "test", "rules", "tests.json")


def labelled(texts):
    """Each pair of a metric and a label that the selectors in these texts name."""
    selectors = re.findall(r"(\w+)\{(.*?)\}", " ".join(texts))
    return {(metric, label) for metric, inner in selectors for label in re.findall(r'(\w+)[=!~]+"', inner)}


def firing(selector, minute, alerts):
    return {
        "expr": f"group by (alertname) ({selector})",
        "eval_time": f"{int(minute * 60)}s",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts],
    }


def test_each_alert_fires_promptly_for_its_trouble_and_for_nothing_else(chart, recordings, tmp_path):
    rules = json.dumps(chart["PrometheusRule"]["spec"])
    (tmp_path / "rules.json").write_text(rules)
    promtool(tmp_path, "check", "rules", "rules.json")
    now, tests, covered = 'ALERTS{alertstate="firing"}', [], set()
    for name, recording in recordings.items():
        ever = set().union(*recording.expected.values())
        covered |= ever
        checks = [firing(now, minute, alerts) for minute, alerts in recording.expected.items()]
        checks.append(firing(f"max_over_time({now}[2h])", max(recording.expected), ever))
        series = recording.series(used_by=rules)
        tests.append(
            {"name": name, "interval": f"{INTERVAL}s", "input_series": series, "promql_expr_test": checks}
        )
    run_tests(tmp_path, tests, ["rules.json"])
    assert covered == {alert["alert"] for alert in alerts_of(chart)}


def test_each_alert_links_to_a_section_that_names_it(chart):
    parts = re.split(r"^#+ (.*)\n", (REPOSITORY / "docs/on-call.md").read_text(), flags=re.MULTILINE)
    sections = {
        f"{MANUAL}#{title.lower().replace(' ', '-')}": text
        for title, text in zip(parts[1::2], parts[2::2], strict=True)
    }
    for alert in alerts_of(chart):
        assert f"`{alert['alert']}`" in sections[alert["annotations"]["runbook_url"]]
        assert f'job="{JOB}"' in alert["expr"]


def test_every_query_of_the_dashboard_finds_series(chart, recordings, tmp_path):
    assert chart["ConfigMap"]["metadata"]["labels"]["grafana_dashboard"] == "1"
    text = chart["ConfigMap"]["data"]["kubestage.json"]
    dashboard = json.loads(text)
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append(f"count by ({label}) ({series}) unless on ({label}) vector(1)")
    for name, value in {"$job": JOB, "$namespace": ".*", "$__rate_interval": "2m"}.items():
        queries = [query.replace(name, value) for query in queries]
    checks = [
        {
            "expr": f"group({query})",
            "eval_time": "5m",
            "exp_samples": [{"labels": "{}", "value": 1}],
        }
        for query in queries
    ]
    database = recordings["filling_memory"]
    series = recordings["failing_slo"].series(used_by=text)
    series += [each for each in database.series(used_by=text) if each["series"].startswith("kubestage_ndb_")]
    run_tests(tmp_path, [{"interval": f"{INTERVAL}s", "input_series": series, "promql_expr_test": checks}])
    # A count falls back to zero, which would hide a misspelt metric or label.
    assert labelled(queries) <= labelled([*recordings["failing_slo"].values, *database.values])
