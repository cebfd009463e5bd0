"""Finds a user's mistakes before anything starts. Once running, the same failures are only retried."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from controller.kube.cluster import Cluster
from controller.kube.discovery import is_served
from controller.kube.resources import LEASES
from controller.runtime import Controller, Election
from controller.runtime.manager.shards import NAMESPACE_NAMES
from controller.runtime.manifests.rbac import watched_by
from informers import (
    AlreadyExists,
    BadRequest,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Scope,
    ServerError,
    TooManyRequests,
)


def check_server(cluster: Cluster) -> None:
    if not is_served(cluster.transport, LEASES):
        raise click.ClickException(f"{cluster.transport.host} does not answer like a Kubernetes API server")


def check_watches(
    cluster: Cluster, controllers: Sequence[Controller[Any]], namespaces: Sequence[str]
) -> None:
    if refusal := refused_watch(cluster, [each for each in controllers if not each.optional], namespaces):
        remedy = "Grant the rights that the chart grants, or narrow --watch-namespace or --controllers."
        raise click.ClickException(f"{refusal}\n{remedy}")


def refused_watch(
    cluster: Cluster, controllers: Sequence[Controller[Any]], namespaces: Sequence[str]
) -> str | None:
    resources = [resource for controller in controllers for resource in watched_by(controller)]
    for resource in dict.fromkeys(resources):
        for namespace in namespaces if namespaces and resource.namespaced else [""]:
            try:
                with suppress(NotFound):  # a missing CRD is waited for
                    cluster.transport.list_page(Scope(resource, namespace, metadata_only=True), limit=1)
            except Forbidden as error:
                return str(error)
    return None


def check_namespaces(cluster: Cluster) -> None:
    try:
        with suppress(ServerError, TooManyRequests):
            cluster.transport.list_page(NAMESPACE_NAMES, limit=1)
    except Forbidden as error:
        remedy = (
            "--shards needs `list` and `watch` on namespaces, which the chart grants if you set `shards`."
        )
        raise click.ClickException(f"{error}\n{remedy}") from None


def check_lease(cluster: Cluster, election: Election) -> None:
    try:
        with suppress(AlreadyExists, Conflict, ServerError, TooManyRequests):
            if cluster.client.get(LEASES, election.namespace, election.name) is None:
                metadata = {"namespace": election.namespace, "name": election.name}
                cluster.client.create(LEASES, {"metadata": metadata}, dry_run=True)
            if election.shards:
                with suppress(NotFound):
                    cluster.client.patch(LEASES, election.namespace, election.name, {}, dry_run=True)
    except (Forbidden, NotFound, Invalid, BadRequest) as error:
        remedy = "Change --leader-election-namespace or --leader-election-id."
        remedy += " With --shards, the right to patch the lease is needed too." if election.shards else ""
        raise click.ClickException(f"cannot use {election}: {error}\n{remedy}") from None
