"""An editable install hides a folder or a data file that a wheel would lack."""

import configparser
from pathlib import Path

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
