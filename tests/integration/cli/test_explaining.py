"""`status`, `plan` and `replay`, typed as a user would, beside a real operator."""

import json
import subprocess
from pathlib import Path

import yaml
from msgspec import Raw
from msgspec.json import encode

from controller.collaset.api.names import COLLA_SETS
from controller.kube.resources import PODS, SECRETS
from controller.ndb.api.names import NDB_CLUSTERS
from kubestage.cli.plan.dry_apply import LAST_APPLIED
from tests.support.collaset import manifests as m
from tests.support.damage import DEEP_MAP, nested_text
from tests.support.ndb.sandbox_cluster import VOLUME, Running, start_operator
from tests.support.sandbox.polling import eventually
from tests.support.slo.fake_cluster import manifest as slo_manifest

EXAMPLES = Path(__file__).parents[3] / "examples"


def ndb(**config):
    data_node = {"nodeCount": 4, "pvcSpec": VOLUME, **({"config": config} if config else {})}
    spec = {"tdeSecretName": "key", "dataNode": data_node}
    return {
        "apiVersion": "mysql.oracle.com/v1",
        "kind": "NdbCluster",
        "metadata": {"name": "db"},
        "spec": spec,
    }


def key(password):
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "key"},
        "stringData": {"password": password},
    }


def steps_of(kubestage, *manifests, code=2, encoding="utf-8"):
    text = yaml.safe_dump_all(manifests).replace("\n", "\r\n").encode(encoding)
    return json.loads(
        kubestage("plan", "-f", "-", "-o", "json", "--detailed-exitcode", input=text, code=code)
    )["steps"]


def restarts(steps):
    marks = {"restart": "", "restart-initial": "!"}
    return [
        step["name"].removeprefix("db-") + marks[step["action"]] for step in steps if step["kind"] == "Pod"
    ]


def in_waves(pods):
    """Makes the order of restarts comparable: data nodes of different groups start in either order."""
    return [pod.replace("ndbmtd-2", "ndbmtd-0").replace("ndbmtd-3", "ndbmtd-1") for pod in pods], sorted(pods)


def test_a_cluster_is_planned_explained_and_replayed(
    kubestage, operator_process, sandbox, namespace, apply, tmp_path
):
    journal, cluster = tmp_path / "journal", Running(sandbox, namespace)
    operator = start_operator(operator_process, "--journal", journal)
    other = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"}}
    created = steps_of(kubestage, other, key("first-key"), ndb(DataMemory="200M"))
    assert [step["name"] for step in created] == ["key", "db", "db-mgmd", "db-ndbmtd", "db-mysqld"]
    assert sandbox.client.list(NDB_CLUSTERS, namespace) == sandbox.client.list(SECRETS, namespace) == []

    sandbox.kubelet.hold(namespace, "db-ndbmtd-3")
    apply([key("first-key"), ndb(DataMemory="200M")])
    eventually(lambda: cluster.pods() and "db-ndbmtd-3" in cluster.condition("Synced")["message"], 120)
    shown = kubestage("status", "ndb/db", code=3)
    assert all(
        part in shown for part in ("waiting for", "✓ ensure resources", "…", "· patch config", "GROUP")
    )
    sandbox.kubelet.release(namespace, "db-ndbmtd-3")
    cluster.settle()
    assert steps_of(kubestage, key("first-key"), ndb(DataMemory="200M"), code=0) == []

    # A field that is dropped from the file, and then a Secret alone. Dropping the old key is a risk to data.
    for change, encoding, code in ((ndb(), "utf-16", 2), (key("second-key"), "utf-8-sig", 3)):
        planned = restarts(steps_of(kubestage, change, encoding=encoding, code=code))
        with cluster.starts() as started:
            before = cluster.uids()["ndbmtd-3"]
            apply(change)
            eventually(lambda before=before: cluster.uids().get("ndbmtd-3", before) != before, 120)
            cluster.settle()
        assert in_waves(started) == in_waves(planned) != ([], [])
    assert planned[0] == "ndbmtd-0!"

    (*_, refusal) = steps_of(kubestage, ndb(DataMemroy="1G"), code=1)
    assert refusal["action"] == "refuse" and "DataMemory" in refusal["reason"]
    assert cluster.get()["metadata"]["generation"] == 2

    assert operator.terminate() == 0
    timeline = kubestage("replay", journal, "ndb/db")
    assert f"delete Pod {namespace}/db-ndbmtd-3" in timeline and timeline.endswith("all decided the same.\n")
    recorded = journal.read_text()
    for secret in ("first-key", "second-key", "Zmlyc3Qta2V5", cluster.root_password()):
        assert secret not in recorded
    journal.write_text(recorded.replace('"label":"delete Pod', '"label":"spare Pod', 1))
    assert "DIFFERENT: now does: delete Pod" in kubestage("replay", journal, code=1)


def test_troubled_resources_come_first_and_a_watch_follows_them(
    kubestage, command, operator_process, apply, kubectl
):
    web = yaml.safe_load((EXAMPLES / "collaset" / "web.yaml").read_text())
    apply([web, ndb()])
    watch = subprocess.Popen(**command("status", "--watch", "-o", "json"), stdout=subprocess.PIPE)
    try:
        states = (
            [(row["name"], row["state"]) for row in json.loads(line)["resources"]] for line in watch.stdout
        )
        assert next(states) == [("web", "unseen"), ("db", "unseen")]
        operator_process("--controllers=ndb,collaset", "--no-leader-elect")
        assert any(seen[0][0] == "db" and seen[1] == ("web", "in sync") for seen in states)
    finally:
        watch.kill()
        watch.communicate()
    _, troubled, fine = kubestage("status", code=4).splitlines()
    assert "key" in troubled and fine.split()[:4] == ["CollaSet", "web", "in", "sync"]
    assert "Secret key" in kubectl("describe", "ndb", "db").replace('"', "").replace("'", "")
    assert all(f"  {id}  " in kubestage("status", "cls", "web") for id in range(3))

    web["spec"]["template"]["spec"]["containers"][0]["image"] = "nginx:1.28"
    shown = kubestage("plan", "-f", "-", input=json.dumps(web).encode())
    assert shown.count("update-in-place") == 3 and "3 pod restarts" in shown


def test_a_plan_counts_each_call_and_only_the_restarts_that_happen(
    kubestage, operator_process, apply, kubectl
):
    slos = [slo_manifest(name=name) for name in "abc"]
    assert [step["action"] for step in steps_of(kubestage, *slos)] == ["create"] * 3 + ["call"] * 3

    operator_process("--controllers=collaset", "--no-leader-elect")
    apply(m.colla_set(2))
    kubectl("wait", "collaset/web", "--for=condition=Synced", "--timeout=120s")
    for annotation, count in (("checksum/config", 2), ("example.com/note", 0)):
        edited = m.colla_set(2, m.template_metadata(annotations={annotation: "abc"}))
        shown = kubestage("plan", "-f-", input=json.dumps(edited).encode())
        assert f" {count} pod restarts" in shown and ("no restart" in shown) == (count == 0)


def test_mistakes_get_a_cause_and_never_the_exit_code_for_changes(kubestage):
    typo = {**ndb(), "spec": {"dataNode": {"nodeCount": 2, "nodecount": 4}}}
    assert "spec.dataNode.nodecount" in steps_of(kubestage, typo, code=1)[0]["reason"]
    elsewhere = json.dumps({**ndb(), "metadata": {"name": "db", "namespace": "other"}}).encode()
    assert "is for the namespace 'other'" in kubestage(
        "plan", "-f-", "-n", "default", input=elsewhere, code=1
    )
    slip, neighbour = (
        json.dumps({**ndb(), "kind": kind}).encode() for kind in ("NdbClustre", "InnoDBCluster")
    )
    assert "and kind: NdbCluster" in kubestage("plan", "-f-", input=slip, code=1)
    assert "not planned: InnoDBCluster" in kubestage("plan", "-f-", input=neighbour)
    assert "No such option" in kubestage("plan", "--detailed-exitcode", "--tpyo", code=1)
    assert "there is no NdbCluster absent in the namespace" in kubestage("status", "ndb/absent", code=1)
    assert "not a kubestage journal" in kubestage("replay", __file__, code=1)


def test_a_file_that_the_server_would_refuse_is_refused_without_a_secrets_value(kubestage, kubectl):
    kubectl("create", "secret", "generic", "key", "--from-literal=password=old")
    for misfit in (key(918273645), {**key(""), "stringData": "918273645"}):
        assert "918273645" not in kubestage("plan", "-f-", input=json.dumps(misfit).encode(), code=1)
    kubectl("create", "-f-", input=json.dumps(ndb()))
    for field, typo in (
        ("namepsace", {**ndb(), "metadata": {"name": "db", "namepsace": "prod"}}),
        ("nodecount", {**ndb(), "spec": {"dataNode": {"nodeCount": 4, "nodecount": 2}}}),
    ):
        (step,) = steps_of(kubestage, typo, code=1)
        assert step["action"] == "refuse" and field in step["reason"]


def test_a_name_that_is_taken_elsewhere_can_be_planned_for_a_new_namespace(kubestage, kubectl):
    pod = {"containers": [{"name": "web", "image": "web:1"}]}
    labels = {"app": "web"}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    web = {"apiVersion": "apps.kusionstack.io/v1alpha1", "kind": "CollaSet", "spec": spec}
    kubectl("create", "-f-", input=json.dumps({**web, "metadata": {"name": "web"}}))
    steps = steps_of(kubestage, {**web, "metadata": {"name": "web", "namespace": "not-yet-made"}})
    assert (steps[0]["action"], steps[0]["name"], steps[0]["namespace"]) == ("create", "web", "not-yet-made")


def test_status_shows_what_the_user_may_see(kubestage, sandbox, namespace, apply, kubectl):
    apply(ndb())
    limited = (
        "--kubeconfig",
        sandbox.kubeconfig_for(f"viewer-{namespace}", namespace=namespace, admin=False),
    )
    assert "forbidden" in kubestage("status", *limited, code=1)
    kubectl("create", "role", "viewer", "--verb=list", "--resource=ndbclusters")
    kubectl("create", "rolebinding", "viewer", "--role=viewer", "--group=system:serviceaccounts")
    eventually(lambda: "unseen" in kubestage("status", *limited, code=3))
    assert "you may not list pods" in kubestage("status", "ndb/db", *limited, code=3)


def test_the_tutorials_controller_runs_on_a_real_api_server(
    kubestage, operator_process, client, namespace, apply, kubectl
):
    load = f"--load={EXAMPLES / 'tutorial' / 'pages.py'}"
    apply(kubestage("crds", load))
    kubectl("wait", "--for=condition=Established", "crd/pages.example.com")
    program = operator_process(load)
    for html in ("one", "two"):
        apply(
            {
                "apiVersion": "example.com/v1",
                "kind": "Page",
                "metadata": {"name": "a"},
                "spec": {"html": html},
            }
        )
        kubectl("wait", "page/a", "--for=condition=Ready", "--timeout=120s")
    serving = kubectl("get", "page/a", "-o=jsonpath={.status.pod}")
    eventually(lambda: [pod.name for pod in client.list(PODS, namespace)] == [serving])
    assert "two" in kubectl("get", "configmap", serving, "-o=jsonpath={.data}")
    assert program.terminate() == 0


def test_deeply_nested_data_gives_no_traceback(kubestage, client, namespace):
    def deep_set(depth):
        manifest = m.colla_set(0, {"template": {"spec": {"free": Raw(nested_text(depth).encode())}}})
        manifest["metadata"] |= {"namespace": namespace, "annotations": {LAST_APPLIED: DEEP_MAP}}
        return manifest

    client.create(COLLA_SETS, deep_set(3000))
    assert "CollaSet" in kubestage("status", "collaset/web", code=3)
    assert "spec.template.spec.free" in kubestage("plan", "-f", "-", input=encode(deep_set(150)), code=1)
    assert "update" in kubestage("plan", "-f", "-", input=encode(m.colla_set(0, m.image("v2"))), code=1)
