"""What we write is read back unchanged, by our own parser and by the simulated management server's."""

from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st

from controller.ndb.api.names import Names, NodeType
from controller.ndb.api.spec import DataNode, MysqlNode, Requests, Spec
from controller.ndb.checks import validation
from controller.ndb.config import parameters
from controller.ndb.decide import planning
from controller.ndb.manifests import config_ini
from controller.sandbox.ndb.model import config as server

PROPERTY = settings(max_examples=100, deadline=None, database=None)

configs = st.fixed_dictionaries(
    {},
    optional={
        "datamemory": st.integers(1 << 20, 1 << 44) | st.sampled_from(["2G", " 0x10000000 ", "4096k"]),
        "ODirect": st.booleans() | st.sampled_from(["yes", "N", 1]),
        "SpinMethod": st.text("ab/=:[]; é", min_size=1, max_size=8),
    },
)


@st.composite
def specs(draw):
    replicas = draw(st.integers(1, 4))
    return Spec(
        redundancy_level=replicas,
        data_node=DataNode(node_count=replicas * draw(st.integers(1, 4)), config=draw(configs)),
        mysql_node=MysqlNode(
            node_count=draw(st.integers(1, 12)), connection_pool_size=draw(st.integers(1, 9))
        ),
        free_api_slots=draw(st.integers(0, 20)),
    )


@seed(9)
@PROPERTY
@given(specs())
def test_any_valid_spec_gives_a_file_that_reads_back_with_its_nodes_and_values(spec):
    assume(not validation.problems("db", spec))
    wanted = planning.Wanted(
        generation=1, spec=spec, requests=Requests(), host_suffix=".svc", init_scripts={}
    )
    text = config_ini.render(Names("shop", "db"), planning.first_plan(wanted))

    sections = config_ini.parse(text)
    ours = {"NoOfReplicas": spec.redundancy_level, "ServerPort": 1186}
    read = parameters.normalized("ndbd", dict(sections)["ndbd default"])
    assert read == parameters.normalized("ndbd", spec.data_node.config | ours)
    assert [header for header, _ in sections].count("ndbd") == spec.count(NodeType.DATA)
    ids = [int(entries["NodeId"]) for _, entries in sections if "NodeId" in entries]
    assert ids == sorted(server.parse(text).nodes)
    assert config_ini.parse("\r\n".join(f" {line} # note" for line in text.split("\n"))) == sections


@seed(10)
@PROPERTY
@given(st.lists(st.sampled_from([*"[]=#a \r\n\n\0é", "[ndbd]\n", "NodeId=3\n"])).map("".join))
def test_any_text_parses_to_sections_that_survive_being_written_again(text):
    sections = config_ini.parse(text)
    again = "".join(
        f"[{header}]\n" + "".join(f"{name}={value}\n" for name, value in entries.items())
        for header, entries in sections
    )
    assert config_ini.parse(again) == sections
