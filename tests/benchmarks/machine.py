"""What the figures were measured on."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

from controller.sandbox import servers


def describe():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    programs = servers.kubernetes_prefix() / "bin"
    kubernetes, etcd = (
        subprocess.check_output([program, "--version"], text=True).splitlines()[0]
        for program in (programs / "kube-apiserver", servers.etcd_program(programs))
    )
    return (
        f"{len(os.sched_getaffinity(0))} cores ({processor[1] if processor else platform.machine()}), "
        f"{memory:.0f} GiB, {platform.system()}, Python {platform.python_version()}, "
        f"{kubernetes}, etcd {etcd.split()[-1]}, "
        f"kopf {version('kopf')}, `kubernetes` {version('kubernetes')}"
    )


def busy_seconds():
    """The CPU time that all processes have used so far."""
    user, nice, system, _idle, _waiting, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")
