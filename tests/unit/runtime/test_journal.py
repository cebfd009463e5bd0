import dataclasses
import json
import os
import re
from pathlib import Path

import msgspec
import pytest

from controller.kube.resources import CONFIG_MAPS, SECRETS
from controller.runtime import Continue, Journal, Port, PortError, Sensitive, Stop, effect, owns, references
from controller.runtime.journal.files import JournalError
from controller.runtime.journal.format_1 import migrated_memory
from controller.runtime.journal.reader import read_journal
from controller.testing import FakeCluster, Incident
from informers import Forbidden
from tests.support.paths import RELEASED
from tests.support.runtime.widgets import OURS, WIDGETS, config_map, keep_parts, widget, widgets


class Settings(msgspec.Struct, frozen=True):
    greeting: str = "hello"


class Account(msgspec.Struct, frozen=True):
    number: int


class Conflict(PortError):
    """A port error with the name of an API error. A replay must not confuse the two."""

    def __init__(self, *, seconds):
        super().__init__("come back later")
        self.retry_after = seconds


class Vault(Port):
    @effect
    def open(self, name: str, password: Sensitive) -> Account: ...


class FakeVault(Vault):
    calls = 0

    def open(self, name, password):
        self.calls += 1
        if self.calls == 1:
            raise Conflict(seconds=7)
        return Account(self.calls)


def open_account(ctx):
    """A stage that uses all that a journal must keep: a Secret, a port, the clock, randomness, memory and settings."""
    password = ctx.secret("given", "password")
    ctx.ensure(
        SECRETS,
        {"metadata": {"name": "copy"}, "stringData": {"password": password.reveal()}},
        keep_existing=True,
    )
    ctx.status["rotated"] = password != ctx.secret("copy", "password")
    if "account" not in ctx.status:
        ctx.status["account"] = ctx.port(Vault).open(ctx.name, password).number
        ctx.status["note"] = f"{ctx.settings.greeting} {ctx.token()} {ctx.now()} {ctx.elapsed('first')}"
        ctx.event("Opened", "an account")
    ctx.remember("syncs", (ctx.recall("syncs", int) or 0) + 1)
    ctx.status["seen"] = min(ctx.recall("syncs", int), 3)
    return Continue()


def given(password):
    metadata = {
        "name": "given",
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": password},
    }
    return {"kind": "Secret", "metadata": metadata, "stringData": {"password": password}}


CONTROLLER = widgets(
    keep_parts,
    open_account,
    watches=[owns(CONFIG_MAPS, OURS), references(SECRETS, lambda obj: ["given"])],
    settings=Settings(),
)


def record(path, *, resizes=(3, 1), **options):
    controller = dataclasses.replace(CONTROLLER, settings=Settings("recorded"))
    journal = Journal(path, [controller], **options)
    cluster = FakeCluster(
        controller, [widget(), given("first-secret")], ports={Vault: FakeVault()}, recorder=journal
    )
    cluster.fail("create", CONFIG_MAPS, Forbidden("quota"))
    cluster.settle()
    cluster.apply(given("second-secret"))
    for size in resizes:
        cluster.apply(widget(size=size))
        cluster.settle()
    journal.close()
    return cluster


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal"


def test_a_replay_gives_the_same_decisions(path):
    cluster = record(path)
    incident = Incident(path, CONTROLLER)
    assert len(incident.syncs) == len(cluster.outcomes) > 5
    assert cluster.manifest(WIDGETS, "a")["status"]["rotated"] is True
    assert incident.differences() == {}


def test_the_first_format_still_replays():
    assert Incident(RELEASED / "journal-format-1.jsonl", CONTROLLER).differences() == {}


def test_what_the_first_release_remembered_keeps_its_meaning():
    cluster = FakeCluster(widgets(), [widget()])
    cluster.clock.advance(10)
    ctx = cluster.context("a")
    old = {
        "kubestage/markers": {"first": 1.0},
        "claim": ["Claimed n4sp", 2.0],
        "missing": ["6b86", 3.0],
        "warned": ["by a set"],
        "last event": "by a cluster",
    }
    for name, value in migrated_memory(old).items():
        ctx.remember(name, value)
    ages = ctx.elapsed("first"), ctx.elapsed("claim", "Claimed n4sp"), ctx.elapsed("missing", "6b86")
    for message in ("by a set", "by a cluster", "new"):
        ctx.event("Broken", message, once=True)
    assert (ages, [event.message for event in cluster.events]) == ((9, 8, 7), ["new"])


@pytest.mark.parametrize(
    ("stage", "flagged"),
    [
        (lambda ctx: Stop("Tired"), "now <lambda>: Stop(reason='Tired'"),
        (lambda ctx: Continue(), "now leaves out: delete ConfigMap default/a-2"),
        (
            lambda ctx: ctx.create(CONFIG_MAPS, config_map("extra")),
            "now does: create ConfigMap default/extra",
        ),
        (
            lambda ctx: ctx.ensure(CONFIG_MAPS, config_map("a-0", new="x")) and keep_parts(ctx),
            ".data.new is now set",
        ),
        (lambda ctx: ctx.read(CONFIG_MAPS, "a-0"), "the journal cannot answer: get ConfigMap default/a-0"),
    ],
)
def test_each_other_decision_of_todays_code_is_flagged(path, stage, flagged):
    record(path)
    differences = Incident(path, dataclasses.replace(CONTROLLER, stages=[stage, open_account])).differences()
    assert any(flagged in text for texts in differences.values() for text in texts)


def test_a_recorded_sync_becomes_a_cluster_to_test_on(path):
    record(path)
    incident = Incident(path, CONTROLLER)
    shrinking = next(n for n, recorded in incident.syncs.items() if recorded.object.generation == 3)
    cluster = incident.cluster_at(shrinking)
    cluster.run_stage(keep_parts, "a")
    assert [repr(write) for write in cluster.writes] == [
        "delete ConfigMap default/a-1",
        "delete ConfigMap default/a-2",
    ]


@pytest.mark.parametrize("option", ["--s3-password", "--db_password", "--db.password", "--DB-password"])
def test_a_password_option_is_hidden_whatever_its_prefix(path, option):
    journal = Journal(path, [CONTROLLER])
    objects = [widget(options=[f"{option}=hunter2"]), given("first-secret")]
    FakeCluster(CONTROLLER, objects, ports={Vault: FakeVault()}, recorder=journal).settle()
    journal.close()
    assert f"{option}=hidden-" in path.read_text() and "hunter2" not in path.read_text()


def test_no_secret_is_written_in_any_spelling(path):
    command = 'ndbmtd --filesystem-password=pass "word; é\\ --initial'
    journal = Journal(path, [CONTROLLER])
    cluster = FakeCluster(
        CONTROLLER,
        [widget(command=[command]), given("first-secret")],
        ports={Vault: FakeVault()},
        recorder=journal,
    )
    cluster.settle()
    journal.close()
    text = path.read_text()
    assert not any(secret in text for secret in ("first-secret", "Zmlyc3Qtc2VjcmV0", "word;"))
    (stored,) = next(read_journal(path)).object.to_dict()["spec"]["command"]
    assert re.fullmatch("hidden-[0-9a-f]{16}", stored)
    assert path.stat().st_mode & 0o077 == 0


def test_rotation_bounds_the_size_and_each_file_replays_alone(path):
    record(path, resizes=[1, 2] * 40, max_bytes=80_000)
    files = sorted(path.parent.iterdir())
    assert [file.name for file in files] == ["journal", "journal.1", "journal.2", "journal.3"]
    assert sum(file.stat().st_size for file in files) < 80_000 + 4 * 5000
    assert [Incident(file, CONTROLLER).differences() for file in files] == [{}] * 4


def test_a_file_cut_anywhere_reads_up_to_the_cut_and_can_be_continued(path):
    record(path)
    whole = path.read_bytes()
    total = len(list(read_journal(path)))
    for length in (*range(0, len(whole), 997), 5, len(whole) - 1):
        path.write_bytes(whole[:length])
        before = sum(line.startswith(b'{"record":"sync"') for line in whole[: length + 1].split(b"\n")[:-1])
        assert len(list(read_journal(path))) == before
        record(path)
        assert len(list(read_journal(path))) == before + total


def test_a_full_disk_costs_records_and_no_sync(path, monkeypatch):
    real_write, writes = os.write, []

    def sometimes_full(descriptor, data):
        writes.append(data)
        if len(writes) == 2:
            real_write(descriptor, data[:100])
            raise OSError(28, "No space left on device")
        return real_write(descriptor, data)

    monkeypatch.setattr(os, "write", sometimes_full)
    cluster = record(path)
    incident = Incident(path, CONTROLLER)
    assert (len(incident.syncs), incident.differences()) == (len(cluster.outcomes) - 1, {})


def test_what_is_not_a_usable_journal_is_refused_and_left_alone(path):
    path.write_text("kind: Config\n")
    for use in (lambda: Journal(path, []), lambda: list(read_journal(path))):
        with pytest.raises(JournalError, match=r"not a (kubestage )?journal"):
            use()
    assert path.read_text() == "kind: Config\n"
    path.write_text(json.dumps({"record": "kubestage-journal", "format": 3}, separators=(",", ":")))
    with pytest.raises(JournalError, match="has format 3, and this release reads up to 2"):
        list(read_journal(path))
    path.unlink()
    record(path)
    first, _, *rest = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([first, b"garbage\n", *rest]))
    with pytest.raises(JournalError, match="damaged at line 2"):
        list(read_journal(path))


def test_files_that_others_could_read_are_closed_to_them(path):
    record(path, resizes=[1, 2] * 20, max_bytes=80_000)
    for file in path.parent.iterdir():
        file.chmod(0o660)  # as a kubelet leaves them under fsGroup
    Journal(path, []).close()
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 4


def test_two_processes_cannot_share_a_journal(path):
    journal = Journal(path, [])
    with pytest.raises(JournalError, match="another process is writing"):
        Journal(path, [])
    journal.close()


@pytest.mark.parametrize("content", ['{\n  "kind": "Config"\n}\n', "\n" * 40 + "kind: Config\n"])
def test_a_file_that_only_begins_like_a_cut_header_is_no_journal(path, content):
    path.write_text(content)
    with pytest.raises(JournalError, match="is not a journal"):
        Journal(path, [])
    with pytest.raises(JournalError, match="is not a kubestage journal"):
        list(read_journal(path))
    assert path.read_text() == content


def test_a_journal_can_be_read_from_a_pipe(path):
    journal = Journal(path, [widgets()])
    FakeCluster(widgets(), [widget()], recorder=journal).sync("a")
    journal.close()
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(path.read_bytes())
        assert [recorded.object.name for recorded in read_journal(Path(f"/dev/fd/{reading}"))] == ["a"]
