"""`kubestage demo` as a user runs it."""

import re
import subprocess

from tests.support.sandbox.operators import KUBESTAGE, clean_environment


def test_the_demo_shows_all_three_controllers_converge_and_its_journal_replays(tmp_path):
    # A user's settings must not redirect the demo's operator. It would fail if it used this absent folder.
    settings = {"KUBESTAGE_DATADOG_KEYS_DIR": str(tmp_path / "absent"), "WATCH_NAMESPACE": "elsewhere"}
    env = clean_environment() | settings | {"TMPDIR": str(tmp_path), "NO_COLOR": "1"}
    options = {"capture_output": True, "text": True, "env": env, "cwd": tmp_path}
    done = subprocess.run([KUBESTAGE, "demo", "--journal", "journal"], check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr

    story = [
        "Real:",
        "Simulated:",
        "db is UpToDate",
        "DataMemory",
        "db-mgmd-1 is stopping",
        "db-mgmd-0 is stopping",
        "db-ndbmtd-0 is stopping",
        "db-ndbmtd-1 is stopping",
        "db is UpToDate",
        "Logged in as root@",
        "bytes are in claim://backups/default/db/backups/",
        "DROP TABLE shop.orders",
        "All 4 rows are back: tea, rice, figs, salt",
        "ready again, with nginx:1.28",
        "Datadog has one SLO",
        "ready again, with checkout:1.1",
        "failed at step 1 of 2: DatadogSLO checkout had an SLI of",
        "The other 3 pods never stopped serving",
        "Everything converged",
    ]
    assert re.search(".*".join(map(re.escape, story)), done.stdout, re.DOTALL), done.stdout
    assert "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["journal"]

    replayed = subprocess.run([KUBESTAGE, "replay", "journal"], check=True, **options)
    assert re.search(r"\d{2,} syncs replayed: all decided the same", replayed.stdout)
