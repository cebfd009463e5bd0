"""The certificates that simulated nodes start with, and which nodes can connect to each other."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from datetime import datetime
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from controller.sandbox.ndb.model.config import Config
from controller.sandbox.ndb.model.state import Certificate, ClientTls, Exit, Host, Process, Risk
from controller.sandbox.ndb.pods.launch import Command, host_of, text
from controller.sandbox.ndb.pods.run import Run, Wait

_FIRST_VERSION = (8, 3, 0)
_SEARCH_PATH = "--ndb-tls-search-path"


def join(
    run: Run, command: Command, program: str, config: Config | None
) -> Generator[Wait, None, Host | Exit]:
    """Waits until the program could connect to the running nodes, and returns its host with its certificate."""
    host, cluster = host_of(run.container), run.site.cluster
    if directory := command.option(_SEARCH_PATH):
        if host.version < _FIRST_VERSION:
            return Exit(1, f"{command.program}: [ERROR] unknown variable '{_SEARCH_PATH[2:]}={directory}'")
        found = _read(run, f"{directory}/{program}-cert", f"{directory}/{program}-private-key")
        if found and accepts(found, found, run.site.wall_clock()):
            host = replace(host, certificate=found)
    is_strict = command.option("--ndb-mgm-tls") == "strict" or (config is not None and config.requires_tls)
    if is_strict and host.certificate is None:
        return Exit(255, "Shutting down. This node does not have a valid TLS certificate.")

    def cut_off(peers: list[Process]) -> Iterator[Process]:
        return (peer for peer in peers if not _can_link(host, is_strict, peer, run.site.wall_clock()))

    while any(cut_off([*cluster.servers, *cluster.data_nodes])):
        yield Wait.CLUSTER
    if program == "ndb-data-node" and cluster.database is not None:
        for peer in cut_off([*cluster.sql_nodes]):
            cluster.risks.append(
                Risk(cluster.now(), f"{peer.host.pod} cannot connect to {host.pod} over TLS")
            )
    return host


def for_clients(run: Run, command: Command) -> ClientTls | None:
    """What a SQL server offers its clients. The certificate that MySQL would make for itself is not simulated."""
    chain, key = command.option("--ssl-cert"), command.option("--ssl-key")
    if not chain or not key:
        return None
    is_required = command.option("--require-secure-transport") == "ON"
    return ClientTls(_read(run, chain, key), lambda: _read(run, chain, key), is_required)


def accepts(judge: Certificate, peer: Certificate, now: datetime) -> bool:
    """Whether the authorities in `judge`'s file vouch for the certificate of `peer`."""
    return any(since <= now < until for since, until in _vouched(judge.chain, peer.chain))


def _can_link(host: Host, is_strict: bool, peer: Process, now: datetime) -> bool:
    ours, theirs = host.certificate, peer.host.certificate
    if ours and theirs:
        return accepts(ours, theirs, now) and accepts(theirs, ours, now)
    # A SQL server has no setting of its own, and keeps that of the configuration which it started with.
    is_demanded = peer.config is not None and peer.config.requires_tls
    return not is_demanded and not is_strict


@lru_cache(64)
def _vouched(trusted: str, shown: str) -> list[tuple[datetime, datetime]]:
    """The time spans in which some chain leads from the shown certificate to a trusted root."""
    authorities = x509.load_pem_x509_certificates(trusted.encode())[1:]
    leaf = x509.load_pem_x509_certificates(shown.encode())[0]
    short = [[leaf, issuer] for issuer in authorities if _has_issued(issuer, leaf)]
    long = [[*chain, issuer] for chain in short for issuer in authorities if _has_issued(issuer, chain[-1])]
    return [
        (max(each.not_valid_before_utc for each in chain), min(each.not_valid_after_utc for each in chain))
        for chain in short + long
        if _has_issued(chain[-1], chain[-1])
    ]


def _has_issued(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, InvalidSignature):
        return False
    return True


def _read(run: Run, chain_file: str, key_file: str) -> Certificate | None:
    chain, key = text(run.container, chain_file), text(run.container, key_file)
    return Certificate(chain, key) if chain and key else None
