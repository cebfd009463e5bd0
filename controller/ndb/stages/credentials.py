"""The generated Secrets, the operator's copies of them, and the root account."""

import json
from collections.abc import Collection

from controller.kube.resources import SECRETS
from controller.ndb import passwords, proposal
from controller.ndb.actions import sql_servers
from controller.ndb.actions.children import annotate, save_secret
from controller.ndb.api.names import PASSWORD_KEY, ROOT_HOST, ROOT_HOSTS, NodeType
from controller.ndb.clients.sql.port import Sql, SqlLogin
from controller.ndb.context import NdbContext
from controller.ndb.decide import data_loss
from controller.ndb.manifests import pod_template
from controller.ndb.passwords import APPLIED_ROOT, GENERATED_ROOT, OPERATOR
from controller.ndb.state.observed import Pod
from controller.runtime import Continue, Sensitive, StageResult, Terminal
from informers.stored_json import decode_stored


def ensure_secrets(ctx: NdbContext) -> StageResult:
    """Writes the generated Secrets. The copies come first, so any password that a pod was given can be restored."""
    names = ctx.names
    save_copies(ctx, {})
    copies = ctx.password_copies
    if OPERATOR not in copies:
        return Terminal(
            "PasswordLost",
            f"Secret {names.operator_secret} and its copy in {names.applied_secret} are both gone, and a new "
            "password would not open the existing account; create the Secret again with the account's password",
        )
    _save_generated(ctx, names.operator_secret, copies[OPERATOR])
    if not ctx.plan.spec.mysql_node.root_password_secret_name:
        _save_generated(ctx, names.generated_root_secret, copies[GENERATED_ROOT])
    if keys := {name: copies[name] for name in ctx.plan.keys if name in copies}:
        save_secret(ctx, names.keys_secret, keys)
    return Continue()


def _save_generated(ctx: NdbContext, name: str, password: Sensitive) -> None:
    """Writes a generated Secret, but leaves alone one that the user made with this same password."""
    found = ctx.referenced(SECRETS, name)
    is_users = found is not None and found.controller is None and ctx.child(SECRETS, name) is None
    if not (is_users and ctx.secret(name, PASSWORD_KEY) == password):
        save_secret(ctx, name, {PASSWORD_KEY: password})


def save_copies(ctx: NdbContext, keys: passwords.Values) -> None:
    names, copies = ctx.names, ctx.password_copies | keys
    # An edit of the operator's password is undone. Root's password is the user's to change.
    operator = copies.get(OPERATOR) or ctx.secret(names.operator_secret, PASSWORD_KEY)
    if operator or not _has_accounts(ctx):
        copies[OPERATOR] = operator or ctx.new_password()
    root = ctx.secret(pod_template.root_secret(names, ctx.plan), PASSWORD_KEY)
    if not ctx.plan.spec.mysql_node.root_password_secret_name:
        copies[GENERATED_ROOT] = root or copies.get(GENERATED_ROOT) or ctx.new_password()
    if root and ctx.child(SECRETS, names.applied_secret) is None and _has_accounts(ctx):
        # Assume that root has this password already: setting it could lock out whoever uses the real one.
        copies[APPLIED_ROOT] = root
    save_secret(ctx, names.applied_secret, copies)


def drop_unused_keys(ctx: NdbContext) -> None:
    unused = data_loss.keys_to_drop(ctx.plan, ctx.password_copies, ctx.nodes(NodeType.DATA), ctx.object)
    for secret in (ctx.names.keys_secret, ctx.names.applied_secret) if unused else ():
        if ctx.child(SECRETS, secret):
            save_secret(ctx, secret, dict.fromkeys(unused))
    if unused:
        message = f"Dropped the encryption keys that no data node's files use any longer: {', '.join(unused)}"
        ctx.event("KeyDropped", message, action="Delete")


def reconcile_root_account(ctx: NdbContext) -> StageResult:
    secret = pod_template.root_secret(ctx.names, ctx.plan)
    password = ctx.secret(secret, PASSWORD_KEY)
    if not password:
        return Terminal(
            "RootSecretMissing", f"there is no Secret {secret!r} with a value for the key {PASSWORD_KEY!r}"
        )
    if problem := proposal.root_password_problem(ctx, secret, password):
        return Terminal("RootPasswordRefused", problem)
    host = ctx.plan.spec.mysql_node.root_host or "%"
    _move_root(ctx, ctx.nodes(NodeType.SQL).ready, host, password)
    if ctx.password_copies.get(APPLIED_ROOT) != password:
        rotating = APPLIED_ROOT in ctx.password_copies
        # Clear the copy first, so that all servers are set again if the Secret changes back half way.
        save_secret(ctx, ctx.names.applied_secret, {APPLIED_ROOT: None})
        sql_servers.on_each(ctx, lambda port, login: port.set_root_password(login, host, password))
        save_secret(ctx, ctx.names.applied_secret, {APPLIED_ROOT: password})
        if rotating:
            ctx.event("RootPasswordChanged", f"Root has the password in Secret {secret}")
    if ctx.plan.spec.mysql_node.root_password_secret_name not in ("", ctx.names.generated_root_secret):
        _retire_generated_root(ctx, password)
    return Continue()


def _retire_generated_root(ctx: NdbContext, applied: Sensitive) -> None:
    """Discards root's old generated password, so that it does not return if the spec stops naming a Secret.

    The generated Secret gets an unused password and is not deleted, since older SQL pods refer to it.
    """
    names = ctx.names
    if ctx.password_copies.get(GENERATED_ROOT, applied) == applied:
        return
    if ctx.child(SECRETS, names.generated_root_secret):
        save_secret(ctx, names.generated_root_secret, {PASSWORD_KEY: ctx.new_password()})
    save_secret(ctx, names.applied_secret, {GENERATED_ROOT: None})


def restore_root(ctx: NdbContext, servers: list[Pod], hosts: Collection[str]) -> None:
    """Recreates root's account if it was created before but is not among the `hosts` that all `servers` report."""
    stateful_set = ctx.nodes(NodeType.SQL).stateful_set
    if stateful_set is None or not ctx.was_up:
        return
    applied = stateful_set.object.annotations.get(ROOT_HOST)
    secret = pod_template.root_secret(ctx.names, ctx.plan)
    password = ctx.password_copies.get(APPLIED_ROOT) or ctx.secret(secret, PASSWORD_KEY)
    if not password or (applied and applied.lower() in hosts):
        return
    # Clear the annotation first, so that the account still gets its rights if this is interrupted.
    annotate(ctx, stateful_set.object, {ROOT_HOST: None})
    host = ctx.plan.spec.mysql_node.root_host or "%"
    _move_root(ctx, servers, host, password)
    if applied and host.lower() not in hosts:
        ctx.event("RootRestored", f"Root at {host!r} was gone, and has been made again")


def _move_root(ctx: NdbContext, servers: list[Pod], host: str, password: Sensitive) -> None:
    """Moves our root account to `host`. Each host is first listed on a Secret that is retained with the volumes."""
    stateful_set = ctx.nodes(NodeType.SQL).stateful_set
    copies = ctx.child(SECRETS, ctx.names.applied_secret)
    if stateful_set is None or copies is None:
        raise LookupError("the earlier stages make both")
    applied = stateful_set.object.annotations.get(ROOT_HOST)
    others = sorted({*_hosts(copies.annotations.get(ROOT_HOSTS, "")), applied or host} - {host})
    if applied != host or others:
        save_secret(ctx, copies.name, {}, {ROOT_HOSTS: json.dumps([*others, host])})
        _ensure_root(ctx, servers, host, password, tuple(others))
        annotate(ctx, stateful_set.object, {ROOT_HOST: host})
    save_secret(ctx, copies.name, {}, {ROOT_HOSTS: json.dumps([host])})


def _ensure_root(
    ctx: NdbContext, servers: list[Pod], host: str, password: Sensitive, previous: tuple[str, ...]
) -> None:
    def ensure(port: Sql, login: SqlLogin) -> None:
        port.ensure_root(login, host, password, previous)

    sql_servers.on_any(ctx, ensure)
    # When NDB cannot pass the change on to the other servers, the statement succeeds all the same.
    outdated = {old.lower() for old in previous} - {host.lower(), "localhost"}
    for pod in servers:
        found = sql_servers.on(ctx, pod, lambda port, login: port.root_hosts(login))
        if host.lower() not in found or outdated.intersection(found):
            sql_servers.on(ctx, pod, ensure)


def _hosts(annotation: str) -> list[str]:
    return [host for host in decode_stored(annotation, list[object], ()) if isinstance(host, str)]


def _has_accounts(ctx: NdbContext) -> bool:
    """Whether MySQL accounts may exist already, perhaps on the volumes of an earlier cluster of this name."""
    retained = any(claim.bound for nodes in ctx.observed.values() for claim in nodes.claims)
    return ctx.was_up or retained or ctx.nodes(NodeType.SQL).stateful_set is not None
