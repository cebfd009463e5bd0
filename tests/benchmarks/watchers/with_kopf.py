"""kopf with an index of pods by owner and a handler that only counts. It stores and posts nothing."""

import sys

import kopf

from tests.benchmarks.watchers.tally import Tally, report


def main(namespace, step):
    tally = Tally(int(step))

    @kopf.on.startup()
    async def configure(settings, **_):
        settings.posting.enabled = False
        settings.scanning.disabled = True
        report("started", True)

    @kopf.index("v1", "pods", id="by_owner")
    async def by_owner(body, **_):
        return {body["metadata"]["ownerReferences"][0]["uid"]: dict(body)}

    @kopf.on.event("v1", "pods")
    async def handle(by_owner, **_):
        if tally.add() == int(step):
            report("cached", sum(map(len, by_owner.values())))

    kopf.configure(quiet=True)
    kopf.run(standalone=True, clusterwide=not namespace, namespaces=[namespace] if namespace else [])


if __name__ == "__main__":
    main(*sys.argv[1:])
