"""The data node. Its files hold no rows, only the identity of the database and of the key that opens them."""

import contextlib
import hashlib
import json
import signal
import socket
import sys
import threading
import time
import uuid
from pathlib import Path

from controller.sandbox.ndb.config import DATA, parse
from tests.e2e.images.stand_ins.arguments import connect_string, node_id, strict_parser
from tests.e2e.images.stand_ins.links import Links, die, say, send

START_SECONDS = 2


def read_options():
    parser = strict_parser("ndbmtd")
    parser.add_argument("-c", "--ndb-connectstring", type=connect_string, required=True)
    parser.add_argument("--ndb-nodeid", type=node_id, required=True)
    parser.add_argument("--foreground", action="store_true", required=True)
    parser.add_argument("--initial", action="store_true")
    password = parser.add_mutually_exclusive_group()
    password.add_argument("--filesystem-password")
    password.add_argument("--filesystem-password-from-stdin", action="store_true")
    options = parser.parse_args()
    if options.filesystem_password_from_stdin:
        options.filesystem_password = sys.stdin.readline().removesuffix("\n")
    return options


def open_files(path, own, options):
    """The key for the files, and the database that they hold, if any."""
    key = None
    if own.values["EncryptedFileSystem"]:
        if not options.filesystem_password:
            die(255, "EncryptedFileSystem is set, but no password was given")
        key = hashlib.sha256(options.filesystem_password.encode()).hexdigest()
    if options.initial:
        path.unlink(missing_ok=True)
    if not path.exists():
        return key, None
    files = json.loads(path.read_text())
    if files["key"] != key:
        die(255, "The file system was written with other encryption; that takes an initial restart")
    return key, files["database"]


def address_of(node):
    return node.host, node.values["ServerPort"]


def tell_partners(listener, state):
    while True:
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            send(connection, state)


def ask(partner):
    with contextlib.suppress(OSError, ValueError), socket.create_connection(address_of(partner), 2) as link:
        return json.loads(link.makefile().readline())
    return None


def find_database(own_state, partners):
    """A running partner's; or, once all are there, that of whoever has files; or else a new and empty one."""
    while True:
        states = [ask(partner) for partner in partners]
        if running := [state["running"] for state in states if state and state["running"]]:
            return running[0]
        if all(states):
            states.append(own_state)
            return min([state["files"] for state in states if state["files"]] or [s["fresh"] for s in states])
        time.sleep(0.3)


def main():
    options = read_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    links = Links(options.ndb_nodeid, DATA, options.ndb_connectstring.servers, "STARTING")
    links.admitted.wait()
    config = parse(links.config_ini)
    own = config.nodes[options.ndb_nodeid]
    path = Path(own.values["DataDir"], f"ndb_{own.id}_fs")
    key, on_disk = open_files(path, own, options)

    state = {"files": on_disk, "fresh": uuid.uuid4().hex, "running": None}
    listener = socket.create_server(("", address_of(own)[1]))
    threading.Thread(target=tell_partners, args=(listener, state), daemon=True).start()
    database = find_database(state, [n for n in config.of_type(DATA) if n.group == own.group and n != own])
    if on_disk not in (None, database):
        die(255, "The file system belongs to another cluster")

    time.sleep(START_SECONDS)
    path.write_text(json.dumps({"database": database, "key": key, "DataMemory": own.values["DataMemory"]}))
    state["running"] = database
    links.status = "STARTED"
    say(f"Node {own.id} started with configuration {config.generation}")
    signal.pause()
