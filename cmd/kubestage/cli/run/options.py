"""The flags of `kubestage run`, and the controllers and namespaces that they select."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import click

from kubestage.cli.connection import Connection
from kubestage.cli.names import DNS_LABEL
from kubestage.cli.registry import ControllerNames, Registry, load_option
from kubestage.cli.run.go_flags import Duration

_ID = click.IntRange(0, 2**31 - 1)


def _option(*names: str, **details: Any) -> Callable[[Any], Any]:
    return click.option(*names, show_default="default" in details, show_envvar=True, **details)


def _switch(name: str, *aliases: str, **details: Any) -> Callable[[Any], Any]:
    return _option(f"--{name}/--no-{name}", *aliases, **details)


OPTIONS = (
    load_option,
    _option(
        "--controllers",
        type=ControllerNames(),
        help="Default: the loaded ones, or those whose installed CRD is ours. Name one that has upstream's CRD.",
    ),
    _option("--workers", type=click.IntRange(1, 1024), default=4, metavar="N", help="For each controller."),
    _option("--watch-namespace", metavar="A,B", help="Watch only these namespaces. Default: all."),
    _switch(
        "cluster-scoped",
        default=None,
        help="Watch all namespaces, or else only --watch-namespace or the pod's own.",
    ),
    _switch(
        "leader-elect",
        "--enable-leader-election",
        default=True,
        envvar="DD_LEADER_ELECTION_ENABLED",
        help="Work only while holding a Lease. Without one, it also works beside another kubestage.",
    ),
    _option(
        "--leader-election-namespace",
        metavar="NAME",
        help="Default: the pod's own; outside a pod the first watched one, or the context's.",
    ),
    _option(
        "--leader-election-id",
        metavar="NAME",
        help="The Lease's name. Default: kubestage, or that of the first loaded controller.",
    ),
    _option(
        "--leader-election-lease-duration",
        type=Duration(),
        default="15s",
        envvar="DD_LEADER_ELECTION_LEASE_DURATION",
        help="How long a standby waits for a silent leader.",
    ),
    _option(
        "--shards",
        type=click.IntRange(0, 1024),
        default=0,
        metavar="N",
        help="Let all replicas work: they share out N shards of the namespaces. 0 leaves all work to one.",
    ),
    _option(
        "--metrics-bind-address",
        "--metrics-addr",
        metavar="HOST:PORT",
        help="Default: :8080 in a pod, else 127.0.0.1:8080. 0 turns it off.",
    ),
    _option(
        "--health-probe-bind-address",
        metavar="HOST:PORT",
        help="Default: :8081 in a pod, else 127.0.0.1:8081. 0 turns it off.",
    ),
    _option(
        "--kube-api-qps",
        type=click.FloatRange(0, 1e6),
        metavar="N",
        help="Requests a second. Default: no limit.",
    ),
    _option("--kube-api-burst", type=click.IntRange(1), metavar="N", help="Default: twice --kube-api-qps."),
    _option(
        "--log-level",
        "--loglevel",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
    ),
    _option("--log-format", type=click.Choice(["text", "json"]), default="text"),
    _option(
        "--journal",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Record each sync, for `kubestage replay`. Secrets, variables, commands and scripts are hidden.",
    ),
    _option(
        "--journal-size",
        type=click.IntRange(1),
        metavar="MIB",
        help="For all its files together. Default: 256.",
    ),
    _option(
        "--trace", is_flag=True, help="Make OpenTelemetry spans. It needs the extra `tracing`, and an SDK."
    ),
    _option("--v", "verbosity", type=click.IntRange(0), default=0, hidden=True),
    _option(
        "--initializer-image",
        "operator_image",
        envvar="NDB_OPERATOR_IMAGE",
        callback=lambda context, option, text: text or None,
        metavar="IMAGE",
        help="ndb: kubestage's image, from which database pods run their initializer.",
    ),
    _option(
        "--initializer-pull-secret",
        "operator_image_pull_secret",
        envvar="NDB_OPERATOR_IMAGE_PULL_SECRET_NAME",
        metavar="NAME,...",
        help="ndb: the Secrets to pull that image with.",
    ),
    _option(
        "--cluster-domain", default="cluster.local", metavar="NAME", help="ndb: the cluster's DNS domain."
    ),
    _option(
        "--operator-pod-label",
        "operator_pod_labels",
        multiple=True,
        callback=lambda context, option, texts: _labels(texts),
        metavar="KEY=VALUE",
        help="ndb: a label of this pod, by which NetworkPolicies admit it. Default: its whole namespace.",
    ),
    _switch(
        "enable-security-context", default=False, help="ndb: run database pods as a user other than root."
    ),
    _switch("use-platform-assigned-ids", default=False, help="ndb: leave the next three to the platform."),
    _option("--run-as-user", type=_ID, default=27, metavar="ID", help="ndb: the user of database pods."),
    _option("--run-as-group", type=_ID, default=27, metavar="ID", help="ndb: their group."),
    _option("--fs-group", type=_ID, default=27, metavar="ID", help="ndb: the group of their volumes."),
    _option(
        "--feature-gates",
        "--xset-feature-gates",
        multiple=True,
        metavar="GATE=BOOL,...",
        help="collaset: turn feature gates on or off.",
    ),
    _option(
        "--webhook-allowed-host",
        "webhook_allowed_hosts",
        multiple=True,
        metavar="HOST",
        help="collaset: lets rules' webhooks call this host, or *.DOMAIN. Default: only the cluster's Services.",
    ),
    _switch(
        "webhook-fail-open",
        default=False,
        help="collaset: let pods pass a failing webhook whose failurePolicy is Ignore.",
    ),
    _option(
        "--datadogSLOEnabled/--no-datadogSLOEnabled",
        "slo_enabled",
        default=None,
        help="slo: add it to the controllers, or take it out. [env var: DD_SLO_CONTROLLER_ENABLED]",
    ),
    _option(
        "--datadog-keys-dir",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="slo: holds the files api-key and app-key. Default: $DD_API_KEY and $DD_APP_KEY.",
    ),
    _option(
        "--slo-settle-window",
        "settle_window",
        type=Duration(),
        help="slo: how long a create without a reply may take to show in Datadog. Default: 120s.",
    ),
    _option(
        "--slo-sweep",
        "sweep",
        type=click.Choice(["delete", "report"]),
        help="slo: what to do with a duplicate that our own create provably made. Default: delete.",
    ),
)


@dataclass(frozen=True)
class RunOptions:
    """The parsed flags. One that is named like a field of a controller's `Settings` sets it."""

    connection: Connection
    registry: Registry
    controllers: tuple[str, ...] | None
    workers: int
    watch_namespace: str | None
    cluster_scoped: bool | None
    leader_elect: bool
    leader_election_namespace: str | None
    leader_election_id: str | None
    leader_election_lease_duration: float
    shards: int
    metrics_bind_address: str | None
    health_probe_bind_address: str | None
    kube_api_qps: float | None
    kube_api_burst: int | None
    log_level: str
    log_format: Literal["text", "json"]
    journal: Path | None
    journal_size: int | None
    trace: bool
    verbosity: int
    operator_image: str | None
    operator_image_pull_secret: str | None
    cluster_domain: str
    operator_pod_labels: dict[str, str]
    enable_security_context: bool
    use_platform_assigned_ids: bool
    run_as_user: int
    run_as_group: int
    fs_group: int
    feature_gates: tuple[str, ...]
    webhook_allowed_hosts: tuple[str, ...]
    webhook_fail_open: bool
    slo_enabled: bool | None
    datadog_keys_dir: Path | None
    settle_window: float | None
    sweep: str | None

    def __post_init__(self) -> None:
        if self.kube_api_burst and not self.kube_api_qps:
            raise click.UsageError("--kube-api-burst needs --kube-api-qps.")
        if self.shards and not self.leader_elect:
            raise click.UsageError("--shards needs --leader-elect.")
        if self.journal_size and not self.journal:
            raise click.UsageError("--journal-size needs --journal.")

    @property
    def lease_name(self) -> str:
        """A user's controllers get a Lease of their own, or they would stand by for an installed kubestage."""
        loaded = (name for name in self.controllers or self.registry.loaded if name in self.registry.loaded)
        return self.leader_election_id or next(loaded, "kubestage")

    def chosen(self, environ: Mapping[str, str]) -> dict[str, bool]:
        """The controllers to run, each with whether the user named it."""
        named = self.controllers or tuple(self.registry.loaded)
        chosen = dict.fromkeys(named or self.registry.default_names, bool(named))
        slo = self.slo_enabled
        if slo is None and not named and (text := environ.get("DD_SLO_CONTROLLER_ENABLED")):
            try:
                slo = click.BOOL.convert(text, None, None)
            except click.BadParameter:
                raise click.UsageError(
                    f"DD_SLO_CONTROLLER_ENABLED takes true or false, not {text!r}."
                ) from None
        if slo:
            chosen["slo"] = True
        elif slo is False:
            chosen.pop("slo", None)
        if not chosen:
            raise click.UsageError("no controller is left to run.")
        return chosen

    def namespaces(self, name: str, environ: Mapping[str, str], own: str | None) -> tuple[str, ...]:
        """The namespaces that a controller watches; empty for all. `own` is the pod's, or None outside a pod."""
        flagged = self.watch_namespace is not None or self.cluster_scoped is not None
        variables = ("DD_SLO_WATCH_NAMESPACE", "WATCH_NAMESPACE") if name == "slo" else ("WATCH_NAMESPACE",)
        # The Operator Lifecycle Manager sets the variable and cannot change the flags, so in a pod it wins.
        if own is not None or not flagged:
            for variable in variables:
                if environ.get(variable):
                    return _namespaces(environ[variable], variable)
        if self.cluster_scoped:
            return ()
        if self.watch_namespace:
            return _namespaces(self.watch_namespace, "--watch-namespace")
        if self.cluster_scoped is None:
            return ()
        if own is None:
            raise click.UsageError("outside a pod, -cluster-scoped=false needs --watch-namespace.")
        return (own,)


def bind_address(given: str | None, port: int, in_pod: bool) -> str | None:
    if given is None:
        return f":{port}" if in_pod else f"127.0.0.1:{port}"
    return None if given in ("0", "") else given


def _namespaces(text: str, origin: str) -> tuple[str, ...]:
    # A list of nothing but commas must not come to mean every namespace.
    names = [name.strip() for name in text.split(",") if name.strip()] or [text]
    for name in names:
        if not DNS_LABEL.fullmatch(name):
            raise click.UsageError(f"{name!r} in {origin} cannot be the name of a namespace.")
    return tuple(dict.fromkeys(names))


def _labels(texts: Iterable[str]) -> dict[str, str]:
    from informers import InvalidSelector, Selector  # imported late, to keep --help quick

    labels = {}
    for text in texts:
        key, equals, labels[key] = text.partition("=")
        if not equals:
            raise click.BadParameter(f"{text!r} is not KEY=VALUE.")
    try:
        Selector.of(labels)
    except InvalidSelector as error:
        raise click.BadParameter(f"{error}.") from None
    return labels
