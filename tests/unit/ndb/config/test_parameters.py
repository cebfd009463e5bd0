import csv

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from controller.ndb.config.parameters import (
    PARAMETERS,
    Change,
    RestartKind,
    changes,
    check,
    normalized,
    render,
)
from tests.support.reference import reference

RESTARTS = {
    "node": RestartKind.NODE,
    "initial-node": RestartKind.INITIAL_NODE,
    "system": RestartKind.SYSTEM,
    "initial-system": RestartKind.INITIAL_SYSTEM,
}


def complaints(config, section="ndbd", unchecked=()):
    return "\n".join(map(str, check(section, config, unchecked)))


@pytest.mark.parametrize("section", ["ndbd", "ndb_mgmd"])
def test_the_table_agrees_with_the_one_compiled_into_mysql(section):
    with reference("ndb-mgm/config-parameters.csv").open() as file:
        rows = {row["name"].lower(): row for row in csv.DictReader(file) if row["section"] == section}
    rows.pop("parallelbackups", None)  # Never implemented, and not listed by ndb_config.
    assert PARAMETERS[section].keys() <= rows.keys()
    for key, row in rows.items():
        if key not in PARAMETERS[section]:
            assert " is set by " in complaints({row["name"]: 1}, section)
            continue
        ours = PARAMETERS[section][key]
        assert (ours.name, ours.default or "") == (row["name"], row["default"])
        assert ours.restart == RESTARTS[row["restart"]], ours.name
        if row["type"].startswith("uint"):
            assert ours.domain.bounds == (int(row["min"]), int(row["max"])), ours.name
        else:
            names = {"bool": "bool", "string": "text", "bitmask": "cpus", "enum": row["allowed_values"]}
            assert ours.domain.name == names[row["type"]]


def test_values_within_their_domains_pass():
    config = {
        "datamemory": 64 << 30,
        "RedoBuffer": "0x4000000",
        "DiskSyncSize": "64k",
        "ODirect": True,
        "CompressedLCP": 1,
        "CompressedBackup": "Y",
        "Arbitration": "waitexternal",
        "LockExecuteThreadToCPU": "0,2-5",
        "ThreadConfig": "ldm={count=2,cpubind=1,2},main={cpubind=3}",
        "RequireTls": False,
    }
    assert complaints(config) == ""


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (
            {"DataMemroy": "1G"},
            "DataMemroy is not a data node parameter of NDB 9.7; did you mean DataMemory?",
        ),
        ({"ArbitrationRank": 1}, "is a management node parameter, not a data node parameter"),
        (
            {"DataMemory": "100Mi"},
            "DataMemory is '100Mi', which has a unit that NDB does not know; write 100M",
        ),
        ({"DataMemory": "1g"}, "write 1G"),
        ({"DataMemory": "100MB"}, "write 100M"),
        ({"DataMemory": "1T"}, "K, M or G"),
        ({"DataMemory": "1.5G"}, "not a whole number"),
        ({"DataMemory": 1.5}, "not a whole number"),
        ({"DataMemory": -1}, "0 or more"),
        ({"DataMemory": "0100M"}, "octal"),
        ({"DataMemory": 100}, "outside the range 1M to 16384G"),
        ({"MaxNoOfTables": 20321}, "outside the range 8 to 20320"),
        ({"DataMemory": "1G\nDiskless=1"}, "newline"),
        ({"DataMemory": None}, "must be a number"),
        ({"DataMemory": " "}, "is empty"),
        ({"SpinMethod": "a#b"}, "comment"),
        ({"SpinMethod": "x" * 901}, "longer than 900 bytes"),
        ({"ODirect": "on"}, "neither true nor false"),
        ({"Numa": True}, "write 1"),
        ({"Arbitration": "Off"}, "not one of Disabled, Default, WaitExternal"),
        ({"LockExecuteThreadToCPU": "all"}, "list of CPUs"),
        ({"DataMemory": "1G", "datamemory": "1G"}, "given twice"),
        ({"[api]\nx": 1}, r"'[api]\nx' is not a parameter name"),
        ({"NOOFREPLICAS": 3}, "spec.redundancyLevel"),
        ({"EncryptedFileSystem": 1}, "spec.tdeSecretName"),
        ({"ParallelBackups": 1}, "is not a data node parameter of NDB 9.7"),
        ({"Zzz": 1}, "name it in the annotation kubestage.io/unchecked-parameters"),
    ],
)
def test_a_mistake_gets_its_cause(config, cause):
    assert len(check("ndbd", config)) == 1
    assert cause in complaints(config)


def test_unchecked_parameters_skip_the_table_but_cannot_break_the_file_or_the_layout():
    names = ["newknob", "MaxNoOfTables", "NodeId"]
    assert complaints({"NewKnob": "x", "MaxNoOfTables": 99999}, unchecked=names) == ""
    assert "newline" in complaints({"NewKnob": "x\n[api]"}, unchecked=names)
    assert "set by the operator" in complaints({"NodeId": 3}, unchecked=names)


@pytest.mark.parametrize(
    ("old", "new", "restart"),
    [
        ({"DataMemory": "1G", "ODirect": 1}, {"odirect": "yes", "DATAMEMORY": "1024M"}, None),
        ({}, {"DataMemory": "1G"}, RestartKind.NODE),
        ({}, {"FragmentLogFileSize": "16M"}, RestartKind.NODE),
        ({}, {"FragmentLogFileSize": "32M", "DataMemory": "1G"}, RestartKind.INITIAL_NODE),
        ({"FragmentLogFileSize": "32M"}, {}, RestartKind.INITIAL_NODE),
        ({}, {"UseShm": True}, RestartKind.SYSTEM),
        ({"MaxNoOfExecutionThreads": 4}, {"MaxNoOfExecutionThreads": 8}, RestartKind.INITIAL_SYSTEM),
        ({"NewKnob": 1}, {}, RestartKind.NODE),
    ],
)
def test_a_change_needs_the_restart_of_its_most_demanding_parameter(old, new, restart):
    assert max((change.restart for change in changes("ndbd", old, new)), default=None) == restart


def test_an_unchecked_parameter_gets_an_ordinary_restart_and_the_others_their_own():
    assert changes("ndbd", {}, {"NumCPUs": 4, "Diskless": 1}, ["numcpus"]) == [
        Change("Diskless", RestartKind.INITIAL_SYSTEM),
        Change("NumCPUs", RestartKind.NODE),
    ]


@seed(7)
@settings(max_examples=200, deadline=None, database=None)
@given(
    st.dictionaries(
        st.sampled_from(["DataMemory", "ODirect", "SpinMethod", "Arbitration", "x"]) | st.text(max_size=4),
        st.text(max_size=6) | st.integers() | st.booleans() | st.sampled_from(["2G", "yes", "Default", None]),
        max_size=2,
    )
)
def test_whatever_passes_fits_one_line_and_keeps_its_meaning(config):
    if problems := check("ndbd", config):
        assert all(str(problem).isprintable() for problem in problems)
        return
    lines = "".join(f"{name}={render(value)}\n" for name, value in config.items()).splitlines()
    read_back = dict(line.split("=", 1) for line in lines)
    assert (
        normalized("ndbd", read_back)
        == normalized("ndbd", config)
        == normalized("ndbd", normalized("ndbd", config))
    )
