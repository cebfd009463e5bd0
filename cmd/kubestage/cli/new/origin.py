"""Where this kubestage was installed from. It is on no package index, so a new project must name that place."""

import json
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

import click


class Origin(NamedTuple):
    #: For a requirement: `kubestage @ URL`.
    url: str

    @property
    def path(self) -> Path | None:
        """The folder or file, if it is on this machine. An image build must be given it."""
        parts = urlsplit(self.url)
        if parts.scheme == "git+file":
            return Path(url2pathname(parts.path.rpartition("@")[0] or parts.path))
        return Path(url2pathname(parts.path)) if parts.scheme == "file" else None


def installed_origin() -> Origin:
    """Reads the record that pip keeps of an install from a path or URL. It holds no password."""
    # In a checkout, the build's own .egg-info comes first, and has no such record.
    records = (found.read_text("direct_url.json") for found in distributions(name="kubestage"))
    text = next(filter(None, records), None)
    if text is None:
        raise click.ClickException(
            "cannot tell where kubestage was installed from: name that with --kubestage"
        )
    record = json.loads(text)
    if repository := record.get("vcs_info"):
        url = record["url"].replace("file:///", "file://localhost/")  # pip needs a host in such a requirement
        return Origin(f"{repository['vcs']}+{url}@{repository['commit_id']}")
    return Origin(record["url"])


def given_origin(text: str) -> Origin:
    if not urlsplit(text).scheme:
        if not Path(text).exists():
            raise click.UsageError(f"--kubestage: {text} is neither a URL nor an existing path.")
        return Origin(Path(text).resolve().as_uri())
    if urlsplit(text).password:
        raise click.UsageError("--kubestage: the URL is written into the project, so leave out its password.")
    return Origin(text)
