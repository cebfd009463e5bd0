"""What the stand-ins accept on their command lines."""

import argparse
import re
from typing import NamedTuple

PORT = 1186


class ConnectString(NamedTuple):
    node_id: int
    servers: list[tuple[str, int]]


def strict_parser(program):
    return argparse.ArgumentParser(prog=program, allow_abbrev=False, add_help=False)


def node_id(text):
    if not 1 <= int(text) <= 255:
        raise ValueError(text)
    return int(text)


def connect_string(text):
    words = text.split(",")
    own = node_id(words.pop(0).removeprefix("nodeid=")) if words[0].startswith("nodeid=") else 0
    servers = [re.fullmatch(r"([a-z0-9.-]+)(?::(\d+))?", word) for word in words]
    if not servers or not all(servers):
        raise ValueError(text)
    return ConnectString(own, [(server[1], int(server[2] or PORT)) for server in servers])
