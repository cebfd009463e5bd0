"""Builds the manager from the flags of `kubestage run`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import click
from loguru import logger

from controller.kube.cluster import Cluster
from controller.runtime import Controller, Election, Manager
from controller.runtime.errors import ConfigurationError, FlagError
from controller.runtime.journal.writer import DEFAULT_BYTES, Journal
from controller.runtime.operator import Launch, Ports
from informers import ServerError, TooManyRequests, Unreachable
from kubestage.cli.run import local_election, preflight
from kubestage.cli.run.crd_ownership import CrdCheck
from kubestage.cli.run.options import RunOptions, bind_address

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer


@contextmanager
def build_manager(options: RunOptions, cluster: Cluster, environ: Mapping[str, str]) -> Iterator[Manager]:
    """Yields a manager that is ready to run. Configuration errors are raised before anything is logged."""
    in_pod = cluster.config.in_cluster
    tracer = _tracer() if options.trace else None
    home = environ.get("CURRENT_NAMESPACE") or cluster.config.namespace
    chosen = options.chosen(environ)
    scopes = {name: options.namespaces(name, environ, home if in_pod else None) for name in chosen}
    parts = {name: settings_and_ports(name, options, cluster, environ, home) for name in chosen}
    groups = {
        name: options.registry.operator(name).controllers(settings) for name, (settings, _) in parts.items()
    }
    controllers = [controller for group in groups.values() for controller in group]
    crd_check = CrdCheck(cluster, groups, named=[name for name, named in chosen.items() if named])
    watched = next(iter(scopes.values()))
    election = election_of(options, watched[0] if watched and not in_pod else home)

    # In a pod, an unreachable server is an outage to wait out. Exiting would add a crash loop's delay.
    with suppress(Unreachable, ServerError, TooManyRequests) if in_pod else nullcontext():
        preflight.check_server(cluster)
        for name, group in groups.items():
            with suppress(ServerError, TooManyRequests):
                if crd_check.start_blocker(group[0]) is None:
                    preflight.check_watches(cluster, group, scopes[name])
        if options.shards and any(
            each.sharded and not scopes[name] for name in groups for each in groups[name]
        ):
            preflight.check_namespaces(cluster)
        if election and not in_pod:
            named = options.leader_election_namespace is not None
            election = local_election.for_local_run(election, cluster, scopes, named=named)
        if election:
            preflight.check_lease(cluster, election)

    namespaces = {controller.name: scopes[name] for name in groups for controller in groups[name]}

    def start_blocker(controller: Controller[Any]) -> str | None:
        optional = [controller] if controller.optional else []
        return crd_check.start_blocker(controller) or preflight.refused_watch(
            cluster, optional, namespaces[controller.name]
        )

    with _journal(options, controllers) as journal:
        manager = Manager(
            cluster,
            controllers,
            ports={kind: port for _, ports in parts.values() for kind, port in ports.items()},
            workers=options.workers,
            namespaces=namespaces,
            election=election,
            metrics_address=bind_address(options.metrics_bind_address, 8080, in_pod),
            probe_address=bind_address(options.health_probe_bind_address, 8081, in_pod),
            recorder=journal,
            tracer=tracer,
            start_blocker=start_blocker,
        )
        manager.listen()
        _announce(options, cluster, scopes)
        if options.shards and not any(controller.sharded for controller in controllers):
            logger.warning("--shards spreads no work, because none of these controllers is sharded")
        if election is None and not in_pod:
            local_election.warn_of_leaders(cluster, scopes)
        yield manager


def settings_and_ports(
    name: str, options: RunOptions, cluster: Cluster, environ: Mapping[str, str], home: str
) -> tuple[Any, Ports]:
    """One controller package's settings, and its ports to outside systems."""
    try:
        return options.registry.operator(name).configure(Launch(vars(options), environ, cluster, home))
    except FlagError as error:
        raise click.UsageError(str(error)) from None
    except ConfigurationError as error:
        raise click.ClickException(str(error)) from None


def election_of(options: RunOptions, default_namespace: str) -> Election | None:
    if not options.leader_elect:
        return None
    duration = options.leader_election_lease_duration
    return Election(
        options.leader_election_namespace or default_namespace,
        options.lease_name,
        lease_duration=duration,
        renew_deadline=duration * 2 / 3,
        # A longer lease must not slow the handover after a clean stop.
        retry_period=min(2.0, duration * 2 / 15),
        shards=options.shards,
    )


def _tracer() -> "Tracer":
    try:
        from opentelemetry import trace
    except ModuleNotFoundError:
        raise click.ClickException(
            "--trace needs opentelemetry-api, from kubestage's extra `tracing`"
        ) from None
    return trace.get_tracer("kubestage", version("kubestage"))


def _journal(
    options: RunOptions, controllers: Sequence[Controller[Any]]
) -> AbstractContextManager[Journal | None]:
    if options.journal is None:
        return nullcontext()
    size = options.journal_size * 2**20 if options.journal_size else DEFAULT_BYTES
    return closing(Journal(options.journal, controllers, max_bytes=size))


def _announce(options: RunOptions, cluster: Cluster, scopes: Mapping[str, Sequence[str]]) -> None:
    where = "; ".join(f"{name} in {', '.join(scope) or 'all namespaces'}" for name, scope in scopes.items())
    logger.info("kubestage {} on {}: {}", version("kubestage"), cluster.transport.host, where)
    if "ndb" in scopes and not options.operator_image:
        logger.info("NdbCluster pods need kubestage's image: name yours with --initializer-image")
    if options.cluster_scoped and options.watch_namespace:
        logger.warning("--watch-namespace has no effect beside --cluster-scoped")
