"""For each parser: bytes to start from, words worth inserting, and what must hold for any input."""

import itertools
import json
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from controller.collaset.decide import quotas
from controller.kube.resources import PODS
from controller.ndb.backup.failure import Failure
from controller.ndb.backup.stored import manifest
from controller.ndb.checks import option_rules, validation
from controller.ndb.clients.mgm import commands
from controller.ndb.clients.mgm.events import EventSession
from controller.ndb.clients.mgm.packed_config import unpack
from controller.ndb.clients.mgm.port import ManagementError
from controller.ndb.config import optionfile
from controller.ndb.manifests import config_ini
from controller.ndb.sizing import memory
from informers import ApiError, FakeLister, Selector
from informers.selectors import InvalidSelector
from informers.stored_json import decode_stored
from informers.wire import Garbled, decode_change, decode_page, lines
from tests.support.collaset import field_paths
from tests.support.ndb import log_properties
from tests.support.ndb.archived_logs import recorded
from tests.support.ndb.generated_configs import is_accepted_by_simulator, spec_with
from tests.support.ndb.wire import config_reply, pack, sealed, session, status_reply, words
from tests.support.paths import RELEASED
from tests.support.runtime import yaml_properties


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: Sequence[bytes]
    tokens: Sequence[bytes] = ()


def selectors(data):
    try:
        selector = Selector.parse(data.decode(errors="replace"))
    except InvalidSelector:
        return
    again = Selector.parse(str(selector))
    assert again == selector
    labels = {"a": "1", "tier": "web"}
    assert again.matches(labels) == selector.matches(labels)


def stored_json(data):
    text = data.decode(errors="replace")
    value = decode_stored(text, object, ...)
    assert value is ... or value == json.loads(text)


def backup_manifests(data):
    try:
        found = manifest.decode(data, _BACKUP.name)
    except Failure:
        return
    assert manifest.decode(manifest.encode(found), found.id) == found
    assert all(part not in ("", ".", "..") for file in found.files for part in file.path.split("/"))


def management_events(data):
    ours, theirs = socket.socketpair()
    with ours, theirs, suppress(ManagementError):
        theirs.sendall(data[:65536])
        theirs.shutdown(socket.SHUT_WR)
        for event in EventSession(ours, 5).listen("261=15"):
            assert all("=" not in name for name in event)


def option_files(data):
    try:
        parsed = optionfile.parse(data.decode(errors="replace"))
    except optionfile.OptionFileError:
        return
    mounted = optionfile.parse(parsed.text)
    assert (mounted.normalized, mounted.text, mounted.settings) == (
        parsed.normalized,
        parsed.text,
        parsed.settings,
    )
    assert all(option_rules.problem(setting).isprintable() for setting in parsed.settings)


def data_node_configs(data):
    lines = data.decode(errors="replace").split("\n")
    spec = spec_with(dict(line.partition("=")[::2] for line in lines))
    problems = validation.problems("db", spec)
    assert all(problem.isprintable() for problem in problems)
    assert problems or is_accepted_by_simulator(spec)
    assert memory.data_node_memory(spec) > 0


def config_files(data):
    sections = config_ini.parse(data.decode(errors="replace"))
    text = "".join(
        f"[{header}]\n" + "".join(f"{name}={value}\n" for name, value in entries.items())
        for header, entries in sections
    )
    assert config_ini.parse(text) == sections


def management_replies(data):
    def answer(command, chunks):
        try:
            return command(session(chunks))
        except ManagementError as error:
            assert str(error).isprintable() and len(str(error)) < 4000, error
            return type(error)

    for command in (
        commands.get_status,
        lambda link: commands.get_config(link).summary(),
        lambda link: commands.create_node_group(link, (5, 6)),
        lambda link: commands.reserve_node_id(link, 3, "NDB"),
    ):
        assert answer(command, data) == answer(command, pieces(data))


def packed_configs(data):
    # No mutation would get the length and the checksum right by chance.
    body = data[: len(data) // 4 * 4]
    for packed in (data, sealed(b"NDBCONF2" + words(4 + len(body) // 4) + body)):
        with suppress(ManagementError):
            groups = unpack(packed).summary().node_groups
            assert all(isinstance(number, int) for pair in groups.items() for number in pair)


def watch_streams(data):
    whole = [line for line in data.split(b"\n")[:-1] if line.strip()]
    assert list(lines(pieces(data))) == whole
    for line in whole:
        objects = []
        with suppress(Garbled, ApiError):
            objects.append(decode_change(PODS, line)[1])
        with suppress(Garbled):
            objects += decode_page(PODS, line).items
        for obj in objects:  # What the decoder lets through must not kill the thread that caches it.
            lister = FakeLister(PODS)
            lister.add(obj)
            assert lister.list() == [obj]
            assert obj.identity().uid == obj.uid


def quota_refusals(data):
    text = data.decode(errors="replace")
    small, large = ({"spec": {"overhead": {"cpu": cpu}}} for cpu in ("1", "8"))
    assert quotas.stays_full(text, small) >= quotas.stays_full(text, large)


def pieces(data):
    """Cut at places that the data itself chooses."""
    ends = itertools.accumulate(byte % 23 + 1 for byte in data[:16])
    return list(filter(None, (data[start:end] for start, end in itertools.pairwise([0, *ends, None]))))


def _watch_seeds():
    owner = {"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "o", "controller": True}
    metadata = {"name": "a", "namespace": "b", "uid": "u", "resourceVersion": "7", "generation": 1}
    metadata |= {
        "labels": {"a": "1"},
        "ownerReferences": [owner],
        "creationTimestamp": "2024-01-01T00:00:00Z",
    }
    pod = {"kind": "Pod", "metadata": metadata, "spec": {}}
    status = {
        "code": 429,
        "reason": "Expired",
        "message": "m",
        "details": {"retryAfterSeconds": 1, "causes": []},
    }
    documents = [
        {"type": "ADDED", "object": pod},
        {"type": "ERROR", "object": status},
        {"metadata": {"resourceVersion": "7", "continue": ""}, "items": [pod]},
    ]
    return [json.dumps(document).encode() + b"\n" for document in documents]


_PACKED = pack({2: 1, 3: "db"}, [{3: 3, 5: "host", 112: 1 << 40}, {3: 4, 185: 1}], defaults={185: 0})
_ODD_TEXT = [each.encode() for each in ("\r\n", "\ufeff", "\u2028", "\x85", "\u0130", "\xa0")]
_BACKUP = RELEASED / "backup-format-1/20260101T000000Z-aaa"

TARGETS = {
    "backup-manifest": Target(
        backup_manifests,
        [(_BACKUP / "manifest.json").read_bytes()],
        [b"../", b"/", b"-1", b"null", b"\\n", b"\xff"],
    ),
    "management-events": Target(
        management_events,
        [b"listen event\nresult: 0\n\n<PING>\nlog event reply\ntype=56\nbackup_id=7\nstart_gci=35\n\n"],
        [b"=", b"\n\n", *_ODD_TEXT],
    ),
    "selectors": Target(
        selectors,
        [b"tier in (web, db), !legacy", b"a>1,x.io/b!=c", b"a notin (,b),c==d"],
        [b" in ", b" notin ", b"!=", b"==", b"()", *_ODD_TEXT],
    ),
    "option-files": Target(
        option_files,
        [b"[mysqld]\nmax_connections = 300 # why\nskip-name-resolve\n", b'a="b\\"#c"\n!include /x\n'],
        [
            b"[mysqld-8.0]",
            b"[client]",
            b"!includedir ",
            b"loose-",
            b"skip-",
            b"log-bin=../",
            b"\\s",
            *_ODD_TEXT,
        ],
    ),
    "config-ini": Target(
        config_files, [b"[ndbd default]\nNoOfReplicas=2 # why\n\n[NDBD]\nNodeId = 3\n"], _ODD_TEXT
    ),
    "data-node-config": Target(
        data_node_configs,
        [
            b"ThreadConfig=ldm={count=2,cpubind=1,2},tc={cpuset=3-4},io\nLockExecuteThreadToCPU=5-9",
            b"InitialLogfileGroup=name=g;undo_buffer_size=8M;u.log:16M\nFileSystemPathDD=/var/lib/ndb/data/a",
        ],
        [b"main", b"query", b"idxbld", b"_exclusive", b"spintime=", b"={}", b"..", *_ODD_TEXT],
    ),
    "management-protocol": Target(
        management_replies,
        [
            status_reply((3, "NDB", "STARTED", 0), (1, "MGM", "CONNECTED", 0)),
            config_reply(_PACKED),
            b"create nodegroup reply\nng: 1\nresult: Ok\n\n",
            b"get nodeid reply\nnodeid: 3\nresult: Ok\n\n",
            b"Authorization failed\nError: Requires TLS\n\n",
        ],
        [b"result: ", b"-1", b"9" * 20, *_ODD_TEXT],
    ),
    "management-config": Target(packed_configs, [_PACKED, _PACKED[12:-4]]),
    "binary-log": Target(log_properties.any_log, [recorded("second.000001"), recorded("first.000002")]),
    "logged-statements": Target(
        log_properties.any_statement,
        [
            b"/*!40000 RENAME TABLE `a`.b TO c */",
            b"CREATE TABLE t (a INT) ENGINE='ndb'",
            b"DROP USER 'a'@'b'",
        ],
        [b"/*", b"*/", b"-- ", b"``", b"\\", b" SELECT ", *_ODD_TEXT],
    ),
    "quota-refusals": Target(
        quota_refusals,
        [b"exceeded quota: q, requested: cpu=2,pods=1, used: cpu=3,pods=3, limited: cpu=3,pods=3"],
    ),
    "field-paths": Target(
        field_paths.check_any_path,
        [path.encode() for path in field_paths.KNOWN],
        [*(token.encode() for token in field_paths.TOKENS), *_ODD_TEXT],
    ),
    "yaml": Target(
        yaml_properties.check_any_input,
        yaml_properties.SEEDS,
        [token.encode() for token in yaml_properties.TOKENS],
    ),
    "stored-json": Target(
        stored_json,
        [b'[{"name":"a","revision":"b"}]', b"[" * 100 + b"]" * 100],
        [b"[" * 500, b"]" * 500, b'\\"', b"1e999", b"\\ud800"],
    ),
    "watch-framing": Target(
        watch_streams, _watch_seeds(), [b"null", b"[]", b"{}", b"1e999", b"\\ud800", b'"BOOKMARK"', b"\xff"]
    ),
}
