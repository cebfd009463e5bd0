"""An editable install hides a folder or a data file that a wheel would lack."""

import configparser
import importlib
import pkgutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def test_every_source_file_is_shipped():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    files = [
        path.relative_to(ROOT)
        for root in ("cmd/kubestage", "controller", "informers", "workqueue")
        for path in (ROOT / root).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    ]
    packages = {".".join(path.parent.parts).removeprefix("cmd.") for path in files}
    assert packages == set(config["options"]["packages"].split())
    patterns = ["*.py", *map(str.strip, config["options.package_data"]["*"].split(","))]
    assert [path for path in files if not any(map(path.match, patterns))] == []


@pytest.mark.parametrize(
    "name",
    [
        "informers",
        "workqueue",
        *(f"controller.{name}" for name in ("runtime", "testing", "ndb", "collaset", "slo")),
    ],
)
def test_no_export_hides_a_module(name):
    package = importlib.import_module(name)
    assert not {module.name for module in pkgutil.iter_modules(package.__path__)} & set(package.__all__)
