import os
import socket
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from kubestage.cli.registry import all_crds
from kubestage.main import COMMANDS, kubestage
from tests.support.runtime.wire_server import WireServer, answer, kubeconfig_text


def kubestage_process(*arguments, home, python=()):
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "DD_URL": "http://127.0.0.1:1"}
    command = [sys.executable, *python, "-m", "kubestage", *map(str, arguments)]
    return subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True, timeout=120)


def assert_brief(finished, *phrases):
    assert finished.returncode != 0
    assert len(finished.stderr.splitlines()) <= 2, finished.stderr
    for phrase in phrases:
        assert phrase in finished.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["run", "-help"]])
def test_help_imports_nothing_heavy(tmp_path, arguments):
    finished = kubestage_process(*arguments, home=tmp_path, python=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "Usage: kubestage" in finished.stdout
    assert "click" in imported
    assert not imported & {"kubernetes", "urllib3", "controller", "rich", "loguru", "yaml"}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_exists(name):
    assert (
        f"kubestage {name}" in CliRunner().invoke(kubestage, [name, "--help"], catch_exceptions=False).output
    )


def test_crds_prints_every_crd_or_those_of_some_controllers():
    def printed(*flags):
        output = CliRunner().invoke(kubestage, ["crds", *flags], catch_exceptions=False).output
        return [crd["metadata"]["name"] for crd in yaml.load_all(output, yaml.CSafeLoader)]

    assert printed() == [crd["metadata"]["name"] for crd in all_crds()]
    assert printed("--controllers=slo") == ["datadogslos.datadoghq.com"]


def test_a_wrong_flag_and_a_missing_kubeconfig_are_told_in_two_lines(tmp_path):
    assert_brief(
        kubestage_process("run", "--workers=many", home=tmp_path), "--workers", "kubestage run --help"
    )
    assert_brief(kubestage_process("run", home=tmp_path), "no kubeconfig", "--kubeconfig")


def test_no_server_is_told_in_two_lines(tmp_path):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        finished = kubestage_process("run", "--controllers=slo", f"--master=http://{address}", home=tmp_path)
    assert_brief(finished, f"cannot reach {address}", "cluster is running")


@pytest.mark.parametrize(
    ("reply", "phrase"),
    [
        (answer(401), "refused the credentials"),
        (answer(200, b"<html>\n"), "not answer like a Kubernetes API"),
    ],
)
def test_a_server_that_is_not_ours_is_told_in_two_lines(tmp_path, reply, phrase):
    with WireServer() as server:
        server.default = reply
        (tmp_path / "config").write_text(kubeconfig_text(server.url, {"token": "t"}))
        assert_brief(
            kubestage_process("run", "--controllers=slo", "--kubeconfig=config", home=tmp_path), phrase
        )


def test_context_and_the_rate_limit_reach_the_transport(tmp_path, monkeypatch):
    def two_requests(options, cluster, environ):
        cluster.transport.get_path("/version")
        cluster.transport.get_path("/version", timeout=0.01)

    monkeypatch.setattr("kubestage.cli.run.build.build_manager", two_requests)
    monkeypatch.setattr("controller.runtime.configure_logs", lambda level, format: None)
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    with WireServer() as server:
        text = kubeconfig_text(server.url, name="other").replace("current-context: other", "")
        (tmp_path / "config").write_text(text)
        flags = [
            f"-kubeconfig={tmp_path}/config",
            "-context=other",
            "-kube-api-qps=0.001",
            "-kube-api-burst=1",
        ]
        result = CliRunner().invoke(kubestage, ["run", *flags])
    assert "our own limit" in result.output
    assert len(server.seen) == 1
