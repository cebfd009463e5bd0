"""The least that any controller in Python does to make pods: it sends them as JSON, and reads their watch.

It has no cache, decodes nothing and stores no ID or status, so its CPU is a floor.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3
from kubernetes import client, config

from tests.benchmarks import manifests
from tests.benchmarks.watchers.tally import report

_THREADS = 16


def main(namespace, count):
    config.load_kube_config(os.environ["KUBECONFIG"])
    given = client.Configuration.get_default_copy()
    pool = urllib3.connection_from_url(
        given.host,
        maxsize=_THREADS + 1,
        ca_certs=given.ssl_ca_cert,
        cert_file=given.cert_file,
        key_file=given.key_file,
    )
    headers = {"Content-Type": "application/json"}
    headers |= {each["key"]: each["value"] for each in given.auth_settings().values()}
    path, pod = f"/api/v1/namespaces/{namespace}/pods", manifests.template("web")
    pod["metadata"]["generateName"] = "web-"
    body = json.dumps(pod)
    events = pool.request(
        "GET", f"{path}?watch=true&resourceVersion=0", headers=headers, preload_content=False
    )

    def follow():
        seen, parts = 0, events.stream()
        while seen < int(count):
            seen += next(parts).count(b"\n")

    cpu = time.process_time()
    with ThreadPoolExecutor(_THREADS + 1) as threads:
        following = threads.submit(follow)
        for _ in range(int(count)):
            threads.submit(pool.request, "POST", path, body=body, headers=headers)
        following.result()
    report("made", {"cpu": time.process_time() - cpu})
    time.sleep(3600)


if __name__ == "__main__":
    main(*sys.argv[1:])
