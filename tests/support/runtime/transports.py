"""A transport to a server that the test started, and requests to send through it."""

from controller.kube.auth.credentials import ClusterConfig, Credentials, Identity
from controller.kube.client import Request
from controller.kube.http.transport import Transport
from controller.kube.resources import PODS
from informers import Scope

READ = Request("get", PODS, "shop", "web")
WRITE = Request("create", PODS, "shop", "web", body={"metadata": {"name": "web"}})


def transport_to(url, **options):
    return Transport(ClusterConfig(url, Credentials(lambda refused: Identity())), **options)


def watch(transport, scope=None, silence=30):
    return transport.watch(scope or Scope(PODS), resource_version="7", seconds=300, silence=silence)
