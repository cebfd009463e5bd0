"""Gives the same kubeconfigs and manifests to the real kubectl and to us, and compares the outcomes.

Both clients get one pod from a server of the test's own, so this needs no sandbox.
"""

import json
import os
import re
import subprocess
from urllib.parse import unquote

import pytest

from controller.kube.auth.credentials import ConfigError
from controller.kube.auth.overrides import Overrides
from controller.kube.client import Request
from controller.kube.cluster import connect
from controller.kube.resources import PODS
from controller.sandbox.servers import DEFAULT_KUBERNETES, kubernetes_prefix
from informers import ApiError
from kubestage.cli.connection import Connection
from kubestage.cli.errors import explain
from kubestage.cli.plan.files import ManifestError, read_documents
from tests.support.runtime.kubeconfig_shapes import ACCEPTED, REFUSED, TOLERATED, UNSUPPORTED
from tests.support.runtime.kubeconfig_site import SECRET, Site, b64
from tests.support.runtime.wire_server import WireServer, answer


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Both clients see only this site: its home folder, its plugins, and no proxy or pod of the machine's."""
    with Site(tmp_path) as site, WireServer() as nothing:
        nothing.default = answer(404)
        # An older kubectl accepts less: that of 1.29 takes the scheme `socks5h` for a host name.
        site.kubectl = kubernetes_prefix(DEFAULT_KUBERNETES) / "bin/kubectl"
        for name in list(os.environ):
            if name.upper().startswith(("KUBE", "SSL_", "PROFILE")) or name.upper().endswith("_PROXY"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.defpath}")
        # Where a kubeconfig names no server, kubectl would try localhost:8080.
        monkeypatch.setenv("KUBERNETES_MASTER", nothing.url)
        yield site


@pytest.fixture
def outcomes(site, monkeypatch):
    """Sets up a shape. Returns our outcome and kubectl's: what the servers saw, or the error's text."""

    def run(shape):
        if (content := shape(site)) is not None:
            site.file(".kube/config", content)
        for name, value in site.environ.items():
            monkeypatch.setenv(name, value)
        return ask_ourselves(site), ask_kubectl(site)  # in this order, since kubectl may rewrite the file

    return run


def open_cluster(site):
    if not site.overrides:
        return connect(**site.flags)
    chosen = dict.fromkeys(("kubeconfig", "context", "master")) | site.flags
    return Connection(**chosen, pod_access="auto", strict_tls=False).open(
        overrides=Overrides(**site.overrides)
    )


def ask_ourselves(site):
    try:
        with open_cluster(site) as cluster:
            cluster.transport.send(Request("get", PODS, cluster.config.namespace, "web"))
    except (ConfigError, ApiError) as error:
        assert not any(server.seen for server in site.servers)
        return explain(error)
    return take_what_was_seen(site)


def ask_kubectl(site):
    flags = [f"--{name.replace('master', 'server')}={value}" for name, value in site.flags.items()]
    for name, value in site.overrides.items():
        flag = {"as_user": "as", "as_groups": "as-group"}.get(name, name.replace("_", "-"))
        flags += [f"--{flag}={each}" for each in (value if isinstance(value, tuple) else (value,))]
    done = kubectl(site, *flags, "get", "pod", "web", "--output=name")
    return done.stderr if done.returncode else take_what_was_seen(site)


def kubectl(site, *arguments):
    return subprocess.run(
        [site.kubectl, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )


def take_what_was_seen(site):
    ((server, request),) = [
        (server, seen) for server in site.servers for seen in server.seen if "/pods/" in seen.target
    ]
    seen = {
        "url": server.url + request.target.partition("?")[0],
        "certificate": request.certificate_name,
        "authorization": request.headers["Authorization"],
        "impersonation": sorted(
            (unquote(name.lower()), value)
            for name, value in request.headers.items()
            if name.lower().startswith("impersonate-")
        ),
        "proxy": set(site.proxied),
    }
    if (called := site.home / "called").exists():
        info, *rest = called.read_text().split("\0")
        seen["plugin"] = [json.loads(info), *rest]
        called.unlink()
    server.seen.clear()
    site.proxied.clear()
    return seen


def assert_explained(message, cause, site):
    assert isinstance(message, str), "we accepted it"
    assert re.search(cause, message), message
    for secret in (SECRET, b64(site.ada.key)[60:80], site.ada.key[40:60]):
        assert secret not in message


@pytest.mark.parametrize("name", ACCEPTED)
def test_the_server_sees_the_same_identity_from_both(outcomes, name):
    ours, kubectls = outcomes(ACCEPTED[name])
    assert isinstance(kubectls, dict), kubectls
    assert ours == kubectls


@pytest.mark.parametrize("name", REFUSED)
def test_both_refuse_and_we_say_why(outcomes, site, name):
    shape, cause = REFUSED[name]
    ours, kubectls = outcomes(shape)
    assert isinstance(kubectls, str), "kubectl accepted it"
    assert_explained(ours, cause, site)


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_what_only_kubectl_can_do_is_named(outcomes, site, name):
    shape, cause = UNSUPPORTED[name]
    ours, kubectls = outcomes(shape)
    assert isinstance(kubectls, dict), kubectls
    assert_explained(ours, cause, site)


@pytest.mark.parametrize("name", TOLERATED)
def test_what_only_we_accept_means_what_it_seems_to(outcomes, name):
    shape, token = TOLERATED[name]
    ours, kubectls = outcomes(shape)
    assert isinstance(kubectls, str), "kubectl accepted it"
    assert ours["authorization"] == (token and f"Bearer {token}")


def test_a_token_on_the_command_line_wins_over_a_token_file(site):
    """kubectl 1.34 sends the file's token, and so acts as another user than the one asked for."""
    site.file(".kube/config", site.user(tokenFile=site.file("token", SECRET)))
    site.overrides["token"] = "other"
    assert ask_ourselves(site)["authorization"] == "Bearer other"


SPECS = {
    "words": "[y, N, yEs, on, Off, ~, Null, nULL, '', 'true', =, <<]",
    "whole numbers": "[0, -0, +7, 010, 0o17, 09, 0x1F, 0X1f, 0b11, -0b11, 1_000, _1, 9223372036854775807]",
    "fractions": "[1.0, 1., .5, -.5, 1e3, 1E+3, 1e-3, 1_0.5, 1e100, 123e456, 1.2.3, 1e, ., -, +]",
    "not numbers": "[2024-01-02, 2024-01-02T03:04:05Z, '12:30', 12:30:45, 100M, 0x, 0b2]",
    "tags": "[!!str 1, !!int '2', !!float 3, !!bool 'yes', !!binary aGk=, !mine text, ! 4, !!str ]",
    "keys": "{1: a, yes: b, 1.5: c, 010: d, '<<': e}",
    "a key twice": "{a: 1, a: 2}",
    "merges": "[&a {x: 1, z: 1}, &b {x: 2, w: 2}, {<<: [*a, *b], z: 3}, {z: 3, <<: *a}]",
    "an anchor twice": "[&a 1, *a, &a 2, *a]",
    "tabs": "\t[a,\tb]\t# c",
    "blocks": "\n  - |\n    a\n    \tb\n  - >-\n    c\n    d\n\n    e\n  - f\n    g",
    "escapes": r'"\u00e9\x41\U0001F600\_\N"',
    "a template that was not filled in": "{{ name }}",
    "a merge of text": "{<<: a}",
    "a tag that does not fit": "!!int a",
    "an alias of itself": "&a [*a]",
}


@pytest.mark.parametrize("name", SPECS)
def test_a_manifest_means_the_same_to_both(site, name):
    head = "apiVersion: test/v1\nkind: Thing\nmetadata: {name: a}\nspec:\n"
    path = site.file("thing.yaml", f"{head} value: {SPECS[name]}\n")
    done = kubectl(site, "patch", "--local", "-f", path, "--type=merge", "--patch={}", "--output=json")
    try:
        ours = read_documents([path])[0].manifest
    except ManifestError:
        ours = None
    kubectls = None if done.returncode else json.loads(done.stdout)
    # As text, since Python takes True for 1.
    assert json.dumps(ours, sort_keys=True) == json.dumps(kubectls, sort_keys=True), done.stderr
