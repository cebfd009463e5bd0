"""The probes and the data nodes' start script in a real bash, with stand-ins for NDB's programs."""

import pytest

from controller.ndb.manifests import scripts
from tests.support.ndb.scripted_servers import FIRST, SECOND, ScriptedServers, show
from tests.support.ndb.shell import ScriptPod

PASSWORD = "a b;'c\" $(d) \\n *"
OTHER = "db-mgmd-0.db-mgmd.shop.svc:1186"


@pytest.fixture
def pod(tmp_path):
    pod = ScriptPod(tmp_path, HOSTNAME=SECOND)
    pod.servers = ScriptedServers(pod)
    pod.program("getent", "true")
    pod.program("ndbmtd", 'IFS= read -r password; echo "ndbmtd $* <$password>"')
    pod.write("var/lib/ndb/keys/key-1", "old")
    pod.write("var/lib/ndb/keys/key-2", PASSWORD + "\n")
    return pod


def node_is(pod, id, state):
    pod.servers.see(SECOND, {id: state})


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
    assert len(read_only) == 5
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


@pytest.mark.parametrize("state", ["starting", "not started", "unknown state", "shutting down", None])
def test_no_wipe_unless_a_partner_has_started(pod, state):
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


def test_the_newest_cause_of_death_becomes_the_termination_message(pod):
    def entry(time, code):
        return f"Time: {time}\nStatus: Permanent\nMessage: Out of memory\nError: {code}\nError data: x\n***EOM***\n"

    log = pod.write("var/lib/ndb/data/ndb_3_error.log", entry("Monday", 1))
    pod.program("ndbmtd", f"echo '{entry('Tuesday', 2303)}' >>{log}; exit 255")
    assert pod.run("ndbmtd-start.sh", "ndbmtd")[0] == 255
    message = (pod.root / "dev/termination-log").read_text()
    assert message == "Time: Tuesday\nMessage: Out of memory\nError: 2303\nError data: x\n"


@pytest.mark.parametrize(
    ("state", "code"), [("started", 0), ("no nodegroup", 0), ("starting", 1), ("not started", 1), (None, 1)]
)
def test_the_data_node_probe_passes_only_when_started(pod, state, code):
    pod.write("var/lib/ndb/run/nodeId.val", "3")
    node_is(pod, 3, state)
    assert pod.run("ndbmtd-startup-probe.sh")[0] == code


def test_a_dead_first_management_server_holds_up_neither_a_wipe_nor_the_probe(pod):
    pod.servers.drop_packets_of(FIRST)
    pod.servers.see(SECOND, {3: "started", 4: "started"})
    pod.write("var/lib/ndb/run/nodeId.val", "3")
    order(pod, "initial 4")
    assert first_line(pod) == "ndbmtd --foreground --initial <>"
    assert pod.run("ndbmtd-startup-probe.sh") == (0, "")


def connected(up, data=(3, 4)):
    return show({id: "started" if id in up else None for id in data}, management=up)


@pytest.mark.parametrize(
    ("ours", "theirs", "complaint"),
    [
        (connected({1, 2, 3, 4}), connected({1, 2, 3, 4}), ""),
        (connected({1, 2, 3, 4}, data=(3, 4, 5, 6)), connected({1, 2, 3, 4}), ""),
        (connected({1, 2, 3}), connected({1, 2, 3}), ""),
        (connected({2}), "Unable to connect", ""),
        (connected({2}), None, ""),
        (
            connected({1, 2, 3}),
            connected({1, 2, 3, 4}),
            f"node 4 is connected to {OTHER} but not yet to this server\n",
        ),
        (connected({1, 2, 3, 4}), connected({1, 3, 4}), f"{OTHER} is not yet connected to this server\n"),
    ],
    ids=["same", "new nodes", "down for both", "other is down", "dead host", "data node missing", "not seen"],
)
def test_the_management_probe_waits_for_the_nodes_that_the_other_server_has(pod, ours, theirs, complaint):
    pod.write("var/lib/ndb/run/nodeId.val", "2")
    assert pod.run("mgmd-startup-probe.sh") == (1, "this management server does not answer\n")
    pod.servers.answer("localhost", "show", ours)
    if theirs:
        pod.servers.answer(FIRST, "show", theirs)
    else:
        pod.servers.drop_packets_of(FIRST)
    assert pod.run("mgmd-startup-probe.sh") == (int(bool(complaint)), complaint)
