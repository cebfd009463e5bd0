"""Checks and drops the NDB options, becomes the real mysqld, and plays the engine's part beside it.

A server with the engine is ready once a system thread is "Waiting for event from ndbcluster". The image's
mysqld gives that name to an idle replication applier, so starting one makes the product's own query true.
"""

import os
import subprocess
import sys
import threading
import time

from controller.sandbox.ndb.config import API
from tests.e2e.images.stand_ins.arguments import connect_string, node_id, strict_parser
from tests.e2e.images.stand_ins.links import Links, say

MYSQL = "/opt/mysql"
# The server answers for this long before its engine is usable.
SETUP_SECONDS = 1
NOT_SERVING = {"--validate-config", "--help", "--initialize-insecure", "--version"}
START_APPLIER = "CHANGE REPLICATION SOURCE TO SOURCE_HOST = 'engine.invalid'; START REPLICA SQL_THREAD"


def read_options():
    parser = strict_parser("mysqld")
    parser.add_argument("--ndbcluster", action="store_true", required=True)
    parser.add_argument("--ndb-connectstring", type=connect_string, required=True)
    parser.add_argument("--ndb-cluster-connection-pool", type=int, default=1, dest="pool")
    parser.add_argument(
        "--ndb-cluster-connection-pool-nodeids",
        type=lambda text: {node_id(word) for word in text.split(",")},
        required=True,
        dest="ids",
    )
    options, others = parser.parse_known_args()
    if len(options.ids) != options.pool:
        parser.error(
            f"a pool of {options.pool} connections needs as many node ids, not {sorted(options.ids)}"
        )
    return options, others


def as_engine(statements):
    command = [f"{MYSQL}/bin/mysql", "--no-defaults", "--user=engine", f"--execute={statements}"]
    return subprocess.run(command, capture_output=True, text=True)


def leave_with(server_pid):
    while os.getppid() == server_pid:
        time.sleep(0.2)
    os._exit(0)


def play_engine(options, server_pid):
    threading.Thread(target=leave_with, args=(server_pid,)).start()
    pool = [Links(number, API, options.ndb_connectstring.servers, "CONNECTED") for number in options.ids]
    for links in pool:
        links.admitted.wait()
    while as_engine("DO 1").returncode:
        time.sleep(0.5)
    time.sleep(SETUP_SECONDS)
    say(as_engine(START_APPLIER).stderr or f"The simulated engine is set up, as node {sorted(options.ids)}")


def main():
    options, others = read_options()
    added = [f"--basedir={MYSQL}"]
    if NOT_SERVING.isdisjoint(others):
        added += ["--skip-replica-start", "--init-file=/etc/engine.sql"]
        server_pid = os.getpid()
        if os.fork() == 0:
            play_engine(options, server_pid)
            sys.exit()
    os.execv(f"{MYSQL}/bin/mysqld", ["mysqld", *others, *added])
