"""Chooses a pod's version when the set refuses one of the decorations that the pod should have."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from controller.collaset.api.pods import Version
from controller.collaset.templates.decoration_clashes import Clash, clashes
from controller.collaset.templates.render import Recipe


class Choice(NamedTuple):
    version: Version
    refusals: tuple[Clash, ...] = ()


@dataclass(frozen=True)
class Chooser:
    recipe: Callable[[Version], Recipe | None]
    #: The API server's rejections, by the name of the decoration revision.
    rejected: Mapping[str, str]

    def for_running_pod(self, wanted: Version, had: Version) -> Choice:
        """Keeps a refused decoration as the pod has it. If that clashes too, the pod is not updated at all.

        Taking a decoration out to make room for a new template would restart the pod without its sidecar.
        """
        choice = self._with_changes_undone(wanted, had)
        left = self._refusals(choice.version)
        return Choice(had, (*choice.refusals, *left)) if left else choice

    def for_new_pod(self, wanted: Version, usual: Version | None, *, revision_has_run: bool) -> Choice:
        """Takes a refused decoration from the set's `usual` version. If that clashes too, leaves it out."""
        version, refusals = self._with_changes_undone(wanted, usual or Version(wanted.revision))
        while left := self._refusals(version):
            refusals += left[:1]
            if usual and not revision_has_run and self.recipe(usual) and not self._refusals(usual):
                return Choice(usual, refusals)  # the new template is held back from the other pods too
            version = with_decoration(version, left[0].decoration, "")
        return Choice(version, refusals)

    def _with_changes_undone(self, version: Version, model: Version) -> Choice:
        """Reverts clashing decorations to their revisions in `model`. Of two that clash, the unchanged stays."""
        before = dict(model.decorations)
        refusals: list[Clash] = []
        while True:
            now = dict(version.decorations)
            changed = (
                (name, clash)
                for clash in self._refusals(version)
                for name in (clash.decoration, clash.other)
                if now.get(name) != before.get(name)
            )
            name, clash = next(changed, ("", None))
            if clash is None:
                return Choice(version, tuple(refusals))
            refusals.append(clash.as_refusal_of(name))
            if not self.recipe(with_decoration(version, name, before.get(name, ""))):
                del before[name]  # that revision is gone
            version = with_decoration(version, name, before.get(name, ""))

    def _refusals(self, version: Version) -> tuple[Clash, ...]:
        recipe = self.recipe(version)
        rejected = (
            Clash(name, f"the API server rejects pods with it: {self.rejected[revision]}")
            for name, revision in version.decorations
            if revision in self.rejected
        )
        return (*(clashes(recipe.revision, recipe.decorations) if recipe else ()), *rejected)


def with_decoration(version: Version, name: str, revision: str) -> Version:
    """The version with one decoration set to `revision`, or removed if that is empty."""
    decorations = {**dict(version.decorations), name: revision}
    return Version(version.revision, tuple(sorted(pair for pair in decorations.items() if pair[1])))
