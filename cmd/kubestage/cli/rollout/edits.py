"""The patch for each command that changes a set, or the reason for which it is refused."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import click

from controller.collaset.api import names
from controller.collaset.api.canary import ALL_STEPS
from controller.collaset.decide.canary.steps import steps_of
from controller.collaset.templates.revisions import Revision
from controller.kube.client import Patch
from controller.kube.jsondiff import patched
from controller.kube.times import micro_time
from controller.runtime.conditions import stored_status
from informers import Manifest, Object
from kubestage.cli.rollout.stored import History, progress_of, title, valid_spec

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


class Edit(NamedTuple):
    #: Empty if there is nothing to do.
    patch: Patch
    #: What to print after the set's name.
    done: str


def result_of(stored: Manifest, patch: Patch) -> Manifest:
    """The set with an edit's patch applied, without what the server would add."""
    result: Manifest = patched(stored, patch if isinstance(patch, Mapping) else {})
    for operation in () if isinstance(patch, Mapping) else patch:
        # The JSON patch of `undo` only sets or removes whole fields of the spec.
        field = operation["path"].removeprefix("/spec/")
        result["spec"] = {key: value for key, value in result["spec"].items() if key != field}
        if operation["op"] == "add":
            result["spec"][field] = operation["value"]
    return result


def undo(obj: Object, history: History, number: int) -> Edit:
    _refuse_if_paused(obj)
    target = history.numbered(number) if number else _previous(obj, history)
    if target == history.present:
        return Edit({}, f"skipped rollback (current template already matches revision {target.number})")
    template, claims = target.content.templates
    if not template:
        raise click.ClickException(f"revision {target.number} of {title(obj)} holds no template")
    patch: list[dict[str, object]] = [{"op": "add", "path": "/spec/template", "value": template}]
    if claims:
        patch.append({"op": "add", "path": "/spec/volumeClaimTemplates", "value": claims})
    elif obj.to_dict()["spec"].get("volumeClaimTemplates"):
        patch.append({"op": "remove", "path": "/spec/volumeClaimTemplates"})
    return Edit(patch, "rolled back")


def _previous(obj: Object, history: History) -> Revision:
    """The last good revision while a rollout is judged or has failed, and otherwise the latest that did not fail."""
    status = stored_status(obj)
    failed = status.get("failedRevisions", ())
    others = [each for each in history.revisions if each != history.present and each.name not in failed]
    if not others:
        raise click.ClickException(f"{title(obj)} has no earlier revision, except any that failed")
    good = status.get("currentRevision") if "rollout" in status else None
    return next((each for each in others if each.name == good), others[-1])


def restart(obj: Object) -> Edit:
    _refuse_if_paused(obj)
    spec, progress = valid_spec(obj), progress_of(obj)
    by_label = f"To make pods again as they are, label them {names.TO_DELETE}=true."
    if progress and progress.failed:
        raise click.ClickException(
            f"the template of {title(obj)} has failed, and a restart would try it again.\n"
            f"Run `kubestage rollout undo collaset/{obj.name}` first."
        )
    if spec.policy == "InPlaceOnly":
        raise click.ClickException(f"{title(obj)} is InPlaceOnly, so no update recreates a pod.\n{by_label}")
    if spec.policy == "Replace" and spec.volume_claim_templates:
        raise click.ClickException(
            f"{title(obj)} has the policy Replace, so its pods would start on empty claims.\n{by_label}"
        )
    annotations = {_RESTARTED_AT: micro_time(datetime.now(UTC))}
    return Edit({"spec": {"template": {"metadata": {"annotations": annotations}}}}, "restarted")


def pause(obj: Object, *, paused: bool) -> Edit:
    if _is_paused(obj) == paused:
        raise click.ClickException(f"{title(obj)} is {'already' if paused else 'not'} paused")
    return Edit({"spec": {"paused": paused or None}}, "paused" if paused else "resumed")


def promote(obj: Object, *, full: bool) -> Edit:
    revision, progress = _revision_under_way(obj), progress_of(obj)
    if progress and progress.failed:
        raise click.ClickException(
            f"the rollout of {title(obj)} has failed; `kubestage rollout retry` starts it again"
        )
    if progress is None or progress.step > len(steps_of(valid_spec(obj))):
        raise click.ClickException(f"{title(obj)} is at no canary step")
    done = "promoted past all steps" if full else f"promoted past step {progress.step}"
    return Edit(_request(names.PROMOTE, f"{revision}/{ALL_STEPS if full else progress.step}"), done)


def abort(obj: Object) -> Edit:
    revision = _revision_under_way(obj)
    done = "aborted; its pods return when it is resumed" if _is_paused(obj) else "aborted"
    return Edit(_request(names.ABORT, revision), done)


def retry(obj: Object) -> Edit:
    revision, progress = _revision_under_way(obj), progress_of(obj)
    if progress is None or not progress.failed:
        raise click.ClickException(f"the rollout of {title(obj)} has not failed")
    return Edit(_request(names.RETRY, revision), "retried")


def _revision_under_way(obj: Object) -> str:
    valid_spec(obj)
    status = stored_status(obj)
    if status.get("observedGeneration") != obj.generation:
        raise click.ClickException(
            f"the operator has not seen the latest spec of {title(obj)} yet; try again"
        )
    if status.get("updatedRevision") == status.get("currentRevision"):
        raise click.ClickException(
            f"{title(obj)} has no rollout under way; `kubestage rollout undo` takes a finished one back"
        )
    return str(status["updatedRevision"])


def _request(key: str, value: str) -> Patch:
    return {"metadata": {"annotations": dict.fromkeys(names.ROLLOUT_REQUESTS) | {key: value}}}


def _is_paused(obj: Object) -> bool:
    return bool(obj.to_dict().get("spec", {}).get("paused"))


def _refuse_if_paused(obj: Object) -> None:
    if _is_paused(obj):
        raise click.ClickException(f"{title(obj)} is paused; run `kubestage rollout resume` first")
