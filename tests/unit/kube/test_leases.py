import pytest

from controller.kube.election.elector import Election
from informers import Unreachable
from tests.support.runtime.lease_server import LeaseServer


@pytest.fixture
def server():
    return LeaseServer()


@pytest.fixture
def leader(server):
    leader = server.elector("first")
    leader.step()
    assert leader.leading
    return leader


def test_a_leader_that_renews_keeps_the_standby_out(server, leader):
    standby = server.elector("second")
    for _ in range(50):
        server.now += leader.step()
        standby.step()
    assert (leader.leading, standby.leading, server.lease["spec"]["leaseTransitions"]) == (True, False, 0)


def test_a_silent_leader_stops_five_seconds_before_the_standby_starts(server, leader):
    server.now = 10
    assert not leader.leading
    server.now = 0
    assert server.seconds_to_win(server.elector("second")) == pytest.approx(15)
    assert (server.holder, server.lease["spec"]["leaseTransitions"]) == ("second", 1)


def test_a_standby_looks_often_enough_to_take_over_in_time(server, leader):
    standby = server.elector("second")
    assert max(standby.step() for _ in range(200)) <= 2.4


def test_expiry_follows_the_holders_duration_and_not_its_timestamps(server, leader):
    server.edit(leaseDurationSeconds=60, renewTime="2001-01-01T00:00:00.000000Z")
    assert server.seconds_to_win(server.elector("second")) == pytest.approx(60)


def test_the_term_counts_from_when_the_renewal_was_sent(server, leader):
    server.latency = 4
    leader.step()
    server.now = 10
    assert not leader.leading


def test_a_brief_outage_is_survived_but_a_lost_term_is_never_won_back(server, leader):
    server.down, server.now = True, 8
    leader.step()
    server.down = False
    leader.step()
    assert leader.leading
    server.down, server.now = True, 17
    leader.step()
    server.down, server.now = False, 18
    leader.step()
    assert leader.loss == "the lease ops/lock was not renewed within 10 s: down"
    assert not leader.leading


@pytest.mark.parametrize("lands", ["never", "at once", "after the next read"])
def test_one_renewal_that_gets_no_answer_does_not_end_the_term(server, leader, lands):
    send, hung = server.send, []

    def slow(request, timeout):
        if not hung:
            hung.append(request)
            if lands == "at once":
                send(request)
            server.now += timeout
            raise Unreachable("no answer in time")
        if lands == "after the next read" and request.verb == "replace" and len(hung) == 1:
            hung.append(send(hung[0]))
        server.now += 0.6
        return send(request)

    server.send, server.now = slow, 2
    while server.now < 30 and leader.leading:
        pause = leader.step()
        server.now += pause
    assert leader.loss is None


def test_a_failed_renewal_is_tried_again_soon_but_not_in_a_busy_loop(server, leader):
    server.down = True
    assert leader.step() == 0.5


def test_a_leader_reports_a_restored_lease_once_and_goes_on(server):
    restores = []
    leader = server.elector("first", on_restore=lambda: restores.append(server.version))
    leader.step()
    copy = server.lease, server.version
    for _ in range(5):
        leader.step()
    server.lease, server.version = copy
    for _ in range(5):
        leader.step()
    assert (restores, leader.leading) == ([1], True)


def test_a_lease_that_is_restored_as_free_is_not_taken_while_its_leader_may_work(server, leader):
    leader.stop(release=True)
    copy = server.lease, server.version
    server.elector("second").step()
    standby = server.elector("third")
    standby.step()
    server.lease, server.version = copy
    assert server.seconds_to_win(standby) == pytest.approx(15)


def test_another_holder_ends_the_term_at_once(server, leader):
    server.edit(holderIdentity="second")
    leader.step()
    assert (leader.loss, server.holder) == ("the lease ops/lock was taken by second", "second")


def test_an_edit_by_somebody_else_is_kept_and_ends_nothing(server, leader):
    server.store({**server.lease, "metadata": {"labels": {"team": "db"}}})
    leader.step()
    assert leader.leading
    assert server.lease["metadata"]["labels"] == {"team": "db"}


def test_of_two_that_claim_together_one_wins(server, leader):
    leader.stop(release=True)
    slow, quick = server.elector("slow"), server.elector("quick")

    def overtake():
        server.before_write = lambda: None
        quick.step()

    server.before_write = overtake
    slow.step()
    assert (slow.leading, quick.leading, server.holder) == (False, True, "quick")


def test_a_claim_whose_reply_was_lost_is_taken_up(server):
    elector = server.elector("first")
    server.lose_reply = True
    elector.step()
    assert not elector.leading
    server.lose_reply = False
    assert server.seconds_to_win(elector) == 0


def test_a_deleted_lease_is_no_chance_for_the_standby(server, leader):
    standby = server.elector("second")
    standby.step()
    server.lease = None
    standby.step()
    leader.step()
    assert (leader.leading, standby.leading, server.holder) == (True, False, "first")


def test_a_release_frees_the_lease_at_once(server, leader):
    leader.stop(release=True)
    assert not leader.leading
    assert server.seconds_to_win(server.elector("second")) == 0


def test_a_release_leaves_another_holders_lease_alone(server, leader):
    server.edit(holderIdentity="second")
    leader.stop(release=True)
    assert server.holder == "second"


def test_timings_that_would_let_terms_overlap_are_refused():
    with pytest.raises(ValueError, match="must exceed"):
        Election("ops", "lock", lease_duration=10, renew_deadline=10)


def test_a_garbled_reply_is_a_failure_like_any_other(server, leader):
    server.edit(leaseTransitions="many")
    leader.step()
    assert "no Lease" in leader.last_error
