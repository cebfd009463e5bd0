"""Real admission that gets in the way in one namespace. Each is a context manager, in force when it is entered."""

import base64
import json
import ssl
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from controller.kube.resources import CONFIG_MAPS, RESOURCE_QUOTAS
from informers import Invalid, Resource
from tests.support.sandbox.polling import eventually


def _registration(plural, kind):
    return Resource("admissionregistration.k8s.io", "v1", plural, kind, namespaced=False)


POLICIES = _registration("validatingadmissionpolicies", "ValidatingAdmissionPolicy")
BINDINGS = _registration("validatingadmissionpolicybindings", "ValidatingAdmissionPolicyBinding")
WEBHOOKS = _registration("mutatingwebhookconfigurations", "MutatingWebhookConfiguration")


NAME = "unhelpful-neighbour"
_MARK = "example.com/rewritten"
_TIMEOUT = 60


@contextmanager
def refusing_policy(client, namespace):
    """Refuses to create or update pods, StatefulSets and ConfigMaps. Gives the policy's name."""

    def refuses():
        try:
            _dry_run(client, namespace)
        except Invalid:
            return True
        return False

    match = {
        "namespaceSelector": _only(namespace),
        "resourceRules": _rules("pods", "statefulsets", "configmaps"),
    }
    policy = {"matchConstraints": match, "validations": [{"expression": "false", "message": "frozen"}]}
    with (
        _existing(client, POLICIES, "", spec=policy),
        _existing(client, BINDINGS, "", spec={"policyName": NAME, "validationActions": ["Deny"]}),
    ):
        eventually(refuses, _TIMEOUT)
        yield NAME


@contextmanager
def no_new_pods(client, namespace):
    with _existing(client, RESOURCE_QUOTAS, namespace, spec={"hard": {"pods": "0"}}):
        eventually(
            lambda: client.get(RESOURCE_QUOTAS, namespace, NAME).to_dict()["status"].get("used"), _TIMEOUT
        )
        yield


@contextmanager
def rewriting_webhook(sandbox, namespace):
    """Annotates objects, gives Service ports an `appProtocol`, and undoes changes of pods' images.

    Gives the set of the kinds that it has rewritten so far.
    """
    keys, client = sandbox.control_plane.credentials, sandbox.client
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(keys.cert_file, keys.key_file)
    with ExitStack() as stack:
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Review))
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.rewritten = set()
        threading.Thread(target=server.serve_forever, name="webhook", daemon=True).start()
        stack.callback(server.shutdown)
        webhook = {
            "name": "rewrite.example.com",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}/",
                "caBundle": base64.b64encode(keys.ca_file.read_bytes()).decode(),
            },
            "namespaceSelector": _only(namespace),
            "rules": _rules("pods", "services", "statefulsets", "configmaps"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            # The API server goes on calling it for a moment after its deletion.
            "failurePolicy": "Ignore",
        }
        stack.enter_context(_existing(client, WEBHOOKS, "", webhooks=[webhook]))
        eventually(lambda: _MARK in _dry_run(client, namespace).annotations, _TIMEOUT)
        yield server.rewritten


class _Review(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        if not request.get("dryRun"):
            self.server.rewritten.add(request["kind"]["kind"])
        values = _rewrites(request["kind"]["kind"], request.get("oldObject"), request["object"])
        patch = [{"op": "add", "path": path, "value": value} for path, value in values]
        review["response"] = {
            "uid": request["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
        }
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _rewrites(kind, old, new):
    """The JSON pointers to set, each with its value."""
    yield "/metadata/annotations", new["metadata"].get("annotations", {}) | {_MARK: "true"}
    if kind == "Service":
        for number in range(len(new["spec"].get("ports", ()))):
            yield f"/spec/ports/{number}/appProtocol", "tcp"
    if kind == "Pod" and old:
        for number, container in enumerate(old["spec"]["containers"]):
            yield f"/spec/containers/{number}/image", container["image"]


@contextmanager
def _existing(client, resource, namespace, **fields):
    metadata = {"name": NAME} | ({"namespace": namespace} if namespace else {})
    client.create(resource, {"metadata": metadata, **fields})
    try:
        yield
    finally:
        client.delete(resource, namespace, NAME)


def _dry_run(client, namespace):
    return client.create(CONFIG_MAPS, {"metadata": {"namespace": namespace, "name": NAME}}, dry_run=True)


def _only(namespace):
    return {"matchLabels": {"kubernetes.io/metadata.name": namespace}}


def _rules(*plurals):
    scope = {"apiGroups": ["", "apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"]}
    return [scope | {"resources": list(plurals)}]
