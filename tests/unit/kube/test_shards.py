import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from controller.kube.election.elector import Election
from controller.kube.election.leaders import Leader, LeaderScope, Lease
from controller.kube.election.shard_elector import ShardElector
from controller.kube.election.shard_table import SHARDS_ANNOTATION, renewal_key, shard_of, table_in
from controller.kube.resources import LEASES
from informers import Object
from kubestage.cli.presence import missing_leader_warning, placement
from kubestage.cli.registry import NAMES, Registry
from kubestage.cli.status.replicas import replicas_of
from tests.support.runtime.lease_server import LeaseServer


class Group(LeaseServer):
    def member(self, identity, shards=8, sharded=("sets",), **timings):
        election = Election("ops", "lock", identity=identity, shards=shards, **timings)
        controllers = {"sets": (), "slo": ()}
        member = ShardElector(
            self, election, clock=lambda: self.now, controllers=controllers, sharded=sharded
        )
        member.accept()
        return member

    def run(self, seconds, *electors):
        for _ in range(2 * seconds):
            self.now += 0.5
            for elector in electors:
                elector.step()
                if isinstance(elector, ShardElector):
                    elector.give(sorted(elector.held)[: elector.surplus])


@pytest.fixture
def group():
    return Group()


def counts(*members):
    return sorted(len(member.held) for member in members)


def test_a_namespaces_shard_never_changes_and_similar_names_spread():
    assert [shard_of(name, 1024) for name in ("default", "shop")] == [
        125,
        61,
    ]
    assert min(Counter(shard_of(f"team-{number:03}", 4) for number in range(1000)).values()) > 220


def test_replicas_that_start_together_take_only_their_part(group):
    members = [group.member(name) for name in "abc"]
    for _ in range(10):
        group.run(1, *members)
        assert max(counts(*members)) <= 3
    assert counts(*members) == [2, 3, 3]
    assert sum(member.runs_unsharded for member in members) == 1


def test_a_join_moves_only_the_newcomers_part(group):
    old = [group.member(name, 64) for name in "bc"]
    group.run(3, *old)
    before, new = [member.held for member in old], group.member("a", 64)
    group.run(3, *old, new)
    assert counts(*old, new) == [21, 21, 22] and len(new.held) == 21
    assert all(member.held < held for member, held in zip(old, before, strict=True))


def test_a_shard_stays_with_its_holder_until_it_is_given_up(group):
    first, second = group.member("a"), group.member("b")
    group.run(3, first)
    for _ in range(100):
        first.step()
        group.run(1, second)
    assert (len(first.held), first.surplus, second.held) == (8, 4, set())


def test_a_slow_members_renewal_is_not_overtaken_by_those_of_others(group):
    slow, quick = group.member("a"), group.member("b")
    group.run(3, slow, quick)

    def overtake():
        group.before_write = lambda: None
        group.run(3, quick)

    for _ in range(20):
        group.before_write = overtake
        group.run(1, slow)
    assert slow.leading and quick.leading and group.now > 60


def test_a_member_that_renews_just_before_its_removal_keeps_its_shards(group):
    late, other = group.member("a"), group.member("b")
    group.run(3, late, other)
    renewed = group.lease
    group.run(2, late)
    key = renewal_key("a")
    text, group.lease = group.lease["metadata"]["annotations"][key], renewed
    group.store(renewed)
    group.run(9, other)
    group.now += 6

    def land():
        group.lease["metadata"]["annotations"][key] = text
        group.store(group.lease)

    group.before_write = land
    group.run(2, other)
    assert other.leading and len(other.held) == 4


def test_a_silent_member_is_replaced_after_its_own_lease_duration(group):
    silent, other = group.member("a", lease_duration=40, renew_deadline=30), group.member("b")
    group.run(3, silent, other)
    assert group.lease["spec"]["leaseDurationSeconds"] == 40
    group.run(37, other)
    assert (len(other.held), other.runs_unsharded, silent.leading) == (4, False, False)
    group.run(4, other)
    assert (len(other.held), other.runs_unsharded) == (8, True)


def test_a_member_that_leaves_is_replaced_at_once_and_the_last_releases_the_lease(group):
    first, second = group.member("a"), group.member("b")
    group.run(3, first, second)
    first.stop(release=True)
    second.step()
    assert (len(second.held), second.runs_unsharded) == (8, True)
    second.stop(release=True)
    assert group.holder == ""


def test_status_names_the_holder_and_warns_of_a_silent_one(group):
    members = [group.member("a"), group.member("b")]
    group.run(3, *members)
    lease = Object.from_dict(LEASES, group.lease)
    scope = LeaderScope({"sets": (), "slo": ()})
    leader = Leader(
        "ops/lock", lease.view(Lease).spec, scope, table_in(lease, group.holder), lease.annotations
    )
    now, shard = datetime.now(UTC), shard_of("shop", 8)
    (holder,) = (member.election.identity for member in members if shard in member.held)
    assert placement([leader], "sets", "shop", now) == (holder, shard)
    assert placement([leader], "slo", "shop", now) == ("a", None)
    assert [replica.row()[2:] for replica in replicas_of([leader], now)] == [
        ["4 of 8", "0-3", "slo"],
        ["4 of 8", "4-7", ""],
    ]
    silent = leader._replace(annotations={})
    assert (
        missing_leader_warning([silent], "sets", "shop", now) == f"no live replica holds its shard, {shard}"
    )


def test_only_the_slo_controller_stays_on_one_replica():
    unsharded = {name for name in NAMES for each in Registry().controllers([name]) if not each.sharded}
    assert unsharded == {"slo"}


KINDS = {
    "unsharded": lambda group, name: group.elector(name),
    "4 shards": lambda group, name: group.member(name, 4),
    "8 shards": lambda group, name: group.member(name),
    "slo sharded too": lambda group, name: group.member(name, sharded=("sets", "slo")),
}


@pytest.mark.parametrize("dies", [False, True])
@pytest.mark.parametrize(("old", "new"), [(old, new) for old in KINDS for new in KINDS if old != new])
def test_replicas_that_disagree_never_both_act(group, old, new, dies):
    first, second = KINDS[old](group, "a"), KINDS[new](group, "b")
    group.run(60, first, second)
    assert (first.leading, second.leading, second.has_looked) == (True, False, True)
    if dies:
        group.run(12, second)
        assert (first.leading, second.leading) == (False, False)
    else:
        first.stop(release=True)
    group.run(6, second)
    assert second.runs_unsharded and len(getattr(second, "held", ())) == second.election.shards


@pytest.mark.parametrize("damage", ["deleted", "garbled", "restored"])
def test_a_lease_that_has_lost_its_history_ends_the_term_and_nobody_follows_early(group, damage):
    member, standby = group.member("a"), group.elector("b")
    group.run(3, member, standby)
    backup = group.lease
    group.run(5, member, standby)
    if damage == "deleted":
        group.lease = None
    elif damage == "garbled":
        group.store({**group.lease, "metadata": {"annotations": {SHARDS_ANNOTATION: "{"}}})
        standby = group.member("b")
    else:
        group.store(backup)
    member.step()
    assert member.loss
    group.run(12, standby)
    assert not standby.leading
    group.run(6, standby)
    assert standby.leading


@pytest.mark.parametrize("seed", range(15))
def test_no_duty_ever_has_two_holders_and_all_end_up_held(group, seed):
    chance, members, frozen_until = random.Random(seed), [], {}

    def step(member):
        group.down, group.lose_reply = chance.random() < 0.1, chance.random() < 0.1
        member.step()
        member.give([shard for shard in sorted(member.held)[: member.surplus] if chance.random() < 0.5])

    def interrupt():
        """Lets another member write between one's read and its write."""
        group.before_write = lambda: None
        if others := [each for each in members if each is not stepping]:
            step(chance.choice(others))

    for number in range(600):
        group.now += chance.random() * 0.3
        if len(members) < 2 or chance.random() < 0.02:
            members.append(group.member(f"m{number}"))
        stepping, luck = chance.choice(members), chance.random()
        group.before_write = interrupt if chance.random() < 0.2 else lambda: None
        if luck < 0.01:
            stepping.stop(release=True)
        elif luck < 0.02:
            frozen_until[stepping] = group.now + 30 * chance.random()
        elif group.now >= frozen_until.get(stepping, 0):
            step(stepping)
        members = [member for member in members if not member.loss]
        acting = [member for member in members if member.leading]
        assert max(Counter(shard for member in acting for shard in member.held).values(), default=0) <= 1
        assert sum(member.runs_unsharded for member in acting) <= 1

    group.down, group.lose_reply, group.before_write = False, False, lambda: None
    members.append(group.member("last"))
    group.run(20, *members)
    held = counts(*(member for member in members if member.leading))
    assert sum(held) == 8 and held[-1] - held[0] <= 1
