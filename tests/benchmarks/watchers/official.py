"""The `kubernetes` package's informer, with a handler that only counts. Its cache has no indexes."""

import sys
import threading

from kubernetes import client, config
from kubernetes.informer import SharedInformer

from tests.benchmarks.watchers.tally import Tally, report, report_start


def main(namespace, step):
    config.load_kube_config()
    api, tally = client.CoreV1Api(), Tally(int(step))
    list_pods = api.list_namespaced_pod if namespace else api.list_pod_for_all_namespaces
    informer = SharedInformer(list_pods, namespace=namespace or None)

    def handle(pod):
        if tally.add() == int(step):
            report("cached", len(informer.cache.list()))

    informer.add_event_handler("ADDED", handle)
    informer.add_event_handler("MODIFIED", handle)
    report_start()
    informer.start()
    threading.Event().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
