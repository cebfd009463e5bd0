"""A journal of the controller replays to the same decisions, and holds no password, key or script."""

import contextlib
import copy
import json

import pytest

from controller import ndb
from controller.kube.resources import PODS, STATEFUL_SETS
from controller.ndb.manifests import pod_template
from controller.ndb.plan import inputs
from controller.runtime.journal.writer import Journal
from controller.testing import Incident
from informers import Invalid
from tests.support import canaries
from tests.support.canaries import assert_hidden_and_exact, canary
from tests.support.ndb import fake_cluster
from tests.support.ndb.fake_cluster import FakeNdbCluster, secret
from tests.support.ndb.scenarios import CHANGES, config_map, users_objects

CONTROLLERS = ndb.controllers(ndb.Settings())

MY_CNF = f"""\
# the password was {canary("comment")}
report-password={canary("plain")}
report_user = "{canary("quoted")} #1"  # or {canary("remark")}\r
port=3306
innodb-buffer-pool-size=256M
innodb-redo-log-capacity=8G
default-storage-engine=InnoDB
[client] # {canary("group")}
password={canaries.PIN}
"""
SCRIPTS = config_map("accounts", app=f"CREATE USER app\nIDENTIFIED BY '{canary('script')}';")
SECRET_SQL = {"myCnf": MY_CNF, "initScripts": {"accounts": []}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal"


@contextlib.contextmanager
def recorded(path, **spec):
    with contextlib.closing(Journal(path, CONTROLLERS)) as journal:
        yield FakeNdbCluster.running(SCRIPTS, *users_objects(), options={"recorder": journal}, **spec)


def with_secrets(spec):
    """The spec of a scenario, with secrets added to its own `myCnf` and scripts."""
    sql = spec.get("mysqlNode", {})
    sql = {"nodeCount": 2} | sql | {"myCnf": f"{sql.get('myCnf', '')}\n{MY_CNF}"}
    sql["initScripts"] = sql.get("initScripts", {}) | SECRET_SQL["initScripts"]
    notes = spec.get("annotations", {}) | canaries.last_applied({"spec": {"mysqlNode": sql}})
    return spec | {"mysqlNode": sql, "annotations": notes}


@pytest.mark.sweep("name", CHANGES, sample=["another key Secret", "data nodes added", "root Secret"])
def test_creation_and_a_change_replay_alike(name, path):
    with recorded(path, **with_secrets(CHANGES[name].before)) as cluster:
        cluster.create_table("my-app", "items")
        CHANGES[name].make(cluster)
        cluster.settle()

    generated = cluster.password("db-ndb-operator-password")
    assert_hidden_and_exact(path, "first key", "second key", "it's \\ root", "SELECT 1;", generated)


def test_a_replay_tells_a_new_password_from_a_new_comment(path):
    with recorded(path, mysqlNode=SECRET_SQL) as cluster:
        for old, new in (("-comment", "-other"), ("password=", "password = "), ("# the", "\ufeff# the")):
            cluster.change(mysqlNode={"myCnf": MY_CNF.replace(old, new)})
        assert cluster.started == []
        cluster.change(mysqlNode={"myCnf": MY_CNF.replace("-plain", "-other")})
        assert cluster.started == ["mysqld-0"]
    assert_hidden_and_exact(path)


def test_a_refused_my_cnf_is_refused_alike(path):
    faults = ("{} x", "--a={}", "[{}", "[ {}]", "!{}", "!include /{}", "a=\0{}", "datadir=/{}")
    with recorded(path) as cluster:
        for line in (*faults, "a={}" + "x" * 5000, "a={}\n" * 6000):
            cluster.change(mysqlNode={"myCnf": "max-connections=300\n" + line.replace("{}", canary("bad"))})
            assert "myCnf" in cluster.condition()["message"]
    assert_hidden_and_exact(path)


def test_a_dry_run_that_is_refused_replays_from_memory(path):
    with recorded(path, mysqlNode=SECRET_SQL) as cluster:
        refusal = Invalid(f'spec.x: Invalid value: "{canary("refused")}": no', code=422)
        cluster.fail("create", STATEFUL_SETS, refusal, times=float("inf"))
        cluster.change(mysqlNode={"myCnf": MY_CNF.replace("-plain", "-other")})
        cluster.sync("db")
        assert canaries.MARK in json.dumps(cluster.status)
    assert_hidden_and_exact(path)


@pytest.mark.parametrize(
    ("shown", "rest"),
    [
        ("[ERROR] unknown variable", f" 'report-password={canary('plain')}'"),
        ("ERROR 1064 (42000) at line 1: a fault in your SQL near", f" 'BY '{canary('script')}'' at line 2"),
    ],
)
def test_a_servers_last_words_and_an_injected_sidecar_are_hidden(path, shown, rest):
    def inject(request, new):
        if request.resource == PODS and request.verb == "create":
            sidecar = {"name": "agent", "image": "agent", **canaries.container_fields()}
            new["spec"]["containers"] = [*new["spec"]["containers"], sidecar]

    log = f"{canary('log')}\n{shown}{rest}"
    ended = {"name": "mysqld-container", "state": {"terminated": {"exitCode": 1, "message": log}}}
    with recorded(path, mysqlNode=SECRET_SQL) as cluster:
        cluster.api.admission.append(inject)
        cluster.change(mysqlNode={"ndbPodSpec": {"nodeSelector": {"pool": "sql"}}})
        cluster.actors = []
        status = {"containerStatuses": [ended], "conditions": [{"type": "Ready", "status": "False"}]}
        cluster.patch(PODS, "db-mysqld-0", {"status": status}, subresource="status")
        cluster.settle(60)
        assert shown in json.dumps(cluster.status)
    assert "DB_URL" in path.read_text()
    assert_hidden_and_exact(path)


@pytest.mark.parametrize("key", ["example-tde-password", f"{canary('read')} {canary('unread')}"])
def test_a_takeover_replays_alike_without_the_password_in_the_old_pods(path, key, monkeypatch):
    def with_key(manifest):
        manifest = copy.deepcopy(manifest)
        if manifest["kind"] == "Secret" and manifest["metadata"]["name"] == key_secret:
            return secret(key_secret, key)
        for holder, field in (
            (manifest.get("data", {}), "my.cnf"),
            (manifest.get("spec", {}).get("mysqlNode", {}), "myCnf"),
        ):
            if field in holder:
                holder[field] += f"\nreport-password={canary('old')}\n"
        return json.loads(json.dumps(manifest).replace("example-tde-password", key))

    recorded_manifest, users, children = fake_cluster.upstream_objects("full", "default")
    key_secret = recorded_manifest["spec"]["tdeSecretName"]
    objects = with_key(recorded_manifest), list(map(with_key, users)), list(map(with_key, children))
    assert canary("old") in json.dumps(objects[2])
    monkeypatch.setattr(fake_cluster, "upstream_objects", lambda *arguments: objects)
    with contextlib.closing(Journal(path, CONTROLLERS)) as journal:
        cluster = FakeNdbCluster.made_by_upstream("full", recorder=journal)
        cluster.site.management_fault["full-mgmd-0"] = "silent"
        cluster.settle()

    assert cluster.up_to_date
    assert_hidden_and_exact(path, "example-tde-password")


@pytest.mark.parametrize(
    ("module", "name", "value", "flagged"),
    [
        (pod_template, "_NODE_ID", "7", "StatefulSet"),
        (inputs, "_normalized_my_cnf", lambda text: text, "ConfigMap"),
    ],
)
def test_another_command_or_another_digest_is_flagged(path, monkeypatch, module, name, value, flagged):
    with recorded(path, mysqlNode=SECRET_SQL):
        pass
    monkeypatch.setattr(module, name, value)
    differences = Incident(path, CONTROLLERS).differences()
    assert any(flagged in text for texts in differences.values() for text in texts)
