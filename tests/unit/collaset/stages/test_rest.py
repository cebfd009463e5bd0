from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running


def test_a_set_at_rest_costs_no_request_even_after_a_restart():
    cluster = running(m.colla_set(3, m.DATA))
    cluster.restart()
    cluster.run_for(3600)
    assert cluster.outcomes
    assert (cluster.requests, cluster.events) == ([], [])
