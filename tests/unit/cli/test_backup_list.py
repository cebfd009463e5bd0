"""`kubestage backup list --from`, on a folder."""

import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from controller.ndb.backup.stored.folder import FolderStore
from kubestage.main import kubestage
from tests.support.ndb.fake_schedule import store_backup


def run(*words, **variables):
    unset = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    return CliRunner().invoke(
        kubestage, ["backup", "list", *words], env=unset | variables, catch_exceptions=False
    )


def test_it_tells_whole_backups_from_the_others(tmp_path):
    store = FolderStore(tmp_path, "shop/db", "")
    ids = [
        store_backup(store, datetime(2030, 1, day, tzinfo=UTC), schedule="a\x1b[2J") for day in (1, 2, 3, 4)
    ]
    store.delete(f"backups/{ids[1]}/ndb/2/rows")
    store.delete(f"backups/{ids[2]}/manifest.json")
    store.put(f"backups/{ids[3]}/manifest.json", [b"{"])
    words = "db", "-n", "shop", "--from", str(tmp_path)

    listed = json.loads(run(*words, "-ojson").output)["backups"]
    states = ["Completed", "Damaged", "Unfinished", "Unreadable"]
    assert [(each["id"], each["state"]) for each in listed] == list(zip(ids, states, strict=True))
    text = run(*words).output
    assert "2030-01-01T00:00:00Z" in text and "\x1b" not in text
    assert run("other", *words[1:]).output == f"{tmp_path}/shop/other holds no backup.\n"


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["--from", "."], "needs the name of the CLUSTER"),
        (["../db", "--from", "."], "needs the name of the CLUSTER"),
        (["db", "--from", "no-such-folder"], "No such file or directory"),
        (["db", "--from", "s3://"], "the bucket is invalid"),
        (["db", "--from", "s3://bucket/../up"], "the bucket is invalid"),
        (["db", "--from", "s3://bucket", "--endpoint", "http://127.0.0.1:1"], "set AWS_ACCESS_KEY_ID and"),
        (["-A", "--from", "."], "-A goes with neither"),
    ],
)
def test_a_mistake_gets_its_cause(words, problem):
    result = run(*words)
    assert result.exit_code and problem in result.output
