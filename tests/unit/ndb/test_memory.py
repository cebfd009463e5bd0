from controller.ndb.memory import data_node_memory
from controller.ndb.spec import DataNode, Spec


def needed(**config):
    return data_node_memory(Spec(data_node=DataNode(node_count=2, config=config)))


def test_the_memory_request_follows_the_configuration_without_overflow():
    default = 529518864
    assert needed() == default
    assert needed(redobuffer="2G") == default + 4 * ((2 << 30) - (32 << 20))
    assert needed(TransactionMemory="1G") == default + (1 << 30) - (98 << 20) // 10
