"""A set beside a mutating webhook, a late create and a deleted claim, on a real API server and scheduler."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from controller.collaset import Settings, controllers
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.kube.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime.conditions import find_condition, stored_status
from informers import AlreadyExists, NotFound, Resource
from tests.support.collaset import manifests as m
from tests.support.sandbox.polling import eventually

WEBHOOKS = Resource(
    "admissionregistration.k8s.io",
    "v1",
    "mutatingwebhookconfigurations",
    "MutatingWebhookConfiguration",
    namespaced=False,
)
RELABEL = [{"op": "add", "path": "/metadata/labels/app", "value": "other"}]
UNSCHEDULABLE = [{"op": "add", "path": "/spec/nodeSelector", "value": {"no": "node"}}]


class Review(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        patch = base64.b64encode(json.dumps(self.server.patch).encode()).decode()
        response = {
            "uid": review.pop("request")["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": patch,
        }
        body = json.dumps({**review, "response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def webhook(sandbox, client, namespace):
    """A server that applies its `patch` to each new pod of the namespace."""
    keys, tls = sandbox.control_plane.credentials, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(keys.cert_file, keys.key_file)
    with ThreadingHTTPServer(("127.0.0.1", 0), Review) as server:
        server.socket, server.patch = tls.wrap_socket(server.socket, server_side=True), RELABEL
        threading.Thread(target=server.serve_forever, args=(0.02,), name="webhook", daemon=True).start()
        hook = {
            "name": "rewrite.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}/",
                "caBundle": base64.b64encode(Path(keys.ca_file).read_bytes()).decode(),
            },
        }
        client.create(WEBHOOKS, {"metadata": {"name": namespace}, "webhooks": [hook]})
        probe = {
            "metadata": {"name": "probe", "namespace": namespace, "labels": {"app": "web"}},
            "spec": {"containers": [{"name": "app", "image": "app:v1"}]},
        }
        eventually(lambda: client.create(PODS, probe, dry_run=True).labels["app"] == "other")
        yield server
        client.delete(WEBHOOKS, "", namespace)
        server.shutdown()


def test_a_set_explains_and_outlasts_a_rewritten_label_a_late_create_and_a_deleted_claim(
    webhook, client, namespace, operator, apply
):
    def condition(kind):
        return find_condition(stored_status(client.get(names.COLLA_SETS, namespace, "web")), kind) or {}

    def pods():
        return [Pod(obj) for obj in client.list(PODS, namespace) if not obj.deleting]

    def claims():
        return client.list(PERSISTENT_VOLUME_CLAIMS, namespace)

    operator(controllers(Settings()))
    apply(m.colla_set(1, m.DATA))
    eventually(lambda: condition("Stuck").get("reason") == "ChangedByAdmission")
    assert "its label app is set to 'other'" in condition("Stuck")["message"]
    assert (pods(), len(claims())) == ([], 1)

    webhook.patch = UNSCHEDULABLE
    (pending,) = eventually(lambda: [pod for pod in pods() if pod.trouble])
    (claim,) = claims()
    sent = {"name": claim.name, "generateName": "web-data-", "namespace": namespace}
    with pytest.raises(AlreadyExists):
        client.create(PERSISTENT_VOLUME_CLAIMS, {"metadata": sent, "spec": m.claim()["spec"]})

    webhook.patch = []
    client.delete(PERSISTENT_VOLUME_CLAIMS, namespace, claim.name)
    eventually(lambda: condition("Synced")["status"] == "True")
    ((pod,), (new,)) = pods(), claims()
    assert (pod.uid != pending.uid, new.uid != claim.uid, pod.claims) == (True, True, {"data": new.name})


@pytest.mark.parametrize("group", [names.COLLA_SETS.group, "absent.example.com"])
def test_a_kind_without_a_crd_is_named(client, group):
    with pytest.raises(NotFound, match=f"the kind Absent .* the CRD absents.{group} installed"):
        client.create(
            Resource(group, "v1alpha1", "absents", "Absent"),
            {"metadata": {"name": "a", "namespace": "default"}},
        )
