"""A node's connections to the management servers, which know of it only through them."""

import contextlib
import json
import os
import select
import socket
import sys
import threading
import time

GREETING = b"link\n"


def say(text):
    sys.stderr.write(f"{text}\n")


def die(code, text):
    say(text)
    os._exit(code)


def resolve(host):
    try:
        return socket.gethostbyname(host)
    except OSError:
        return None


def send(connection, message):
    connection.sendall(json.dumps(message).encode() + b"\n")


class Links:
    """One thread for each server joins it, and joins it again whenever it comes back."""

    def __init__(self, node_id, node_type, servers, status):
        self.status = status
        self.config_ini = None  # from the first server that admits the node, and kept for life
        self.admitted = threading.Event()
        self._identity = {"id": node_id, "type": node_type}
        for server in servers:
            threading.Thread(target=self._keep, args=(server,), daemon=True).start()

    def _keep(self, server):
        refusal = None
        while True:
            with contextlib.suppress(OSError, ValueError), socket.create_connection(server, 2) as link:
                link.settimeout(30)
                link.sendall(GREETING)
                send(link, self._identity)
                reply = json.loads(link.makefile().readline())
                if "config" in reply:
                    self.config_ini = self.config_ini or reply["config"]
                    self.admitted.set()
                    self._report(link)
                elif reply["permanent"] and not self.admitted.is_set():
                    die(255, reply["error"])
                elif reply["error"] != refusal:
                    refusal = reply["error"]
                    say(f"{server[0]}: {refusal}")
            time.sleep(0.5)

    def _report(self, link):
        reported = None
        while not select.select([link], [], [], 0.2)[0]:
            if reported != (status := self.status):
                send(link, {"status": status, "config": self.config_ini})
                reported = status
