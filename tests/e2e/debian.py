"""Debian packages, unpacked into a folder. The host's package database and lists are only read."""

import platform
import shutil
from pathlib import Path

from tests.e2e.cache import cached
from tests.e2e.shell import run

HOST_STATUS = Path("/var/lib/dpkg/status")
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def unpack(packages, root, *, beside_host):
    """Unpacks packages and their dependencies; with `beside_host`, only those that the host lacks."""
    work = root.with_name(f"{root.name}-apt")
    (work / "archives" / "partial").mkdir(parents=True)
    (work / "lists" / "partial").mkdir(parents=True)
    (work / "status").write_text(HOST_STATUS.read_text() if beside_host else "")
    (work / "sources.list").write_text(_sources())
    _apt(work, "update", "--error-on=any")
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


def _sources():
    """The host's mirror of its own release, without the third parties that it may also list."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    listing = run("apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)")
    for line in listing.splitlines():
        name, _, mirror = line.partition(" ")
        if name == release:
            return f"deb [signed-by={KEYRING}] {mirror} {release} main\n"
    raise LookupError(f"apt has no source for {release}")


def _apt(work, *arguments):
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
    run("apt-get", "--quiet", "--config-file", work / "apt.conf", *arguments)
