"""Holds the node's cgroups and namespaces, and removes every trace of them when its standard input closes.

It runs in a session of its own, so that the clean-up also follows Ctrl-C or a SIGKILL of pytest.
Usage: keeper.py STATE_FOLDER LIFETIME_SECONDS
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

NAMESPACES = ("--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup")
# The node is dozens of processes; with the default share it would weigh as one against the host's.
CPU_SHARES = "4096"


def hierarchies():
    """(mount point, file system type, mount options, the caller's cgroup) for each cgroup hierarchy."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, point, kind, options, *_ = line.split()
        if kind == "cgroup2":
            yield point, kind, "rw", own[""]
        elif kind == "cgroup":
            controllers = next(name for name in own if name.split(",")[0] in options.split(","))
            yield point, kind, controllers, own[controllers]


def cgroups(state):
    """The node's cgroups: children of the caller's, whose limits therefore still apply."""
    return [Path(point + own) / state.name for point, _, _, own in hierarchies()]


def create(cgroup):
    cgroup.mkdir()
    for name in ("cpuset.cpus", "cpuset.mems"):
        if (cgroup / name).exists():
            (cgroup / name).write_text((cgroup.parent / name).read_text())
    if (cgroup / "cpu.shares").exists():
        (cgroup / "cpu.shares").write_text(CPU_SHARES)


def remove(cgroup):
    """Ends what is still in the cgroup, such as a command that had entered the node, and removes it."""
    deadline = time.monotonic() + 60
    while cgroup.exists() and time.monotonic() < deadline:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            with contextlib.suppress(OSError):
                for pid in Path(folder, "cgroup.procs").read_text().split():
                    if int(pid) > 0:
                        os.kill(int(pid), signal.SIGKILL)
                Path(folder).rmdir()
        time.sleep(0.05)


def joining(groups):
    """A command prefix that moves into the cgroups before it runs the rest."""
    script = 'until [ "$1" = -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
    return ["sh", "-c", script, "join", *map(str, groups), "--"]


def hold(state, groups, lifetime):
    (state / "hierarchies").write_text("".join(f"{p} {k} {o}\n" for p, k, o, _ in hierarchies()))
    unshare = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc", "--propagation", "private"]
    boot = ["bash", str(Path(__file__).with_name("boot.sh")), str(state)]
    with (state / "logs" / "boot.log").open("w") as log:
        node = subprocess.Popen(
            [*joining(groups), *unshare, *boot], stdin=subprocess.PIPE, stdout=log, stderr=log
        )
    try:
        (state / "unshare.pid").write_text(str(node.pid))
        select.select([sys.stdin], [], [], lifetime)
    finally:
        # The node's first process then exits, at which the kernel kills all the others.
        node.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            node.wait(30)
        node.kill()
        node.wait()


def main(state, lifetime):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    groups = cgroups(state)
    try:
        for cgroup in groups:
            create(cgroup)
        hold(state, groups, lifetime)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for cgroup in groups:
            remove(cgroup)
        shutil.rmtree(state)
    if left := [str(cgroup) for cgroup in groups if cgroup.exists()]:
        sys.exit(f"could not remove {', '.join(left)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
