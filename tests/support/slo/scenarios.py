"""Every kind of change to a DatadogSLO, for the fault sweeps and for comparing plans with what happens."""

import json
import re

from controller.sandbox.datadog.api import Fault
from controller.slo.api.spec import (
    ADOPT_ANNOTATION,
    FORCE_DELETE_ANNOTATION,
    POLICY_ANNOTATION,
    RECORD_ANNOTATION,
)
from controller.testing import Scenario
from tests.support.slo.fake_cluster import PERIOD, WINDOW, SloCluster, backup_of, manifest
from tests.support.slo.wiring import METRIC, MONITOR, TIME_SLICE, payload

CROWDED = [f"tag{n}" for n in range(31)]
#: The simulated Datadog's first id.
FIRST_ID = SloCluster().datadog.add(payload())["id"]

_BY_CHANCE = re.compile(
    r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|(?<=_at\": )\d+|(?<=kubestage_create:)\w+"
)


def masked(document):
    """The state without what varies: ids, UIDs and their digests, tokens, times, and creates never sent."""
    annotations = document.get("metadata", {}).get("annotations", {}) if isinstance(document, dict) else {}
    if RECORD_ANNOTATION in annotations:
        annotations[RECORD_ANNOTATION] = json.loads(annotations[RECORD_ANNOTATION]) | {"creates": None}
    return json.loads(_BY_CHANCE.sub("0", json.dumps(document)))


def outside(cluster):
    return masked(cluster.datadog.slos()), cluster.datadog.peak


def scenario(start, change):
    return Scenario(start=start, change=change, outside=outside, mask=masked, patience=2.5 * WINDOW)


def prepared(prepare, start=SloCluster.with_slo):
    def build():
        cluster = start()
        prepare(cluster)
        return cluster

    return build


def refused(**changes):
    return prepared(lambda cluster: (cluster.apply(manifest(**changes)), cluster.settle()))


def synced(base, **changes):
    return lambda: SloCluster.with_slo(manifest(base, **changes))


def foreign_slo(cluster):
    cluster.datadog.add(payload(name="Made by hand") | {"tags": []}, creator="someone@example.com")


def on_dashboard(cluster):
    cluster.datadog.dashboards[FIRST_ID] = "Overview"


def with_late_duplicate(**settings):
    """A cluster whose first POST arrived after the second. The last SLO is its unswept duplicate."""
    cluster = SloCluster(**settings)
    cluster.datadog.stage(Fault("POST", delay=WINDOW + 30))
    cluster.apply(manifest())
    cluster.run_for(WINDOW + 31)
    assert len(cluster.ids) == 2
    return cluster


def _restored():
    lost = SloCluster.with_slo()
    cluster = lost.other_cluster()
    cluster.load(backup_of(lost.resource))
    return cluster


def _copied(**parts):
    return lambda cluster: cluster.load(backup_of(cluster.resource, status=True, key="default/copy", **parts))


def _taken_by_another(cluster):
    cluster.datadog.edit(FIRST_ID, tags=["kubestage_uid:another"])


#: For each scenario: a function that builds the cluster, and the manifest that a user then applies.
EDITS = {
    "create metric": (SloCluster, manifest()),
    "create monitor": (SloCluster, manifest(MONITOR, groups=["a"])),
    "create time slice": (SloCluster, manifest(TIME_SLICE)),
    "create with every tag slot taken": (SloCluster, manifest(tags=CROWDED)),
    "create invalid": (SloCluster, manifest(timeframe="1d")),
    "apply unchanged": (SloCluster.with_slo, manifest()),
    "respell a threshold": (SloCluster.with_slo, manifest(targetThreshold="99900m")),
    "change thresholds": (SloCluster.with_slo, manifest(targetThreshold=99, warningThreshold="99.5")),
    "change the query": (
        SloCluster.with_slo,
        manifest(query={"numerator": "sum:a{*}", "denominator": "sum:b{*}"}),
    ),
    "fill every tag slot": (SloCluster.with_slo, manifest(tags=CROWDED)),
    "drop the required tag": (SloCluster.with_slo, manifest(controllerOptions={"disableRequiredTags": True})),
    "change monitors": (synced(MONITOR, groups=["a"]), manifest(MONITOR, monitorIDs=[7, 8])),
    "change decimals that Datadog drops": (synced(MONITOR), manifest(MONITOR, targetThreshold="99.901")),
    "change the type": (SloCluster.with_slo, manifest(MONITOR)),
    "make it invalid": (SloCluster.with_slo, manifest(warningThreshold=50)),
    "undo an invalid edit": (refused(warningThreshold=50), manifest()),
    "undo a type change and edit": (refused(base=MONITOR), manifest(timeframe="30d")),
    "edit beside an annotation that names nothing": (
        refused(annotations={ADOPT_ANNOTATION: "0" * 32}),
        manifest(targetThreshold=99),
    ),
    "set a policy": (SloCluster.with_slo, manifest(annotations={POLICY_ANNOTATION: "Retain"})),
    "edit an SLO that another has taken": (
        prepared(lambda cluster: (_taken_by_another(cluster), cluster.run_for(PERIOD))),
        manifest(targetThreshold=99),
    ),
    "take from another cluster by annotation": (
        lambda: SloCluster.with_slo().other_cluster(),
        manifest(annotations={ADOPT_ANNOTATION: FIRST_ID}),
    ),
    "adopt by annotation": (
        prepared(foreign_slo, SloCluster),
        manifest(annotations={ADOPT_ANNOTATION: FIRST_ID}),
    ),
}


def _applying(resource):
    return lambda cluster: cluster.apply(resource)


def _and_a_period(change):
    return lambda cluster: (change(cluster), cluster.run_for(PERIOD))


def _lose_the_reply(cluster):
    cluster.datadog.list_lag = 20
    cluster.datadog.stage(Fault("POST", lose_reply=True))
    cluster.apply(manifest())


def _delete_with_the_id_unknown(cluster):
    _lose_the_reply(cluster)
    cluster.settle(until=lambda: cluster.ids)
    cluster.delete_resource()


def _force_delete(cluster):
    cluster.annotate(FORCE_DELETE_ANNOTATION, "true")
    cluster.delete_resource()


SCENARIOS = {
    **{name: scenario(start, _applying(resource)) for name, (start, resource) in EDITS.items()},
    "create with a lost reply": scenario(SloCluster, _lose_the_reply),
    "take over from upstream": scenario(SloCluster, SloCluster.left_by_upstream),
    "undo an edit made in Datadog": scenario(
        SloCluster.with_slo, _and_a_period(lambda cluster: cluster.datadog.edit(FIRST_ID, name="Edited"))
    ),
    "make a deleted SLO again": scenario(
        SloCluster.with_slo, _and_a_period(lambda cluster: cluster.datadog.remove(FIRST_ID))
    ),
    "sweep a duplicate": scenario(with_late_duplicate, lambda cluster: None),
    "sweep a duplicate and keep its copy": scenario(
        with_late_duplicate,
        lambda cluster: (cluster.clock.advance(1), cluster.datadog.add(cluster.datadog.slos()[-1])),
    ),
    "restore from a backup": scenario(_restored, lambda cluster: cluster.run_for(3 * PERIOD)),
    "copy with the status": scenario(SloCluster.with_slo, _copied()),
    "copy with the status alone": scenario(SloCluster.with_slo, _copied(annotations=False)),
    "lose the SLO to another": scenario(SloCluster.with_slo, _and_a_period(_taken_by_another)),
    "delete and retain": scenario(
        synced(METRIC, annotations={POLICY_ANNOTATION: "Retain"}), SloCluster.delete_resource
    ),
    "report a copy": scenario(
        SloCluster.with_slo, _and_a_period(lambda cluster: cluster.copy_slo(creator="x@example.com"))
    ),
    "delete": scenario(SloCluster.with_slo, SloCluster.delete_resource),
    "delete with a duplicate": scenario(with_late_duplicate, SloCluster.delete_resource),
    "delete and keep a copy": scenario(prepared(SloCluster.copy_slo), SloCluster.delete_resource),
    "delete and keep a duplicate with alerts": scenario(
        prepared(lambda cluster: cluster.datadog.alerts.update({cluster.ids[-1]: [1]}), with_late_duplicate),
        SloCluster.delete_resource,
    ),
    "delete with the id unknown": scenario(SloCluster, _delete_with_the_id_unknown),
    "delete by force": scenario(prepared(on_dashboard), _force_delete),
}
