"""The computed memory request, held to a real data node's resident memory."""

import pytest

from controller.ndb.api.names import NodeType
from controller.ndb.sizing import memory
from tests.e2e.ndb.loopback import Loopback, peak_resident_bytes
from tests.support.ndb.memory_cases import CASES

pytestmark = pytest.mark.skipif("config.option.ndb_archive", reason="these cases run the built programs")


@pytest.mark.parametrize("case", CASES)
def test_the_request_covers_a_real_data_node_with_at_most_a_quarter_to_spare(case, tmp_path):
    spec, recorded_mebibytes = CASES[case]
    ndb = Loopback(spec, tmp_path)

    with ndb.management_server() as server, ndb.data_node() as node:
        resident, management = peak_resident_bytes(node), peak_resident_bytes(server)

    request = memory.data_node_memory(spec)
    print(f"{case}: resident {resident >> 20} MiB, request {request >> 20} MiB, {request / resident:.2f}")
    assert resident <= request <= 1.25 * resident
    assert management < memory.least(spec, NodeType.MANAGEMENT)
    assert resident / memory.MIB == pytest.approx(recorded_mebibytes, rel=0.05)
