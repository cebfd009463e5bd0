"""What SQL pods do on default settings: the engine, the init scripts, their privileges and their errors."""

import pytest

from controller.kube.resources import PODS
from controller.ndb.state import exits
from tests.support.ndb.scenarios import running

DEFAULT_ENGINE = "--default-storage-engine=ndbcluster"


@pytest.mark.parametrize(
    ("my_cnf", "is_ours"),
    [
        ("", True),
        ("default-tmp-storage-engine=MEMORY\n# default-storage-engine=InnoDB", True),
        ("[client]\ndefault-storage-engine=InnoDB", True),
        ("default_storage_engine = InnoDB", False),
        ("loose-default-storage-engine=InnoDB", False),
    ],
)
def test_tables_are_made_in_ndb_unless_my_cnf_names_an_engine(my_cnf, is_ours):
    spec = running(mysqlNode={"myCnf": my_cnf}).manifest(PODS, "db-mysqld-0")["spec"]
    for container in (spec["initContainers"][-1], *spec["containers"]):
        assert (DEFAULT_ENGINE in container["command"][-1].split()) == is_ours


def test_no_pod_gets_a_token_or_can_gain_privileges():
    pods = [pod.to_dict()["spec"] for pod in running().list(PODS)]
    assert len(pods) == 6
    for spec in pods:
        assert spec["automountServiceAccountToken"] is False
        assert spec["securityContext"] == {"seccompProfile": {"type": "RuntimeDefault"}}
        for container in spec["initContainers"] + spec["containers"]:
            assert container["securityContext"]["allowPrivilegeEscalation"] is False
            assert "NET_RAW" in container["securityContext"]["capabilities"]["drop"]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            "ERROR 1064 (42000) at line 3: Check the syntax to use near 'IDENTIFED BY\n'hunter2'' at line 1\nFailed.",
            "ERROR 1064 (42000) at line 3: Check the syntax to use near ...",
        ),
        (
            "ERROR 1062 (23000) at line 1: Duplicate entry 'hunter2' for key 'keys.PRIMARY'",
            "ERROR 1062 (23000) at line 1: Duplicate entry ...",
        ),
        (
            "0 [ERROR] [MY-000067] [Server] unknown variable 'ldap_bind_pwd=hunter2'.",
            "0 [ERROR] [MY-000067] [Server] unknown variable 'ldap_bind_pwd'",
        ),
        (
            "0 [ERROR] [MY-000077] [Server] Error while setting value 'hunter2' to 'sql_mode'.",
            "0 [ERROR] [MY-000077] [Server] Error while setting value ...",
        ),
        ("ERROR 1146 (42S02) at line 2: Table 'shop.items' doesn't exist", None),
        ("[MgmtSrvr] ERROR -- Could not load configuration from 'config.ini'", None),
    ],
)
def test_the_cause_of_an_exit_repeats_no_value_from_a_script_or_an_option(log, cause):
    assert exits.cause(log) == (cause or log)
