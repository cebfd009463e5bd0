"""A new project works outside the checkout, with kubestage installed from a wheel or from a git URL."""

import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

from tests.e2e.images import layers
from tests.e2e.shell import run


def pip(python, command, *arguments):
    """kubestage's own dependencies come from this environment, and its build tools from the cached wheels."""
    offline = "--quiet", "--no-index", f"--find-links={layers.wheels()}"
    run(sys.executable, "-m", "pip", f"--python={python}", command, *offline, *arguments)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_project_installs_and_passes_its_tests(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    venv.create("venv")
    python = tmp_path / "venv/bin/python"
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    url = f"git+{layers.REPOSITORY.as_uri()}"
    if source == "wheel":
        pip(python, "wheel", "--no-deps", url)
        (url,) = (wheel.as_uri() for wheel in tmp_path.glob("kubestage-*.whl"))
    pip(python, "install", "--no-deps", "--ignore-installed", url)

    run("venv/bin/kubestage", "new", "greeter")
    (requirement,) = tomllib.loads(Path("greeter/pyproject.toml").read_text())["project"]["dependencies"]
    assert requirement.replace("//localhost/", "///").startswith(f"kubestage @ {url}")
    pip(python, "install", "./greeter")
    assert "3 passed" in run(python, "-m", "pytest", "greeter")
    assert run(python, "-c", "import kubestage; print(kubestage.__file__)").startswith(str(packages))
    assert "kind: Deployment" in run("venv/bin/kubestage", "manifests", "--load=greeter", "--image=greeter:1")
