"""The probes and the data nodes' start script in a real bash, with stand-ins for NDB's programs."""

import pytest

from controller.ndb import scripts
from tests.unit.ndb.shell import ScriptPod

PASSWORD = "a b;'c\" $(d) \\n *"
OTHER = "db-mgmd-0.db-mgmd.shop.svc:1186"


@pytest.fixture
def pod(tmp_path):
    pod = ScriptPod(
        tmp_path,
        HOSTNAME="db-mgmd-1",
        NDB_CONNECTSTRING=f"nodeid=147,{OTHER},db-mgmd-1.db-mgmd.shop.svc:1186",
    )
    pod.program("getent", "true")
    pod.program(
        "ndb_mgm",
        f'file="{tmp_path}/answers/${{2%%[,.:]*}} $4"\n'
        '[[ -e $file ]] || { echo "Unable to connect"; exit 1; }\necho "$(<"$file")"',
    )
    pod.program("ndbmtd", 'IFS= read -r password; echo "ndbmtd $* <$password>"')
    pod.write("var/lib/ndb/keys/key-1", "old")
    pod.write("var/lib/ndb/keys/key-2", PASSWORD + "\n")
    return pod


def node_is(pod, id, state):
    pod.write(
        f"answers/nodeid=147 {id} status", f"Connected to Management Server\nNode {id}: {state} (9.7.0)"
    )


def order(pod, text, key=""):
    pod.write("var/lib/ndb/start/key", key)
    pod.write("var/lib/ndb/start/order", text)


def first_line(pod):
    """What the start script does first: start the node, or say what it waits for."""
    with pod.start("ndbmtd-start.sh", "ndbmtd", "--foreground") as process:
        line = process.stdout.readline()
        if line.startswith("Starting with --initial"):
            line = process.stdout.readline()
        process.kill()
    return line.strip()


def test_scripts_for_read_only_containers_have_no_here_strings_which_older_bash_keeps_in_tmp():
    read_only = {name: text for name, text in scripts.load().items() if not name.startswith("mysqld-")}
    assert len(read_only) == 3
    assert [name for name, text in read_only.items() if "<<" in text] == []


def test_without_an_order_a_node_starts_on_its_files(pod):
    assert first_line(pod) == "ndbmtd --foreground <>"


def test_the_password_arrives_whole_and_not_as_an_argument(pod):
    order(pod, "", "key-2")
    assert first_line(pod) == f"ndbmtd --foreground --filesystem-password-from-stdin <{PASSWORD}>"


@pytest.mark.parametrize("text", ["wait", "initial", "initial ", "initial *", "keep it"])
def test_a_node_waits_for_an_order_that_it_understands(pod, text):
    node_is(pod, 4, "started")
    order(pod, text)
    assert first_line(pod).startswith("Waiting for the operator")


def test_a_granted_wipe_happens_once_and_the_new_key_stays(pod):
    node_is(pod, 5, "started")
    order(pod, "initial 4,5", "key-2")
    assert first_line(pod) == f"ndbmtd --foreground --initial --filesystem-password-from-stdin <{PASSWORD}>"
    order(pod, "initial 4,5", "key-1")
    assert first_line(pod) == f"ndbmtd --foreground --filesystem-password-from-stdin <{PASSWORD}>"


@pytest.mark.parametrize("state", ["starting", "not started", "not connected", "shutting down", None])
def test_no_wipe_unless_a_partner_has_started(pod, state):
    if state:
        node_is(pod, 4, state)
    order(pod, "initial 4")
    assert first_line(pod).startswith("Waiting for one of the nodes 4 to have started")
    assert not (pod.root / "var/lib/ndb/run/initial-used").exists()


def test_a_grant_is_not_used_up_while_its_key_is_missing(pod):
    node_is(pod, 4, "started")
    order(pod, "initial 4", "key-3")
    assert first_line(pod) == "Waiting for the file system key key-3 to be mounted"
    pod.write("var/lib/ndb/keys/key-3", "new")
    assert first_line(pod) == "ndbmtd --foreground --initial --filesystem-password-from-stdin <new>"


@pytest.mark.parametrize(("recorded", "password"), [("key-1", "old"), ("", ""), ("key-9", PASSWORD)])
def test_kept_files_are_opened_with_the_key_that_wrote_them(pod, recorded, password):
    pod.write("var/lib/ndb/data/filesystem-key", recorded)
    order(pod, "keep", "key-2")
    assert first_line(pod).endswith(f" <{password}>")


@pytest.mark.parametrize(("state", "code"), [("started", 0), ("starting", 1), ("not started", 1)])
def test_the_data_node_probe_passes_only_when_started(pod, state, code):
    pod.write("var/lib/ndb/run/nodeId.val", "3")
    node_is(pod, 3, state)
    assert pod.run("ndbmtd-startup-probe.sh")[0] == code


def show(up, data=(3, 4)):
    def lines(ids):
        state = {
            True: "@10.0.0.1  (mysql-9.7.0 ndb-9.7.0)",
            False: "(not connected, accepting connect from x)",
        }
        return "".join(f"id={id}\t{state[id in up]}\n" for id in ids)

    return (
        f"Cluster Configuration\n[ndbd(NDB)]\t2 node(s)\n{lines(data)}\n"
        f"[ndb_mgmd(MGM)]\t2 node(s)\n{lines([1, 2])}\n[mysqld(API)]\t1 node(s)\n{lines([148])}"
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "complaint"),
    [
        (show({1, 2, 3, 4}), show({1, 2, 3, 4, 148}), ""),
        (show({1, 2, 3, 4}, data=(3, 4, 5, 6)), show({1, 2, 3, 4}), ""),
        (show({1, 2, 3}), show({1, 2, 3}), ""),
        (show({2}), None, ""),
        (show({1, 2, 3}), show({1, 2, 3, 4}), f"node 4 is connected to {OTHER} but not yet to this server\n"),
        (show({1, 2, 3, 4}), show({1, 3, 4}), f"{OTHER} is not yet connected to this server\n"),
    ],
    ids=["same", "new nodes", "down for both", "other is down", "data node missing", "not seen"],
)
def test_the_management_probe_waits_for_the_nodes_that_the_other_server_has(pod, ours, theirs, complaint):
    pod.write("var/lib/ndb/run/nodeId.val", "2")
    assert pod.run("mgmd-startup-probe.sh") == (1, "Unable to connect\n")
    pod.write("answers/localhost 2 status", "Node 2: connected (Version 9.7.0)")
    pod.write("answers/localhost show", ours)
    if theirs:
        pod.write("answers/db-mgmd-0 show", theirs)
    assert pod.run("mgmd-startup-probe.sh") == (int(bool(complaint)), complaint)
