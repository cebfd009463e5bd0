"""The tests' own access to a cluster. It goes through kubectl, so it shares no code with the product."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.e2e.shell import CommandFailed, run

GROUPS = {
    "deployments": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "storageclasses": "apis/storage.k8s.io/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "leases": "apis/coordination.k8s.io/v1",
    "ndbclusters": "apis/mysql.oracle.com/v1",
    "ndbbackups": "apis/kubestage.io/v1alpha1",
    "ndbbackupschedules": "apis/kubestage.io/v1alpha1",
    "jobs": "apis/batch/v1",
    "collasets": "apis/apps.kusionstack.io/v1alpha1",
    "customresourcedefinitions": "apis/apiextensions.k8s.io/v1",
}


class ApiFailure(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def eventually(probe, what, timeout=300):
    """The probe's first true result. A failed assertion or a missing object means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := probe():
                return last
        except (AssertionError, ApiFailure, CommandFailed) as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"not within {timeout} s: {what}; last: {last}")
        time.sleep(0.5)


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path, timeout):
        super().__init__("localhost", timeout=timeout)
        self.path = path

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self.path)


class Cluster:
    def __init__(self, kubectl, proxy_socket, namespace=None):
        self.kubectl_argv = kubectl
        self.proxy_socket = proxy_socket
        self.namespace = namespace

    @classmethod
    @contextlib.contextmanager
    def connect(cls, kubectl, scratch="/tmp"):
        """One `kubectl proxy` serves all requests, since a process for each poll is costly."""
        with tempfile.TemporaryDirectory(prefix="kubestage-proxy-", dir=scratch) as folder:
            path = Path(folder, "api")
            argv = [*kubectl, "proxy", f"--unix-socket={path}"]
            with subprocess.Popen(argv, stdout=subprocess.PIPE, start_new_session=True) as proxy:
                try:
                    if not proxy.stdout.readline():
                        raise CommandFailed("kubectl proxy did not start; the cause is printed above")
                    yield cls(kubectl, str(path))
                finally:
                    os.killpg(proxy.pid, signal.SIGKILL)

    def within(self, namespace):
        return Cluster(self.kubectl_argv, self.proxy_socket, namespace)

    @contextlib.contextmanager
    def own_namespace(self, prefix):
        """A new namespace, deleted afterwards with all that is in it."""
        name = self.create("namespaces", {"metadata": {"generateName": prefix}})["metadata"]["name"]
        try:
            eventually(
                lambda: self.within(name).get("serviceaccounts", "default"), "the namespace takes pods"
            )
            yield self.within(name)
        finally:
            self.kubectl("delete", "namespaces", name, "--ignore-not-found", "--wait=false")

    def kubectl(self, *arguments, **options):
        scope = [f"--namespace={self.namespace}"] if self.namespace else []
        return run(
            "kubectl", *scope, *arguments, through=lambda _, *rest: [*self.kubectl_argv, *rest], **options
        )

    def get(self, plural, name):
        return json.loads(self._send("GET", f"{plural}/{name}"))

    def list(self, plural, selector=""):
        return json.loads(self._send("GET", f"{plural}?labelSelector={selector}"))["items"]

    def create(self, plural, manifest):
        return json.loads(self._send("POST", f"{plural}?fieldValidation=Strict", manifest))

    def patch(self, plural, name, patch):
        return json.loads(self._send("PATCH", f"{plural}/{name}?fieldValidation=Strict", patch))

    def delete(self, plural, name):
        self._send("DELETE", f"{plural}/{name}")

    def log(self, pod, container="", previous=False):
        return self._send("GET", f"pods/{pod}/log?container={container}&previous={json.dumps(previous)}")

    def logs(self, pod):
        """Of every container of the pod that has run, and of the run before where there was one."""
        status, texts = pod.get("status", {}), []
        for container in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
            runs = [True] if "terminated" in container["lastState"] else []
            if "waiting" not in container["state"]:
                runs.append(False)
            texts += [self.log(pod["metadata"]["name"], container["name"], previous) for previous in runs]
        return "".join(texts)

    def describe(self):
        """The namespace as it is, for the report of a failure."""
        parts = []
        try:
            parts.append(self.kubectl("get", "pods,persistentvolumeclaims", "--output=wide"))
            parts.append(self.kubectl("get", "events", "--field-selector=type=Warning"))
            for pod in self.list("pods"):
                parts += [f"--- {pod['metadata']['name']}", *self.logs(pod).splitlines()[-15:]]
        except (ApiFailure, CommandFailed, OSError) as error:
            parts.append(str(error))
        return "\n".join(parts)

    @contextlib.contextmanager
    def stream(self, path):
        """The response to a request that does not end by itself, and a function that ends it."""
        with contextlib.closing(_UnixConnection(self.proxy_socket, None)) as connection:
            connection.connect()
            link = connection.sock
            yield self._request(connection, "GET", path), lambda: link.shutdown(socket.SHUT_RDWR)

    def _send(self, method, path, body=None):
        with contextlib.closing(_UnixConnection(self.proxy_socket, 120)) as connection:
            return self._request(connection, method, path, body).read().decode(errors="replace")

    def _request(self, connection, method, path, body=None):
        group = GROUPS.get(path.replace("?", "/").split("/")[0], "api/v1")
        scope = f"namespaces/{self.namespace}/" if self.namespace else ""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection.request(
            method, f"/{group}/{scope}{path}", body and json.dumps(body), {"Content-Type": kind}
        )
        response = connection.getresponse()
        if response.status >= 300:
            raise ApiFailure(response.status, f"{method} {path}: {response.read().decode(errors='replace')}")
        return response
