"""Downloads the real servers from conda-forge into the user's cache, once."""

from __future__ import annotations

import asyncio
import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from controller.sandbox.errors import SandboxError

OTHER_CLUSTERS = (
    "Use kind or any other cluster instead: `kubestage crds | kubectl apply --server-side -f -`, "
    "then `kubestage run`."
)
DEFAULT_KUBERNETES = "1.34"
OLDEST_KUBERNETES = "1.29"


@dataclass(frozen=True)
class Bundle:
    """Packages that are installed together, in a prefix of their own."""

    name: str
    title: str
    specs: tuple[str, ...]
    programs: tuple[str, ...]

    @property
    def prefix(self) -> Path:
        # The folder depends on the specs, so that two versions of kubestage can share the cache.
        digest = hashlib.sha256(repr((self.specs, platform.machine())).encode()).hexdigest()[:8]
        return cache_directory() / f"{self.name}-{digest}"

    @property
    def installed(self) -> bool:
        wanted = [self.prefix / ".complete", *(self.prefix / "bin" / program for program in self.programs)]
        return all(path.exists() for path in wanted)


MYSQL = Bundle("mysql", "MySQL", ("mysql-server 9.*",), ("mysqld",))
MYSQL_CLIENT = Bundle(
    "mysql-client", "the MySQL client", ("mysql-client 9.*",), ("mysql", "mysql_tzinfo_to_sql")
)


def cache_directory() -> Path:
    if chosen := os.environ.get("KUBESTAGE_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "kubestage"


def kubernetes_version(chosen: str | None = None) -> str:
    """The version to run: `chosen`, or else the one in KUBESTAGE_KUBERNETES_VERSION, or else the default."""
    text = chosen or os.environ.get("KUBESTAGE_KUBERNETES_VERSION") or DEFAULT_KUBERNETES
    version = text.removeprefix("v")
    if not re.fullmatch(r"1(\.[0-9]{1,3}){1,2}", version) or is_older(version, OLDEST_KUBERNETES):
        raise SandboxError(
            f"The sandbox cannot run Kubernetes {text!r}. Set --kubernetes-version or "
            f"KUBESTAGE_KUBERNETES_VERSION to {OLDEST_KUBERNETES} or later, such as {DEFAULT_KUBERNETES}."
        )
    return version


def is_older(version: str, than: str) -> bool:
    return [*map(int, version.split("."))] < [*map(int, than.split("."))]


def kubernetes(version: str) -> Bundle:
    return Bundle(
        "kubernetes",
        f"etcd and Kubernetes {version}",
        ("etcd >=3.4,<3.7", f"kubernetes-server {version}.*", f"kubernetes-client {version}.*"),
        ("etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"),
    )


def kubernetes_prefix(version: str | None = None) -> Path:
    return fetch(kubernetes(kubernetes_version(version)))


def etcd_program(programs: Path) -> Path:
    """The one that KUBESTAGE_ETCD names, or else the one among the downloaded `programs`."""
    if not (chosen := os.environ.get("KUBESTAGE_ETCD")):
        return programs / "etcd"
    if not (found := shutil.which(chosen)):
        raise SandboxError(
            f"KUBESTAGE_ETCD is {chosen!r}, which is no program. Set it to the path of etcd, or unset it."
        )
    return Path(found).absolute()


def mysql_prefix() -> Path:
    return fetch(MYSQL)


def require_linux() -> None:
    if platform.system() != "Linux":
        raise SandboxError(f"The sandbox needs Linux, and this is {platform.system()}. {OTHER_CLUSTERS}")


def require_extra() -> None:
    for module, package in (("rattler", "py-rattler"), ("cryptography", "cryptography")):
        if importlib.util.find_spec(module) is None:
            raise SandboxError(
                f"The sandbox needs {package}, from kubestage's `sandbox` extra. "
                f"Install it: {shlex.quote(sys.executable)} -m pip install {package}"
            )


def fetch(bundle: Bundle, install: Callable[[Bundle], None] | None = None) -> Path:
    """Install the bundle if needed, and return its prefix. Safe to call from several processes at once."""
    require_linux()
    if bundle.installed:
        return bundle.prefix
    try:
        with _fetch_lock(bundle):
            if not bundle.installed:
                # An interrupted fetch leaves a prefix that cannot be trusted.
                shutil.rmtree(bundle.prefix, ignore_errors=True)
                (install or _install)(bundle)
                (bundle.prefix / ".complete").touch()
    except OSError as error:
        raise SandboxError(
            f"Cannot keep {bundle.title} in {cache_directory()}: {error.strerror or error}. "
            "Set KUBESTAGE_CACHE_DIR to a writable folder with 3 GB free."
        ) from error
    if not bundle.installed:
        raise SandboxError(f"The packages of {bundle.title} lack one of: {', '.join(bundle.programs)}.")
    return bundle.prefix


@contextmanager
def _fetch_lock(bundle: Bundle) -> Iterator[None]:
    import fcntl  # Windows lacks it, and must still reach the error in `require_linux`.

    cache_directory().mkdir(parents=True, exist_ok=True)
    with (cache_directory() / f"{bundle.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another process that is fetching {bundle.title}", file=sys.stderr, flush=True)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _install(bundle: Bundle) -> None:
    require_extra()
    print(
        f"Fetching {bundle.title} from conda-forge, once, into {bundle.prefix}", file=sys.stderr, flush=True
    )
    try:
        asyncio.run(_solve_and_install(bundle))
    except OSError:
        raise
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split())[:400]
        raise SandboxError(
            f"Cannot fetch {bundle.title} for {platform.machine()} from conda-forge: {cause}\n"
            "If conda-forge has that version, check the network and HTTPS_PROXY, or set "
            "KUBESTAGE_CONDA_CHANNEL to a mirror."
        ) from error


async def _solve_and_install(bundle: Bundle) -> None:
    import rattler

    downloads = cache_directory() / "downloads"
    records = await rattler.solve(
        [os.environ.get("KUBESTAGE_CONDA_CHANNEL") or "conda-forge"],
        bundle.specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"  {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr, flush=True)
    await rattler.install(
        records,
        bundle.prefix,
        cache_dir=downloads / "packages",
        execute_link_scripts=False,
        show_progress=sys.stderr.isatty(),
    )
