import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from controller.ndb.clients.mgm.packed_config import unpack
from controller.ndb.clients.mgm.port import ManagementProtocolError
from tests.support.ndb.wire import pack, sealed, words

PROPERTY = settings(max_examples=100, deadline=None, database=None)
PACKED = pack({2: 1, 3: "db"}, [{3: 3, 5: "host", 112: 1 << 40}, {3: 4, 185: 1}], defaults={185: 0})
values = st.dictionaries(st.integers(4, 999), st.integers(0, 2**64 - 1) | st.text(max_size=9), max_size=4)


@seed(3)
@PROPERTY
@given(values, values, st.dictionaries(st.integers(1, 144), values, max_size=3))
def test_a_node_has_its_own_values_over_the_defaults_of_its_type(system, defaults, nodes):
    config = unpack(pack(system, [{3: id} | own for id, own in nodes.items()], defaults))
    assert config.system == system
    assert {id: node.values for id, node in config.nodes.items()} == {
        id: defaults | own | {3: id} for id, own in nodes.items()
    }


def test_any_flipped_bit_and_any_truncation_is_noticed():
    flipped = [
        PACKED[:at] + bytes([PACKED[at] ^ 1 << at % 8]) + PACKED[at + 1 :] for at in range(len(PACKED))
    ]
    for damaged in flipped + [PACKED[:length] for length in range(len(PACKED))]:
        with pytest.raises(ManagementProtocolError, match="unreadable"):
            unpack(damaged)


@seed(4)
@PROPERTY
@given(
    st.dictionaries(st.integers(2, len(PACKED) // 4 - 2), st.integers(0, 2**32 - 1), min_size=1, max_size=3)
)
def test_wrong_words_under_a_right_checksum_give_a_result_or_our_error(replacements):
    body = bytearray(PACKED[:-4])
    for index, word in replacements.items():
        body[index * 4 : index * 4 + 4] = words(word)
    try:
        summary = unpack(sealed(bytes(body))).summary()
    except ManagementProtocolError as error:
        assert "unreadable" in str(error)
    else:
        assert all(isinstance(group, int) for group in summary.node_groups.values())


def test_a_node_listed_twice_is_refused():
    with pytest.raises(ManagementProtocolError, match="node 3 is repeated"):
        unpack(pack({2: 1}, [{3: 3}, {3: 3}]))
