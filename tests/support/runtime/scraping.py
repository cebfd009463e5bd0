"""The real `/metrics` page of a FakeCluster's controllers."""

from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from controller.kube.events import EventRecorder
from controller.runtime.manager.metrics import Metrics, Observed


class Scraper:
    """Stands in for the Manager. A test sets `leading`, `silence` and `waiting`, which a FakeCluster lacks."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.leading, self.silence, self.waiting = True, 0, []
        self.metrics = Metrics("host", 300)
        for controller in cluster.controllers:
            self.metrics.for_controller(controller.name)
        check_for_bugs = cluster.synced
        cluster.synced = lambda report: (check_for_bugs(report), self.metrics.synced(report))
        cluster.forgotten = self.metrics.forgotten

    def samples(self):
        self.cluster.catch_up()
        operator = self.cluster.operators[0]
        runners = [
            SimpleNamespace(
                controller=each.controller, caches=each.caches, queue=each.queue, reconciler=each, workers=1
            )
            for each in operator.reconcilers
        ]
        reflector = SimpleNamespace(lists_by_cause={})
        informers = [
            SimpleNamespace(scope=scope, silence=self.silence, reflector=reflector)
            for scope in operator.informers
        ]
        elector = SimpleNamespace(
            election=SimpleNamespace(name="kubestage"), leading=self.leading, runs_unsharded=self.leading
        )
        observed = Observed(runners, informers, self.waiting, elector, EventRecorder(self.cluster.api))
        page = self.metrics.page(observed).body.decode()
        return [sample for family in text_string_to_metric_families(page) for sample in family.samples]
