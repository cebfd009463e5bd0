"""Secrets that are easy to find again, and a search for them in a journal and in what `replay` prints."""

import base64
import binascii
import json
import re

from click.testing import CliRunner

from kubestage.cli.replay import replay

MARK = "c4nary"
PIN = 918273645


def canary(place):
    return f"{MARK}-{place}"


def container_fields(tag=""):
    """A container's fields, with a secret wherever one can stand."""

    def secret(place):
        return canary(place + tag)

    headers = [{"name": "Authorization", "value": f"Bearer {secret('header')}"}]
    return {
        "command": ["sh", "-c", f'mysql -p{secret("command")} <a &\necho "{secret("line")}"'],
        "args": ["--requirepass", secret("argument"), f"--password={secret('option')}", str(PIN)],
        "env": [
            {"name": "DB_URL", "value": f"postgres://app:{secret('url')}@db/é"},
            {"name": "EMPTY", "value": ""},
            {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
        "livenessProbe": {"exec": {"command": ["check", secret("probe")]}},
        "startupProbe": {"httpGet": {"port": 80, "path": f"/?t={secret('path')}", "httpHeaders": headers}},
        "lifecycle": {"preStop": {"exec": {"command": ["leave", secret("hook")]}}},
    }


def annotations(tag=""):
    return {
        "example.org/token": canary("annotation" + tag),
        "example.org/login": json.dumps({"password": canary("json" + tag), canary("key"): PIN}),
    }


def last_applied(manifest):
    return {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest) + "\n"}


def spellings(value):
    """Every text in a JSON value, and what each gives when it is read as JSON or as base64."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from spellings(item)
        return
    yield str(value)
    if not isinstance(value, str):
        return
    if value.lstrip().startswith(("{", "[")):
        try:
            yield from spellings(json.loads(value))
        except ValueError:
            return
    for word in re.findall(r"[A-Za-z0-9+/]{8,}={0,2}", value):
        try:
            yield base64.b64decode(word).decode("latin-1")
        except binascii.Error:
            continue


def leaks(text, *others):
    """`text` is JSON Lines."""
    texts = set(spellings([json.loads(line) for line in text.splitlines()]))
    return sorted(each for each in texts if any(secret in each for secret in (MARK, str(PIN), *others)))


def assert_hidden_and_exact(path, *others):
    """For a journal of the shipped controllers."""
    assert not (found := leaks(path.read_text(), *others)), found
    result = CliRunner().invoke(replay, [str(path), "-o", "json"], catch_exceptions=False)
    report = json.loads(result.stdout)
    differences = {each["sync"]: each["differences"] for each in report["syncs"] if each["differences"]}
    assert report["syncs"] and not differences, differences
    assert not (found := leaks(json.dumps(report), *others)), found
