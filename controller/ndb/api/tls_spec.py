"""The fields of an NdbCluster that concern TLS."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from controller.runtime.schema import LIST_ATOMIC
from informers import View

#: What a certificate is for: the links between the nodes, or the SQL servers' client port.
Use = Literal["nodes", "sql"]

_OWN_SECRET = (
    "A Secret with `tls.crt`, `tls.key` and `ca.crt`, as cert-manager writes it. Generated if unset."
)


class NodeTls(View, frozen=True):
    """TLS between the nodes."""

    enabled: Annotated[
        bool | None,
        Meta(
            description="Whether the nodes require TLS. If unset, a new cluster does, and a running one stays as "
            "it is. A change takes two rolling restarts."
        ),
    ] = None
    secret_name: Annotated[str, Meta(description=_OWN_SECRET)] = ""


class SqlTls(View, frozen=True):
    """TLS for SQL clients. The servers have a certificate if the nodes use TLS, or if any of these fields is set."""

    required: Annotated[bool, Meta(description="Refuses clients that do not use TLS.")] = False
    secret_name: Annotated[str, Meta(description=_OWN_SECRET)] = ""
    dns_names: Annotated[
        tuple[str, ...],
        Meta(
            max_length=32,
            description="Names that clients use besides the Services', such as a load balancer's.",
        ),
    ] = ()


class CertificateStatus(View, frozen=True):
    """The oldest certificate that is still in use for one purpose."""

    use: Use
    expires: datetime
    renewal_due: datetime
    authority_expires: datetime
    client_secret_name: Annotated[str, Meta(description="The Secret that clients mount.")]


Certificates = Annotated[tuple[CertificateStatus, ...], LIST_ATOMIC]
