"""The flags that kubectl takes with any command: where to connect, as whom, and how long to wait."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import click

from controller.kube.auth.overrides import Overrides
from controller.kube.client import Api, Client, Request
from controller.kube.times import duration_seconds
from kubestage.cli.connection import Connection, connection_options


def seconds(ctx: click.Context, option: click.Parameter, text: str) -> float:
    try:
        if (value := duration_seconds(text)) >= 0:
            return value
    except (ValueError, OverflowError):
        pass
    raise click.BadParameter(f"{text!r} is not a duration such as 90s or 10m.")


def _text(*names: str, metavar: str, help: str) -> Callable[..., Any]:
    return click.option(*names, default="", metavar=metavar, help=help)


_OPTIONS = (
    _text("-s", "--server", metavar="URL", help="The same as --master."),
    _text("--cluster", metavar="NAME", help="The kubeconfig's cluster, in place of the context's."),
    _text("--user", metavar="NAME", help="The kubeconfig's user, in place of the context's."),
    _text("--as", "as_user", metavar="USER", help="Impersonate this user."),
    click.option("--as-group", "as_groups", multiple=True, metavar="GROUP", help="Impersonate this group."),
    _text("--as-uid", metavar="UID", help="Impersonate this UID."),
    _text("--token", metavar="TOKEN", help="A bearer token."),
    _text("--username", metavar="NAME", help="For basic authentication."),
    _text("--password", metavar="TEXT", help="For basic authentication."),
    _text("--client-certificate", metavar="FILE", help="The client's certificate."),
    _text("--client-key", metavar="FILE", help="Its key."),
    _text("--certificate-authority", metavar="FILE", help="The authority that vouches for the server."),
    _text("--tls-server-name", metavar="NAME", help="The name that the server's certificate must have."),
    click.option("--insecure-skip-tls-verify", is_flag=True, help="Do not check the server's certificate."),
    click.option(
        "--request-timeout", default="0", callback=seconds, metavar="TIME", help="The limit for each request."
    ),
    # These tune kubectl's own cache, compression and log. They are taken so that a script needs no edit.
    click.option("--cache-dir", hidden=True, expose_value=False),
    click.option("--disable-compression", is_flag=True, hidden=True, expose_value=False),
    click.option("-v", "--v", type=int, hidden=True, expose_value=False),
)


@dataclass(frozen=True)
class _TimeLimited:
    api: Api
    seconds: float

    def send(self, request: Request, timeout: float | None = None) -> bytes:
        return self.api.send(request, timeout or self.seconds)


def connected(command: Callable[..., int]) -> Callable[..., int]:
    """Adds the options, and passes the command a `client` and the context's `default_namespace`."""

    @connection_options
    @functools.wraps(command)
    def with_client(connection: Connection, server: str, request_timeout: float, **options: Any) -> int:
        overrides = Overrides(**{name: options.pop(name) for name in Overrides.__dataclass_fields__})
        with replace(connection, master=server or connection.master).open(overrides=overrides) as cluster:
            client = cluster.client
            if request_timeout:
                client = Client(_TimeLimited(client.api, request_timeout))
            return command(client=client, default_namespace=cluster.config.namespace, **options)

    for option in reversed(_OPTIONS):
        option(with_client)
    return with_client
