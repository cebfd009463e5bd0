"""How the schedule's controller logs in to a rehearsal's SQL server."""

from controller.kube.resources import PODS, SECRETS
from controller.ndb import passwords
from controller.ndb.api.names import Names, NodeType
from controller.ndb.clients.sql.port import SqlLogin
from controller.ndb.state.observed import read_pod
from controller.ndb.tls.store import Store
from controller.runtime import SyncContext
from informers import Object


def operator_login(ctx: SyncContext, cluster: Object) -> SqlLogin | None:
    """None until the server is ready."""
    names = Names(cluster.namespace, cluster.name)
    found = ctx.get(PODS, names.pod(NodeType.SQL, 0))
    if found is None or not (pod := read_pod(found)).ready:
        return None
    password = passwords.values_of(ctx.read(SECRETS, names.applied_secret)).get(passwords.OPERATOR)
    address = Store.of(ctx.read(SECRETS, names.certificates_secret)).address_of(pod)
    return SqlLogin(address, password) if password else None
