"""The management client, for `show` and `<id> status`."""

import itertools
import re
import socket
import sys

from tests.e2e.images.stand_ins.arguments import connect_string, strict_parser

HEADINGS = {"NDB": "ndbd(NDB)", "MGM": "ndb_mgmd(MGM)", "API": "mysqld(API)"}
VERSION = "mysql-9.7.0 ndb-9.7.0"


def ask_status(servers):
    """The server that answered, and the fields of each node."""
    for server in servers:
        try:
            with socket.create_connection(server, 5) as link:
                link.sendall(b"get status\n\n")
                text = "".join(itertools.takewhile(str.strip, link.makefile()))
        except OSError:
            continue
        nodes = {}
        for node, name, value in re.findall(r"^node\.(\d+)\.(\w+): (.*)$", text, re.MULTILINE):
            nodes.setdefault(node, {})[name] = value
        return server, nodes
    sys.exit(f"Unable to connect with connect string: {','.join(f'{h}:{p}' for h, p in servers)}")


def show(nodes):
    print("Cluster Configuration\n---------------------")
    for node_type, heading in HEADINGS.items():
        listed = {number: node for number, node in nodes.items() if node["type"] == node_type}
        print(f"[{heading}]\t{len(listed)} node(s)")
        for number, node in listed.items():
            if node["status"] in ("NO_CONTACT", "UNKNOWN"):
                print(f"id={number} (not connected, accepting connect from any host)")
                continue
            starting = ", starting" if node["status"] == "STARTING" else ""
            group = f", Nodegroup: {node['node_group']}" if node_type == "NDB" else ""
            print(f"id={number}\t@{node['address']}  ({VERSION}{starting}{group})")
        print()


def status(number, nodes):
    if number not in nodes:
        sys.exit(f"Node {number} not found")
    words = {
        "STARTED": f"started ({VERSION})",
        "STARTING": f"starting (Last completed phase 0) ({VERSION})",
        "CONNECTED": "connected (Version 9.7.0)",
    }
    print(f"Node {number}: {words.get(nodes[number]['status'], 'not connected')}")


def main():
    parser = strict_parser("ndb_mgm")
    parser.add_argument("-c", "--ndb-connectstring", type=connect_string, default="localhost")
    parser.add_argument("-e", "--execute", type=str.lower, required=True)
    parser.add_argument("--connect-retries", type=int)
    options = parser.parse_args()
    command = re.fullmatch(r"show|(\d+) status", options.execute)
    if not command:
        parser.error(f"Invalid command: {options.execute}")
    (host, port), nodes = ask_status(options.ndb_connectstring.servers)
    print(f"Connected to management server at {host} port {port} (using cleartext)")
    if command[1]:
        status(command[1], nodes)
    else:
        show(nodes)
