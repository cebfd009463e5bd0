"""Sizes that would take a real API server too long to fill: one of its pods, replayed under many names."""

import json
import queue
import ssl
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlsplit

from tests.benchmarks import caching
from tests.benchmarks.lab import watcher
from tests.benchmarks.population import SET_COUNT
from tests.benchmarks.watchers.tally import STAMP


class Recording(ThreadingHTTPServer):
    """Lists the population's ReplicaSets and `size` pods over TLS. `change` feeds the one watch on pods."""

    def __init__(self, population, size):
        super().__init__(("127.0.0.1", 0), _Handler)
        credentials = population.sandbox.control_plane.credentials
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(credentials.cert_file, credentials.key_file)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.kubeconfig = credentials.write_kubeconfig(
            population.sandbox.state / "recording.kubeconfig",
            server=f"https://127.0.0.1:{self.server_port}",
            token="unchecked",
        )
        self.size = size
        self.sets = [json.dumps(each.to_dict()) for each in population.sets]
        self.changes = queue.Queue(1000)
        self._patterns = [_pattern(population.sample(), owner) for owner in population.sets]
        self._versions = count(2)

    def pod(self, number, version=1, stamp=""):
        pattern = self._patterns[number % SET_COUNT]
        return pattern.replace("$N", f"{number:012}").replace("$V", str(version)).replace("$S", stamp)

    def change(self, number, stamp):
        pod = self.pod(number % self.size, next(self._versions), stamp)
        self.changes.put(f'{{"type":"MODIFIED","object":{pod}}}\n'.encode(), timeout=300)

    def handle_error(self, request, client_address):
        """Every watcher ends by being killed."""


def _pattern(sample, owner):
    pod = json.loads(sample)
    metadata = pod["metadata"]
    metadata.update(namespace=owner.namespace, name="web-$N", uid=metadata["uid"][:-12] + "$N")
    metadata["resourceVersion"], metadata["annotations"][STAMP] = "$V", "$S"
    metadata["ownerReferences"][0].update(name=owner.name, uid=owner.uid)
    return json.dumps(pod, separators=(",", ":"))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        query, server = dict(parse_qsl(url.query)), self.server
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if "watch" in query:
            changes = server.changes if url.path.endswith("/pods") else queue.Queue()
            while True:
                try:
                    self._send(changes.get(timeout=10))
                except queue.Empty:
                    self._send(b"\n")  # or the watcher would take the link for dead
        if url.path.endswith("/pods"):
            start = int(query.get("continue", 0))
            end = min(start + int(query["limit"]), server.size)
            self._send_list(map(server.pod, range(start, end)), str(end) if end < server.size else "")
        elif url.path.endswith("/replicasets"):
            self._send_list(server.sets, "")
        else:
            self._send(b'{"resources": [{"name": "replicasets"}]}')
        self._send(b"")

    def _send_list(self, items, token):
        metadata = json.dumps({"resourceVersion": "1", "continue": token})
        self._send(f'{{"metadata":{metadata},"items":[{",".join(items)}]}}'.encode())

    def _send(self, chunk):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def log_message(self, *arguments):
        pass


@contextmanager
def replayed(population, size):
    with Recording(population, size) as recording:
        threading.Thread(target=recording.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield recording
        finally:
            recording.shutdown()


def tenfold(population, plan):
    """Both sizes come from the recording, so that they differ in nothing else."""
    population.seed()
    directory, figures = population.sandbox.state, defaultdict(list, pods=population.size)
    with replayed(population, 0) as recording:
        empty = caching.fill(directory, recording.kubeconfig, 0)
    for label, size in (("small", population.size), ("large", 10 * population.size)):
        with replayed(population, size) as recording:
            for _ in range(plan.repeats):
                for measure, used in caching.fill(directory, recording.kubeconfig, size).items():
                    figures[f"{label} {measure}"].append(used - empty[measure])
        with replayed(population, size) as recording:
            figures[f"{label} events cpu"].append(_follow(directory, recording))
        with replayed(population, size) as recording:
            figures[f"{label} busy p99"] = _time_writes(directory, recording, plan)["busy p99"]
    return figures


def _follow(directory, recording):
    """Two events for each pod."""
    size = recording.size
    with watcher("ours", directory, recording.kubeconfig, "events", "", size) as ours:
        before = caching.cpu_after(ours, size)
        for rounds in (1, 2):
            for number in range(size):
                recording.change(number, f"round {rounds}")
            after = caching.cpu_after(ours, (rounds + 1) * size)
        return after - before


def _time_writes(directory, recording, plan):
    numbers = count()
    return caching.time_writes(
        directory,
        recording.kubeconfig,
        lambda stamp: recording.change(next(numbers), stamp),
        recording.size,
        plan.repeats,
    )
