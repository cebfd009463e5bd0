"""Our verdicts on configurations, and the simulated management server's, held to the real programs'."""

import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest

from controller.ndb.checks import validation
from controller.ndb.config import parameters
from controller.ndb.config.parameter_table import NDB_VERSION
from tests.e2e.images.ndb_programs import programs
from tests.e2e.ndb.loopback import Exited, Loopback
from tests.support.ndb.generated_configs import compare, is_accepted_by_simulator, spec_with, specs
from tests.support.ndb.memory_cases import SMALL

pytestmark = pytest.mark.skipif("config.option.ndb_archive", reason="these cases run the built programs")


def starts(program):
    try:
        with program:
            return True
    except Exited:
        return False


def test_we_accept_nothing_that_the_real_parser_rejects_and_refuse_more_only_for_a_reason(tmp_path):
    outcomes = Counter()
    for spec in specs(seed=1, count=600):
        is_accepted = Loopback(spec, tmp_path).is_parsed()
        outcomes[compare(spec, is_accepted)] += 1
        assert is_accepted_by_simulator(spec) == is_accepted, spec

    print(dict(outcomes))
    assert min(outcomes["both accept"], outcomes["both refuse"]) > 200


def test_a_real_management_server_starts_on_what_we_accept(tmp_path):
    outcomes = Counter()
    for spec in specs(seed=2, count=60):
        if "/var/log" in str(spec.management_node.config):
            continue  # The server would write its log outside the test's folder.
        ndb = Loopback(spec, tmp_path)
        is_accepted = starts(ndb.management_server())
        # Not the reverse: a server that requires a certificate reads the file, and only then exits.
        assert ndb.is_parsed() or not is_accepted, spec
        outcomes[compare(spec, is_accepted)] += 1

    print(dict(outcomes))
    assert min(outcomes["both accept"], outcomes["both refuse"]) > 15


@pytest.mark.parametrize(
    ("config", "is_viable"),
    [
        ({"HeartbeatOrder": 1}, False),
        ({"FileSystemPath": "/var/lib/ndb/data/files"}, False),
        ({"BackupDataDir": "/var/lib/ndb/data/backups"}, False),
        ({"FileSystemPathDD": "/var/lib/ndb/data/a/b"}, False),
        ({"ThreadConfig": "ldm={count=0}"}, False),
        ({"ThreadConfig": "ldm={count=2},query={count=3}"}, False),
        ({"ClassicFragmentation": False, "PartitionsPerNode": 9}, False),
        ({"InitialLogfileGroup": "undo.log"}, False),
        (
            {
                "FileSystemPath": "/var/lib/ndb/data",
                "FileSystemPathDD": "/var/lib/ndb/data/disk",
                "ThreadConfig": "ldm={count=0},rep={count=0}",
                "ClassicFragmentation": False,
                "PartitionsPerNode": 8,
                "InitialLogfileGroup": "undo_buffer_size=4M;undo.log:8M",
            },
            True,
        ),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else str(value),
)
def test_of_what_the_server_accepts_we_refuse_what_a_real_data_node_dies_of(config, is_viable, tmp_path):
    spec = spec_with(SMALL | config)
    ndb = Loopback(spec, tmp_path)

    with ndb.management_server():
        assert starts(ndb.data_node()) == is_viable

    assert (not validation.problems("db", spec)) == is_viable


@pytest.mark.parametrize(("section", "name"), [("ndbd", "NDBD"), ("ndb_mgmd", "NDB_MGMD")])
def test_the_table_has_the_names_defaults_and_ranges_that_the_real_programs_list(section, name):
    listing = subprocess.check_output([programs() / "ndb_config", "--no-defaults", "--configinfo", "--xml"])
    root = ElementTree.fromstring(listing)
    theirs = {each.get("name").lower(): each for each in root.find(f"section[@name='{name}']")}
    ours = {key: each for key, each in parameters.PARAMETERS[section].items() if not key.startswith("__")}

    assert root.get("ndbversionstring").startswith(f"mysql-{NDB_VERSION}.")
    assert ours.keys() <= theirs.keys()
    for key in theirs.keys() - parameters.PARAMETERS[section].keys():
        assert " is set by " in str(*parameters.check(section, {key: 1}))
    for key, parameter in ours.items():
        if parameter.domain.bounds:
            bounds = int(theirs[key].get("min")), int(theirs[key].get("max"))
            assert (parameter.domain.bounds, parameter.default) == (bounds, theirs[key].get("default")), key
