"""`kubestage sandbox` as a user runs it, beside the session's own sandbox."""

import contextlib
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.sandbox.operators import KUBESTAGE, clean_environment
from tests.support.sandbox.polling import eventually


def state_and_parent(pid):
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[:2]
    except OSError:
        return "gone", 0
    return state, int(parent)


def children(pid):
    everyone = [int(path.name) for path in Path("/proc").glob("[0-9]*")]
    return [other for other in everyone if state_and_parent(other)[1] == pid]


def running(pid):
    return state_and_parent(pid)[0] not in ("gone", "Z")


def listening_addresses(pids):
    """The addresses that these processes listen on, as in /proc: hexadecimal, with the bytes reversed."""
    links = set()
    for descriptor in (path for pid in pids for path in Path(f"/proc/{pid}/fd").iterdir()):
        with contextlib.suppress(OSError):
            links.add(str(descriptor.readlink()))
    rows = [
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()[1:]
    ]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links]


@pytest.fixture
def start(request):
    def start(directory):
        process = subprocess.Popen(
            [KUBESTAGE, "sandbox", "--dir", directory],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=clean_environment(),
        )
        request.addfinalizer(lambda: (process.kill(), process.wait()))
        return process

    return start


def test_it_serves_on_loopback_until_told_to_stop_and_leaves_only_logs(start, tmp_path):
    directory = tmp_path / "it's my földer"
    process = start(directory)
    eventually(lambda: (directory / "kubeconfig").exists() or process.poll() is not None, timeout=300)
    assert process.poll() is None, process.stdout.read()

    script = '. "$1" && kubectl --cache-dir="$2" run first --image=nginx && kubectl --cache-dir="$2" get crds -o name'
    shell = ["sh", "-c", script, "sh", directory / "sandbox.env", tmp_path / "kubectl"]
    listed = subprocess.run(shell, capture_output=True, text=True, check=True, env=clean_environment()).stdout
    for plural in (
        "ndbclusters.mysql.oracle.com",
        "collasets.apps.kusionstack.io",
        "datadogslos.datadoghq.com",
    ):
        assert plural in listed

    servers = children(process.pid)
    addresses = listening_addresses([process.pid, *servers])
    assert len(addresses) >= 3
    assert set(addresses) == {"0100007F"}

    second = start(directory)
    assert second.communicate(timeout=120)[0].startswith("Error: A sandbox is already running")
    assert second.returncode == 1

    process.send_signal(signal.SIGTERM)
    output = process.communicate(timeout=120)[0]
    assert (process.returncode, "Traceback" in output) == (0, False), output
    assert not any(map(running, servers))
    assert {path.suffix for path in directory.rglob("*") if not path.is_dir()} == {".log"}


def test_nothing_is_left_running_after_sigkill(start, tmp_path):
    process = start(tmp_path)
    log = tmp_path / "kubestage-sandbox" / "kube-apiserver.log"
    eventually(lambda: log.exists() and log.stat().st_size, timeout=300, what="starting the API server")
    servers = children(process.pid)
    assert len(servers) >= 2
    process.kill()
    eventually(lambda: not any(map(running, servers)))
