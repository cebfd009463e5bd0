"""Debian packages, unpacked into a folder. The host's package database and lists are only read."""

import platform
import re
import shutil
import tempfile
from pathlib import Path

from tests.e2e.cache import cached
from tests.e2e.shell import CommandFailed, run

HOST_STATUS = Path("/var/lib/dpkg/status")
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def unpack(packages, root, *, beside_host):
    """Unpacks packages and their dependencies; with `beside_host`, only those that the host lacks."""
    work = root.with_name(f"{root.name}-apt")
    _read_lists(work, f"deb [signed-by={KEYRING}] {_mirror()} {_release()} main", beside_host)
    _apt(work, "install", "--download-only", "--no-install-recommends", "--yes", *packages)

    # Packages still name /bin and /lib, which on a running system are links into /usr.
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    extract = (
        'set -o pipefail; dpkg-deb --fsys-tarfile "$1" | tar -x --keep-directory-symlink -C "$2" '
        "--exclude=./usr/share/{doc,man,info,locale}"
    )
    for archive in sorted((work / "archives").glob("*.deb")):
        run("bash", "-c", extract, "extract", archive, root)
    shutil.rmtree(work)


def host_tools(packages):
    """A tree to lay over the host's /usr and /etc, after which the packages' programs run."""
    inputs = (packages, HOST_STATUS.read_bytes())
    return (
        cached("tools", inputs, lambda folder: unpack(packages, folder / "root", beside_host=True)) / "root"
    )


def download_source(package, folder):
    """The upstream archive of a source package of Debian's unstable release, as apt verified it."""
    work = folder / "apt"
    _read_lists(work, f"deb-src [signed-by={KEYRING}] {_mirror()} sid main", beside_host=False)
    listing = _apt(work, "showsrc", "--only-source", package, program="apt-cache")
    failures = []
    # The lists can name a version whose files a mirror does not have yet, or no longer has.
    for version in reversed(re.findall(r"^Version: (\S+)$", listing, re.MULTILINE)):
        target = Path(tempfile.mkdtemp(dir=folder))
        try:
            _apt(work, "source", "--download-only", "--only-source", f"{package}={version}", cwd=target)
        except CommandFailed as failure:
            failures.append(str(failure))
        else:
            return next(path for path in target.glob("*.orig.tar.*") if path.suffix != ".asc")
    raise CommandFailed("\n".join([f"the mirror offers no source of {package}", *failures]))


def _release():
    return platform.freedesktop_os_release()["VERSION_CODENAME"]


def _mirror():
    """The host's mirror of its own release, without the third parties that it may also list."""
    listing = run("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)")
    for line in listing.splitlines():
        name, _, mirror = line.partition(" ")
        if name == _release():
            return mirror
    raise LookupError(f"apt has no source for {_release()}")


def _read_lists(work, source, beside_host):
    (work / "archives" / "partial").mkdir(parents=True)
    (work / "lists" / "partial").mkdir(parents=True)
    (work / "status").write_text(HOST_STATUS.read_text() if beside_host else "")
    (work / "sources.list").write_text(f"{source}\n")
    _apt(work, "update", "--error-on=any")


def _apt(work, *arguments, program="apt-get", **options):
    settings = {
        "Dir::Etc::SourceList": work / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State": work,
        "Dir::State::Lists": work / "lists",
        "Dir::State::Status": work / "status",
        "Dir::Cache": work,
        "Dir::Log": work,
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
    }
    # The host's hooks would clean or refresh the host's own caches.
    hooks = ("APT::Update::Pre-Invoke", "APT::Update::Post-Invoke", "APT::Update::Post-Invoke-Success")
    lines = [f'{name} "{value}";' for name, value in settings.items()] + [f"#clear {hook};" for hook in hooks]
    (work / "apt.conf").write_text("\n".join(lines) + "\n")
    return run(program, "--quiet", "--config-file", work / "apt.conf", *arguments, **options)
