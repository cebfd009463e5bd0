"""`kubestage new`."""

import json
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from kubestage.cli.new import origin
from kubestage.main import kubestage
from tests.support.paths import REPOSITORY


def new(*arguments):
    return CliRunner().invoke(kubestage, ["new", *map(str, arguments)], catch_exceptions=False)


def requirements(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]


def test_a_new_projects_tests_pass_as_they_are(tmp_path):
    assert new("web-site", "--dir", tmp_path).exit_code == 0
    assert requirements(tmp_path) == [f"kubestage @ {REPOSITORY.as_uri()}"]
    finished = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in finished.stdout, finished.stdout


@pytest.mark.parametrize(
    ("name", "plural"), [("policy", "policies"), ("gateway", "gateways"), ("mesh", "meshes")]
)
def test_the_kind_gets_its_english_plural(tmp_path, name, plural):
    new(name, "--dir", tmp_path)
    assert f'"v1", "{plural}"' in (tmp_path / f"{name}.py").read_text()


def test_nothing_is_written_if_one_file_exists(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    result = new("greeter", "--dir", tmp_path)
    assert result.exit_code == 1 and "README.md" in result.output
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("README.md", "mine")]


@pytest.mark.parametrize(
    "arguments",
    [
        *([name] for name in ("controller", "slo", "json", "class", "Greeter", "2fa", "../up", "a b", "")),
        ["greeter", "--group=nodot"],
        ["greeter", "--kubestage=git+https://me:hunter2@git.example.com/kubestage"],
    ],
)
def test_a_name_that_would_not_work_is_refused(tmp_path, arguments):
    result = new(*arguments, "--dir", tmp_path)
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("record", "url", "line"),
    [
        (
            {"url": "https://git.example.com/kubestage", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "git+https://git.example.com/kubestage@abc",
            "FROM python:3.12 AS build",
        ),
        (
            {"url": "file:///src/my%20copy", "dir_info": {}},
            "file:///src/my%20copy",
            'COPY --from=kubestage [".", "/src/my copy"]',
        ),
    ],
)
def test_the_project_depends_on_where_kubestage_came_from(tmp_path, monkeypatch, record, url, line):
    installed = SimpleNamespace(read_text=lambda name: json.dumps(record))
    monkeypatch.setattr(
        origin, "distributions", lambda name: [SimpleNamespace(read_text=lambda name: None), installed]
    )
    new("greeter", "--dir", tmp_path)
    assert requirements(tmp_path) == [f"kubestage @ {url}"]
    assert line in (tmp_path / "Dockerfile").read_text().splitlines()
