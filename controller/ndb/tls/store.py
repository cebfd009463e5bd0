"""The certificates of a cluster, as two Secrets hold them. Either restores the other.

Each has a number, and its entries never change: `nodes-2.crt`, `nodes-2.key` and so on. An entry such as
`nodes-2-1.pem` is a bundle that was made from several of them.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from controller.kube.pods import PodAddress
from controller.ndb import passwords
from controller.ndb.api.names import NodeType
from controller.ndb.api.tls_spec import Use
from controller.ndb.clients.secure import Credentials, ManagementAddress, SqlAddress
from controller.ndb.state.observed import Pod
from controller.ndb.tls.certificates import Identity
from informers import Object

_ENTRY = re.compile(r"(nodes|sql)((?:-[0-9]{1,9})+)\..+")
_SUFFIXES = {
    "certificate": "crt",
    "key": "key",
    "authorities": "ca.crt",
    "authority_key": "ca.key",
    "requested": "requested",
}
_NEEDED = {"certificate", "key", "authorities"}


@dataclass(frozen=True)
class Store:
    entries: passwords.Values

    @classmethod
    def of(cls, *secrets: Object | None) -> "Store":
        """Where the Secrets differ, the last one counts."""
        return cls({name: value for secret in secrets for name, value in passwords.values_of(secret).items()})

    def numbers(self, use: Use) -> list[int]:
        return sorted({number for name in self.entries for number in _numbers_in(name, use)})

    def identities(self, use: Use) -> Mapping[int, Identity]:
        """By rising number."""
        return self._identities[use]

    @cached_property
    def _identities(self) -> dict[Use, dict[int, Identity]]:
        return {use: self._read(use) for use in get_args(Use)}

    def _read(self, use: Use) -> dict[int, Identity]:
        found = {}
        for number in self.numbers(use):
            names = {field: f"{use}-{number}.{suffix}" for field, suffix in _SUFFIXES.items()}
            fields = {field: self.entries[name] for field, name in names.items() if name in self.entries}
            if fields.keys() >= _NEEDED:
                found[number] = Identity(**fields)
        return found

    def entries_beyond(self, use: Use, kept: Collection[int]) -> list[str]:
        """The entries that belong to, or were made from, any certificate other than these."""
        return [name for name in self.entries if not set(_numbers_in(name, use)) <= set(kept)]

    def address_of(self, pod: Pod) -> PodAddress:
        """The pod's address, with what it takes to connect. A management server is shown its own certificate."""
        place = pod.address.namespace, pod.address.name, pod.address.ip
        if pod.node_type is NodeType.SQL and pod.tls.sql:
            return SqlAddress(*place, tuple(each.certificate for each in self.identities("sql").values()))
        if pod.node_type is NodeType.MANAGEMENT and self.entries.keys() >= {pod.tls.bundle, pod.tls.key}:
            return ManagementAddress(
                *place, Credentials(self.entries[pod.tls.bundle], self.entries[pod.tls.key])
            )
        return pod.address


def entries_of(use: Use, number: int, identity: Identity) -> passwords.Values:
    values = {suffix: getattr(identity, field) for field, suffix in _SUFFIXES.items()}
    return {f"{use}-{number}.{suffix}": value for suffix, value in values.items() if value is not None}


def _numbers_in(name: str, use: Use) -> list[int]:
    match = _ENTRY.fullmatch(name)
    return [int(number) for number in match[2].split("-")[1:]] if match and match[1] == use else []
