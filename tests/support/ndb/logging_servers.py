"""A model of SQL servers that log one NDB cluster's changes, with a `Joiner` that reads them. A tick is 100 ms.

As on real servers, the one that runs DDL logs it later than the others, and no other DDL runs meanwhile.
"""

import copy
import random
from dataclasses import dataclass, field

from controller.ndb.backup.logs.archive import Cursor, Head, Offset
from controller.ndb.backup.logs.entries import Entry
from controller.ndb.backup.logs.joining import Joiner, Log
from controller.ndb.backup.logs.statements import Kind

TICK = 100_000
PATIENCE = 600


@dataclass
class Server:
    skew: int
    disk: int = 0
    is_up: bool = True
    is_reachable: bool = True
    lines: list = field(default_factory=list)


class LoggingServers:
    def __init__(self, seed, count=2, ddl_rate=0.2):
        self.chance, self.ddl_rate = random.Random(seed), ddl_rate
        self.servers = {f"s{n}": Server(self.chance.randint(-3, 3) * TICK) for n in range(count)}
        self.now, self.epoch = 1000 * TICK, 0
        #: Each change's kind, name and time, in the order of their commits.
        self.history = []
        self.archived = []
        self._unlogged, self._fence_wanted, self._led_at = None, False, self.now
        self._stored = Head(), 0
        self.restart_archiver()

    def run(self, ticks):
        for _ in range(ticks):
            self.now += TICK
            self._work()
            if self.joiner and self.chance.random() < 0.15:
                self._archive()

    def stop(self, name, *, gracefully):
        server = self.servers[name]
        if gracefully:
            rate, self.ddl_rate = self.ddl_rate, 0
            while self._unlogged:
                self.run(1)
            self._ddl(Kind.FENCE, name)
            while self._unlogged:
                self.run(1)
            self.ddl_rate = rate
            self.run(self.chance.randint(5, 30))
            if self.joiner:
                self._read(name)  # The server sends what it logs at once.
        server.is_up = False
        if self._unlogged and self._unlogged[0] == name:
            self._unlogged = None

    def start(self, name, *, keeps_disk):
        server = self.servers[name]
        if not keeps_disk:
            server.disk, server.lines = server.disk + 1, []
        server.is_up = True
        self._log(server, Kind.RESTART, "")

    def stop_archiver(self):
        self.joiner = None

    def restart_archiver(self):
        head, count = copy.deepcopy(self._stored)
        del self.archived[count:]
        self.logs = {name: Log() for name in self.servers}
        self._offsets = {name: head.cursors.get(name, Cursor()).offset for name in self.servers}
        self.joiner = Joiner(head, self.logs, lambda entry, time: self.archived.append((entry.name, time)))
        self._led_at = self.now

    def _work(self):
        running = [name for name, server in self.servers.items() if server.is_up]
        if self.chance.random() < 0.6:
            self.epoch += 1
            self._commit(Kind.EPOCH, running)
        if self._unlogged and self.chance.random() < 0.5:
            name, kind, text = self._unlogged
            self._log(self.servers[name], kind, text)
            self._unlogged = None
        if running and not self._unlogged:
            if self._fence_wanted:
                self._fence_wanted = False
                self._ddl(Kind.FENCE, self.chance.choice(running))
            elif self.chance.random() < self.ddl_rate:
                self._ddl(Kind.DDL, self.chance.choice(running))

    def _ddl(self, kind, origin):
        others = [name for name, server in self.servers.items() if server.is_up and name != origin]
        self._unlogged = origin, kind, self._commit(kind, others)

    def _commit(self, kind, names):
        text = f"{kind.name}-{len(self.history)}"
        self.history.append((kind, text, self.now))
        for name in names:
            self._log(self.servers[name], kind, text)
        return text

    def _log(self, server, kind, text):
        server.lines.append((kind, self.now + server.skew, self.epoch if kind is Kind.EPOCH else 0, text))

    def _read(self, name):
        server, log, offset = self.servers[name], self.logs[name], self._offsets[name]
        log.is_connected = server.is_up and server.is_reachable
        if not log.is_connected:
            return
        if offset.server != str(server.disk):
            offset = Offset(str(server.disk), "file", 0)
            log.append(Entry(Kind.RESTART, 0, offset))
        most = self.chance.choice((40, 9999, 9999))
        for kind, time, epoch, text in server.lines[offset.position :][:most]:
            offset = offset.at(offset.position + 1)
            log.append(Entry(kind, time, offset, epoch, text))
        self._offsets[name] = offset
        log.is_read = offset.position == len(server.lines)
        log.now, log.epoch = self.now + server.skew, self.epoch
        log.complete_to = log.now - 10 * TICK

    def _archive(self):
        for name in self.servers:
            self._read(name)
        if self.joiner.leaders:
            self._led_at = self.now
        are_all_here = all(log.is_connected for log in self.logs.values())
        self.joiner.advance(may_give_up=are_all_here or self.now - self._led_at > PATIENCE * TICK)
        self._fence_wanted = self.joiner.wants_fence
        if self.chance.random() < 0.3:
            self._stored = copy.deepcopy(self.joiner.head), len(self.archived)
