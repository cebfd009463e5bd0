"""Whether the API server serves a resource. Every account may ask, so namespaced rights are enough."""

import msgspec

from controller.kube.http.calls import group_path
from controller.kube.http.transport import Transport
from informers import NotFound, Resource, ServerError

_TIMEOUT = 10.0


class _Served(msgspec.Struct):
    name: str


class _ResourceList(msgspec.Struct):
    resources: list[_Served]


def is_served(transport: Transport, resource: Resource) -> bool:
    try:
        listed = msgspec.json.decode(transport.get_path(group_path(resource), _TIMEOUT), type=_ResourceList)
    except NotFound:
        return False
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise ServerError(f"{transport.host} does not answer like a Kubernetes API server") from None
    return any(served.name == resource.plural for served in listed.resources)
