"""The credentials that a TLS server receives, for each way of configuring them."""

import json
import os
import select
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import ClassVar

import pytest
from cryptography import x509

from controller.kube.addresses import bypasses_proxy
from controller.kube.auth import credentials, exec_plugin
from controller.kube.auth.credentials import ConfigError, Credentials, Identity, service_account_config
from controller.kube.auth.exec_plugin import ExecConfig, ExecPlugin
from controller.kube.auth.kubeconfig import load_config
from controller.kube.client import Request
from controller.kube.cluster import connect
from controller.kube.http.transport import Transport
from controller.kube.pods import PodIpAccess
from controller.kube.portforward import PortForwardAccess
from controller.kube.resources import PODS
from informers import Scope, Unauthorized, Unreachable
from tests.support.runtime.wire_server import (
    Authority,
    WireServer,
    answer,
    encoded,
    kubeconfig_text,
    stall,
    stream,
)

READ = Request("get", PODS, "shop", "web")
VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def server(authority):
    with authority.server() as server:
        yield server


@pytest.fixture
def configure(tmp_path, server, authority):
    def configure(user=None, url=None, **cluster):
        cluster = {"certificate-authority-data": encoded(authority.pem)} | {
            key.replace("_", "-"): value for key, value in cluster.items()
        }
        path = tmp_path / "config"
        path.write_text(kubeconfig_text(url or server.url, user, cluster), encoding="utf-8")
        return path

    return configure


@pytest.fixture
def no_pause(monkeypatch):
    monkeypatch.setattr(credentials, "MIN_RELOAD_SECONDS", 0.0)


@pytest.fixture
def plugin(tmp_path):
    """A plugin beside the kubeconfig that prints whatever `issue` was last given, and counts its runs."""

    class Plugin:
        user: ClassVar = {
            "exec": {
                "apiVersion": VERSION,
                "command": "./plugin",
                "env": [{"name": "AT", "value": str(tmp_path)}],
            }
        }

        def issue(self, **status):
            (tmp_path / "answer").write_text(json.dumps({"apiVersion": VERSION, "status": status}))

        def script(self, text):
            (tmp_path / "plugin").write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / "plugin").chmod(0o755)

        def runs(self):
            return [json.loads(line) for line in (tmp_path / "runs").read_text().splitlines()]

    plugin = Plugin()
    plugin.script('printf "%s\\n" "$KUBERNETES_EXEC_INFO" >> "$AT/runs"; cat "$AT/answer"')
    return plugin


def tokens(server):
    return [seen.headers["Authorization"] for seen in server.seen]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_kubeconfig_reads_the_same_however_it_was_saved(tmp_path, server, authority, encoding):
    (tmp_path / "zertifikät.pem").write_bytes(b"\xef\xbb\xbf" + authority.pem.replace(b"\n", b"\r\n"))
    text = kubeconfig_text(
        server.url, {"token": "t"}, {"certificate-authority": "zertifikät.pem"}, "büro", "shop"
    )
    (tmp_path / "config").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    cluster = connect(tmp_path / "config", context="büro")
    cluster.transport.send(READ)
    assert (tokens(server), cluster.config.namespace) == (["Bearer t"], "shop")


def test_a_rotated_token_file_is_read_again_after_a_401(tmp_path, server, configure, no_pause):
    token = tmp_path / "token"
    token.write_text("old\r\n")
    transport = connect(configure({"tokenFile": "token"})).transport
    transport.send(READ)
    token.write_text("new\n")
    server.will(answer(401))
    transport.send(READ)
    token.write_text("newer")
    server.will(answer(401))
    transport.watch(Scope(PODS), resource_version="1", seconds=1, silence=30).close()
    assert tokens(server) == [f"Bearer {name}" for name in ("old", "old", "new", "new", "newer")]


def test_a_refused_token_that_has_not_changed_is_not_sent_twice(server, configure):
    server.default = answer(401)
    with pytest.raises(Unauthorized):
        connect(configure({"token": "t"})).transport.send(READ)
    assert len(server.seen) == 1


def test_a_pods_token_is_followed_and_kept_while_it_cannot_be_read(tmp_path, server, authority, monkeypatch):
    monkeypatch.setattr(credentials, "RELOAD_SECONDS", 0.0)
    monkeypatch.setattr(credentials, "MIN_RELOAD_SECONDS", 0.0)
    for name, content in {"token": b"one", "ca.crt": authority.pem, "namespace": b"ops"}.items():
        (tmp_path / name).write_bytes(content)
    environ = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(server.server_port)}
    config = service_account_config(environ, tmp_path)
    transport = Transport(config)
    transport.send(READ)
    (tmp_path / "token").write_text("two")
    transport.send(READ)
    (tmp_path / "token").unlink()
    transport.send(READ)
    assert tokens(server) == ["Bearer one", "Bearer two", "Bearer two"]
    assert (config.namespace, config.in_cluster) == ("ops", True)


def test_credentials_are_loaded_once_a_minute_and_never_used_past_their_expiry():
    now, loads = [0.0], []

    def load(refused):
        loads.append(now[0])
        if now[0] > 100:
            raise ConfigError("gone")
        return Identity(expires=150)

    kept = Credentials(load, clock=lambda: now[0])
    for now[0] in (0, 59, 60, 119, 120, 149):
        kept.current()
    now[0] = 150
    with pytest.raises(ConfigError, match="gone"):
        kept.current()
    assert loads == [0, 60, 120, 150]


def test_a_burst_of_refusals_loads_once():
    loads = []
    kept = Credentials(lambda refused: loads.append(refused) or Identity(), clock=lambda: 5.0)
    for _ in range(10):
        kept.after_refusal(kept.current())
    assert loads == [False, True]


def test_an_embedded_client_certificate_is_presented_and_leaves_no_file(
    server, authority, configure, tmp_path, monkeypatch
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    certificate, key = map(encoded, authority.issue("ada"))
    connect(configure({"client-certificate-data": certificate, "client-key-data": key})).transport.send(READ)
    assert server.seen[0].certificate_name == "ada"
    assert list(scratch.iterdir()) == []


def test_a_renewed_certificate_replaces_the_open_connections(
    tmp_path, server, authority, configure, no_pause, monkeypatch
):
    monkeypatch.setattr(credentials, "RELOAD_SECONDS", 0.0)
    transport = connect(configure({"client-certificate": "client.pem", "client-key": "client.pem"})).transport
    for name in ("first", "second"):
        (tmp_path / "client.pem").write_bytes(b"".join(authority.issue(name)))
        transport.send(READ)
    assert [seen.certificate_name for seen in server.seen] == ["first", "second"]


def test_a_renewed_certificate_ends_the_open_watches(
    tmp_path, server, authority, configure, no_pause, monkeypatch
):
    monkeypatch.setattr(credentials, "RELOAD_SECONDS", 0.0)
    (tmp_path / "client.pem").write_bytes(b"".join(authority.issue("first")))
    transport = connect(configure({"client-certificate": "client.pem", "client-key": "client.pem"})).transport
    server.will(stream(b"one\n", then=stall))
    watch = transport.watch(Scope(READ.resource), resource_version="1", seconds=300, silence=30)
    transport.send(READ)
    chunks = iter(watch)
    assert next(chunks) == b"one\n"
    (tmp_path / "client.pem").write_bytes(b"".join(authority.issue("second")))
    transport.fork().send(READ)
    assert list(chunks) == []


def test_a_plugins_token_is_kept_until_refused(server, configure, plugin, no_pause, monkeypatch):
    monkeypatch.setattr(credentials, "RELOAD_SECONDS", 0.0)
    plugin.issue(token="one")
    transport = connect(configure(plugin.user)).transport
    transport.send(READ)
    plugin.issue(token="two")
    server.will(answer(401))
    transport.send(READ)
    assert tokens(server) == ["Bearer one", "Bearer one", "Bearer two"]
    assert len(plugin.runs()) == 2


def test_a_plugins_expired_certificate_is_renewed(server, authority, configure, plugin, no_pause):
    transport = connect(configure({"exec": {**plugin.user["exec"], "provideClusterInfo": True}})).transport
    for name in ("first", "second"):
        certificate, key = (pem.decode() for pem in authority.issue(name))
        plugin.issue(
            clientCertificateData=certificate, clientKeyData=key, expirationTimestamp="2001-01-01T00:00:00Z"
        )
        transport.send(READ)
    assert [seen.certificate_name for seen in server.seen] == ["first", "second"]
    assert plugin.runs()[0]["spec"]["cluster"]["server"] == server.url


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("echo hunter2 >&2; exit 3", "exited with 3"),
        ("echo hunter2", "did not print an ExecCredential"),
        ("exec yes hunter2", "printed too much: the limit is 1 MiB"),
        (f"echo 'a: &a {'x' * 2000}'; echo 'b: [{'*a,' * 600}]'", "aliases .* output is 1 MiB in all"),
        (f"""echo '{{"apiVersion": "{VERSION}", "status": {{}}}}'""", "neither a token nor a certificate"),
        ("""echo '{"apiVersion": "v0", "status": {"token": "hunter2"}}'""", "answered in v0"),
    ],
)
def test_a_failed_plugin_is_an_error_and_never_an_anonymous_request(
    server, configure, plugin, script, complaint
):
    plugin.script(script)
    with pytest.raises(Unauthorized, match=complaint) as caught:
        connect(configure(plugin.user)).transport.send(READ)
    assert "hunter2" not in str(caught.value)
    assert server.seen == []


@pytest.mark.parametrize("mode", ["Never", "IfAvailable"])
def test_a_plugins_prompt_shows_while_it_waits_for_the_login(
    server, configure, plugin, capfd, tmp_path, mode
):
    os.mkfifo(browser := tmp_path / "browser")
    plugin.issue(token="t")
    plugin.script('echo type CODE-42 >&2; cat "$AT/browser" "$AT/answer"')
    transport = connect(configure({"exec": {**plugin.user["exec"], "interactiveMode": mode}})).transport
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(transport.send, READ)
        with browser.open("w"):  # opens when the plugin has begun to wait
            shown = capfd.readouterr().err
        sent.result()
    assert (shown, tokens(server)) == ("type CODE-42\n", ["Bearer t"])


def test_a_slow_login_is_logged_and_not_cut_off(server, configure, plugin, tmp_path, monkeypatch):
    os.mkfifo(browser := tmp_path / "browser")
    warnings = []

    def log_in(text, *arguments):
        warnings.append(text.format(*arguments))
        browser.write_text("")

    monkeypatch.setattr(exec_plugin, "_WARN_AFTER_SECONDS", 0.0)
    monkeypatch.setattr(exec_plugin, "logger", SimpleNamespace(warning=log_in))
    plugin.issue(token="t")
    plugin.script('cat "$AT/browser" "$AT/answer"')
    connect(configure(plugin.user)).transport.send(READ)
    assert warnings == [f"Waiting for the credential plugin {tmp_path}/plugin, for up to 900 s"]
    assert tokens(server) == ["Bearer t"]


def test_a_plugin_that_hangs_or_is_missing_is_named(tmp_path):
    hanging = ExecConfig(sys.executable, VERSION, ("-c", "import signal; signal.pause()"))
    with pytest.raises(ConfigError, match=r"did not answer within 0\.05 s"):
        ExecPlugin(hanging, {}, timeout=0.05).identity(False)
    with pytest.raises(ConfigError, match=r"No such file or directory\. Install it"):
        ExecPlugin(ExecConfig(str(tmp_path / "absent"), VERSION, install_hint="Install\nit"), {}).identity(
            False
        )


def test_impersonation_and_basic_authentication_are_sent(server, configure):
    user = {"username": "a", "password": "b", "as": "ada", "as-groups": ["one", "two"]}
    connect(configure(user)).transport.send(READ)
    headers = server.seen[0].headers
    assert (headers["Authorization"], headers["Impersonate-User"]) == ("Basic YTpi", "ada")
    assert headers.get_all("Impersonate-Group") == ["one", "two"]


def test_a_server_is_verified_unless_the_kubeconfig_says_otherwise(tmp_path, server, configure):
    stranger = encoded(Authority(tmp_path).pem)
    for strict in (True, False):
        with pytest.raises(Unreachable, match="certificate is not trusted"):
            connect(configure(certificate_authority_data=stranger), strict_tls=strict).transport.send(READ)
    assert server.seen == []
    connect(configure(certificate_authority_data=None, insecure_skip_tls_verify=True)).transport.send(READ)
    assert len(server.seen) == 1


def test_an_older_authority_is_refused_only_under_strict_tls(tmp_path, configure):
    class OldAuthority(Authority):
        def _sign(self, name, key, *extensions):
            kept = (
                extension
                for extension in extensions
                if not isinstance(extension, x509.AuthorityKeyIdentifier)
            )
            return super()._sign(name, key, *kept)

    old = OldAuthority(tmp_path)
    with old.server() as server:
        kubeconfig = configure(url=server.url, certificate_authority_data=encoded(old.pem))
        with pytest.raises(Unreachable, match=r"Missing Authority Key Identifier.*--no-strict-tls"):
            connect(kubeconfig, strict_tls=True).transport.send(READ)
        assert connect(kubeconfig).transport.send(READ) == b"{}"


def test_the_server_name_can_differ_from_its_address(authority, configure):
    with authority.server("api.test") as named:
        with pytest.raises(Unreachable, match="not trusted"):
            connect(configure(url=named.url)).transport.send(READ)
        assert connect(configure(url=named.url, tls_server_name="api.test")).transport.send(READ) == b"{}"


def test_a_proxy_tunnels_the_connection_and_never_sees_the_token(server, configure):
    def tunnel(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(server.server_address) as upstream:
            other = {upstream: handler.connection, handler.connection: upstream}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    with WireServer() as proxy:
        proxy.will(tunnel)
        with connect(configure({"token": "t"}, proxy_url=proxy.url.replace("//", "//a:b@"))) as cluster:
            cluster.transport.send(READ)
    (seen,) = proxy.seen
    assert (seen.method, seen.target) == ("CONNECT", f"127.0.0.1:{server.server_port}")
    assert (seen.headers["Proxy-Authorization"], seen.headers["Authorization"]) == ("Basic YTpi", None)
    assert tokens(server) == ["Bearer t"]


@pytest.mark.parametrize(
    ("host", "no_proxy", "bypassed"),
    [
        ("10.96.0.1", "a.test, 10.96.0.0/12", True),
        ("10.1.0.1", "10.96.0.0/12", False),
        ("api.corp.test", ".corp.test", True),
        ("notcorp.test", "corp.test", False),
        ("api.test", "*", True),
        ("127.0.0.1", "", True),
    ],
)
def test_no_proxy_takes_networks_and_domains(host, no_proxy, bypassed):
    assert bypasses_proxy(host, 443, no_proxy) is bypassed


def test_the_first_of_several_files_wins_and_missing_ones_are_skipped(tmp_path):
    for name in ("one", "two"):
        (tmp_path / name).write_text(kubeconfig_text(f"https://{name}.test", name=name))
    environ = {"KUBECONFIG": ":".join(str(tmp_path / name) for name in ("absent", "one", "two"))}
    assert load_config(environ=environ).server == "https://one.test"
    assert load_config(context="two", environ=environ).server == "https://two.test"


def test_master_replaces_only_the_address(server, configure, tmp_path):
    connect(configure({"token": "t"}, url="https://127.0.0.1:1"), master=server.url).transport.send(READ)
    assert tokens(server) == ["Bearer t"]
    assert (
        load_config(master="api.test:6443", environ={"HOME": str(tmp_path)}).server == "https://api.test:6443"
    )


def test_credentials_meant_for_another_server_are_never_sent_here(server, configure, no_pause):
    transport = connect(configure({"token": "ours"})).transport
    transport.send(READ)
    configure({"token": "theirs"}, url="https://127.0.0.1:1")
    server.will(answer(401))
    with pytest.raises(Unauthorized, match="now names another server"):
        transport.send(READ)
    assert "Bearer theirs" not in tokens(server)


def test_pods_are_dialled_directly_only_where_that_can_work(configure):
    assert isinstance(connect(configure()).pods, PortForwardAccess)
    assert isinstance(connect(configure(), pod_access="pod-ip").pods, PodIpAccess)
    sandbox = configure(extensions=[{"name": "kubestage.io/sandbox", "extension": {}}])
    assert isinstance(connect(sandbox).pods, PodIpAccess)
    assert isinstance(connect(sandbox, pod_access="port-forward").pods, PortForwardAccess)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no current context"),
        ("users:\n- token: hunter2: [", "line 2 is not valid YAML"),
        ("- hunter2", "not a kubeconfig"),
        ("current-context: gone", "no context 'gone'"),
        (kubeconfig_text(None, {"token": "hunter2"}), "has no server"),
        (kubeconfig_text("ftp://a.test"), "not an http:// or https:// URL"),
        (kubeconfig_text("https://a.test", {"token": "hunter2\nx"}), "characters that no token can have"),
        (kubeconfig_text("https://a.test", {"tokenFile": "absent"}), "cannot read the tokenFile"),
        (
            kubeconfig_text("https://a.test", {"client-certificate-data": "hunter2"}),
            "data of .* is not base64",
        ),
        (kubeconfig_text("https://a.test", {"auth-provider": {"name": "gcp"}}), "use an exec plugin"),
        (kubeconfig_text("https://a.test", {"exec": {"args": ["hunter2"]}}), r"bad user .*`\$.exec`"),
    ],
)
def test_a_bad_kubeconfig_is_explained_in_a_line_without_its_secrets(tmp_path, text, complaint):
    (tmp_path / "config").write_text(text)
    with pytest.raises(ConfigError, match=complaint) as caught:
        connect(tmp_path / "config").config.credentials.current()
    assert "hunter2" not in str(caught.value)
    assert "\n" not in str(caught.value)


def test_the_size_limit_counts_all_kubeconfigs_together_and_stops_an_endless_one(tmp_path):
    for name in ("one", "two"):
        aliases = f"a: &a {'x' * 2**16}\nb: [{'*a,' * 150}]\n"
        (tmp_path / name).write_text(kubeconfig_text("https://a.test") + aliases)
    assert load_config(tmp_path / "two").server == "https://a.test"
    with pytest.raises(ConfigError, match="two expand too far: the limit for kubeconfigs is 16 MiB in all"):
        load_config(environ={"KUBECONFIG": f"{tmp_path}/one:{tmp_path}/two"})
    with pytest.raises(ConfigError, match="is too large: the limit for kubeconfigs is 16 MiB"):
        load_config("/dev/zero")


@pytest.mark.parametrize("field", ["tokenFile", "client-certificate"])
def test_an_endless_file_that_a_kubeconfig_names_is_refused(configure, field):
    with pytest.raises(ConfigError, match=f"the {field} .* is too large: the limit is 4 MiB"):
        load_config(configure({field: "/dev/zero"})).credentials.current()


def test_a_kubeconfig_from_a_pipe_outlasts_reloads(server, configure, no_pause, monkeypatch):
    monkeypatch.setattr(credentials, "RELOAD_SECONDS", 0.0)
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w") as pipe:
        pipe.write(configure({"token": "t"}).read_text())
        pipe.close()
        transport = connect(f"/dev/fd/{reading}").transport
        transport.send(READ)
        transport.send(READ)
    assert tokens(server) == ["Bearer t"] * 2


def test_a_pod_with_an_empty_default_kubeconfig_uses_its_own_account(tmp_path, monkeypatch):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text("apiVersion: v1\nkind: Config\nclusters: null\n")
    (tmp_path / "token").write_text("t")
    monkeypatch.setattr(
        "controller.kube.auth.kubeconfig.service_account_config",
        lambda environ: service_account_config(environ, tmp_path),
    )
    environ = {"HOME": str(tmp_path), "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    assert load_config(environ=environ).in_cluster
    assert load_config(master="http://api.test", environ=environ).credentials.current() == Identity()
    with pytest.raises(ConfigError, match="no current context"):
        load_config(tmp_path / ".kube/config", environ=environ)


def test_a_server_without_a_scheme_gets_credentials_over_tls(server, configure):
    connect(configure({"token": "t"}, url=server.url.removeprefix("https://"))).transport.send(READ)
    assert tokens(server) == ["Bearer t"]


def test_impersonation_is_kept_where_credentials_are_dropped(tmp_path):
    (tmp_path / "config").write_text(kubeconfig_text("http://api.test", {"token": "t", "as": "ada"}))
    assert load_config(tmp_path / "config").credentials.current().headers == (("Impersonate-User", "ada"),)


def test_a_named_kubeconfig_that_is_missing_never_falls_back_to_the_pods_cluster(tmp_path):
    with pytest.raises(ConfigError, match="no kubeconfig at"):
        load_config(environ={"KUBECONFIG": str(tmp_path / "absent"), "KUBERNETES_SERVICE_HOST": "127.0.0.1"})


@pytest.mark.parametrize(
    ("url", "shown"),
    [("http://api.test", False), ("http://127.0.0.1.test", False), ("http://127.0.0.1:8001", True)],
)
def test_a_token_never_leaves_the_machine_unencrypted(tmp_path, url, shown):
    (tmp_path / "config").write_text(kubeconfig_text("https://api.test", {"token": "t"}))
    assert bool(load_config(tmp_path / "config", master=url).credentials.current().headers) is shown
