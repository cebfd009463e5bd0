"""kopf with one handler, which files each pod under its owner. It stores and posts nothing.

`@kopf.index` would be unfair: with it, the start takes time that grows with the square of the pods.
"""

import sys
from collections import defaultdict

import kopf

from tests.benchmarks.watchers.tally import Tally, report, report_start


def main(namespace, step):
    tally, by_owner = Tally(int(step)), defaultdict(dict)

    @kopf.on.startup()
    async def configure(settings, **_):
        settings.posting.enabled = False
        settings.scanning.disabled = True
        report_start()

    @kopf.on.event("v1", "pods")
    async def handle(event, name, **_):
        pod = event["object"]
        by_owner[pod["metadata"]["ownerReferences"][0]["uid"]][name] = pod
        if tally.add() == int(step):
            report("cached", sum(map(len, by_owner.values())))

    kopf.configure(quiet=True)
    kopf.run(standalone=True, clusterwide=not namespace, namespaces=[namespace] if namespace else [])


if __name__ == "__main__":
    main(*sys.argv[1:])
