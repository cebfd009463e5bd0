"""The rollouts that lead from one use of TLS to another. In each, old and new pods can still connect.

turning it on       off, offered, required
turning it off      required, relaxed, off
a new certificate   one round, if each side's authority vouches for the other
a new authority     trust both, use the new certificate, stop trusting the old authority
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from controller.ndb.plan.stored import Plan, Tls
from controller.ndb.tls.certificates import Facts


@dataclass(frozen=True)
class Route:
    goal: Tls
    facts: Mapping[int, Facts]
    now: datetime

    def next_for(self, plan: Plan, serving: Collection[Tls]) -> Tls:
        """The next round, unless some pods may still be in a round that cannot connect to it.

        `serving` is what the ready data pods have.
        """
        following = self._after(plan.tls)
        in_use = [tls for tls in (plan.tls, *plan.earlier_tls) if is_usable(tls, self.facts, self.now)]
        for tls in in_use[1:]:
            if tls in serving and not self._can_connect(tls, plan.tls):
                return tls  # Their certificate was lost and is back, so they need not restart together after all.
        return following if all(self._can_connect(tls, following) for tls in in_use) else plan.tls

    def rounds_after(self, tls: Tls) -> Iterator[Tls]:
        while (following := self._after(tls)) != tls:
            yield (tls := following)

    def _after(self, tls: Tls) -> Tls:
        goal = self.goal
        if not is_usable(tls, self.facts, self.now):
            return goal  # No rolling restart is possible any longer.
        if tls.mode == "off":
            return replace(goal, mode="offered") if goal.certificate else goal
        if not goal.certificate:
            return replace(tls, mode="relaxed") if tls.mode == "required" else goal
        if not self._accepts(tls, goal.certificate):
            return replace(goal, certificate=tls.certificate, also_trusts=goal.certificate)
        return goal if self._accepts(goal, tls.certificate) else replace(goal, also_trusts=tls.certificate)

    def _can_connect(self, one: Tls, other: Tls) -> bool:
        if "off" in (one.mode, other.mode):
            return "required" not in (one.mode, other.mode)
        return self._accepts(one, other.certificate) and self._accepts(other, one.certificate)

    def _accepts(self, tls: Tls, certificate: int) -> bool:
        return any(
            certificate in self.facts[number].accepts for number in tls.numbers if number in self.facts
        )


def is_usable(tls: Tls, facts: Mapping[int, Facts], now: datetime) -> bool:
    """False if the nodes' certificate has expired, or is no longer stored."""
    return not tls.certificate or (tls.certificate in facts and now < facts[tls.certificate].expires)


def describe(before: Tls, after: Tls) -> str:
    """What a round does to the nodes; empty if nothing."""
    if after.mode != before.mode:
        return {
            "offered": "every node gets a certificate",
            "required": "the nodes require TLS, and NDB API programs without a certificate are shut out",
            "relaxed": "the nodes stop requiring TLS",
            "off": "the nodes give up their certificates",
        }[after.mode]
    if after.certificate != before.certificate:
        return "every node gets a new certificate"
    if after.also_trusts != before.also_trusts:
        return (
            "the nodes trust a new authority too"
            if after.also_trusts
            else "the nodes trust one authority only"
        )
    return ""
