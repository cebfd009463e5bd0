"""Hands work to the user's own kubectl: kustomizations, URLs and templates. No call reaches a cluster."""

import json
import os
import re
import subprocess
from collections.abc import Sequence

import click

from informers import Manifest
from kubestage.cli import terminal

# An empty local patch makes kubectl read and print an object without a server.
_ECHO = ("patch", "--local", "--type=merge", "--patch={}")
# A broken kubeconfig, or the user's defaults for `kubectl patch`, must not change the result.
_NO_SETTINGS = {"KUBECONFIG": os.devnull, "KUBERC": "off"}
# After these words kubectl dumps the whole object.
_DUMP = ". Printing more information"


class KubectlError(click.ClickException):
    """kubectl is missing, or has refused."""


def kustomized(directory: str) -> bytes:
    return _run("-k", ("kustomize", "--", directory), instead="pipe the manifests to `-f -`")


def fetched(url: str) -> bytes:
    """The manifests at the URL, as YAML documents."""
    arguments = (*_ECHO, f"--filename={url}", '--output=jsonpath={@}{"\\n---\\n"}')
    return _run("-f URL", arguments, instead="pipe the manifests to `-f -`")


def printed(document: Manifest, form: str, flags: Sequence[str]) -> bytes:
    arguments = (*_ECHO, "--filename=-", f"--output={form}", *flags)
    return _run(f"-o {form}", arguments, instead="use -o json", given=json.dumps(document).encode())


def _run(flag: str, arguments: Sequence[str], *, instead: str, given: bytes = b"") -> bytes:
    try:
        done = subprocess.run(
            ["kubectl", *arguments],
            input=given,
            capture_output=True,
            env=os.environ | _NO_SETTINGS,
            check=False,
        )
    except FileNotFoundError:
        raise KubectlError(f"{flag} needs kubectl, which is not on PATH: install it, or {instead}") from None
    except (OSError, ValueError) as error:
        raise KubectlError(f"{flag}: cannot run kubectl: {error}") from None
    if done.returncode:
        cause = _cause(done.stderr.decode(errors="replace")) or f"exit code {done.returncode}"
        raise KubectlError(f"{flag}: kubectl says: {cause}")
    return done.stdout


def _cause(stderr: str) -> str:
    """kubectl's error in one line, without the warnings before it."""
    error = re.split(r"(?m)^[Ee]rror: ", stderr, maxsplit=1)[-1]
    return terminal.text(" ".join(error.partition(_DUMP)[0].split())).plain
