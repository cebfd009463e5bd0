"""The subcommands of `kubestage rollout`, with kubectl's flags and exit codes."""

import click

from controller.collaset.templates.revisions import Revision
from controller.kube.client import Client
from controller.runtime import configure_logs
from controller.runtime.conditions import stored_status
from informers import Manifest, Object
from kubestage.cli import terminal
from kubestage.cli.rollout import edits, waiting
from kubestage.cli.rollout.applying import editing
from kubestage.cli.rollout.global_flags import seconds
from kubestage.cli.rollout.output import Output, output_options
from kubestage.cli.rollout.selection import for_each_set
from kubestage.cli.rollout.spelling import LikeKubectl
from kubestage.cli.rollout.stored import History, title

_NUMBER = click.IntRange(min=0)
# kubectl prints nothing that lacks a kind.
_HISTORY_KIND = {"apiVersion": "kubestage.io/v1", "kind": "RolloutHistory"}


@click.group(cls=LikeKubectl)
def rollout() -> None:
    """Follow and steer the rollouts of CollaSets. As with kubectl, the exit code is 0, or 1 for any failure."""
    configure_logs("warning")


@rollout.command()
@click.option("-w", "--watch/--no-watch", default=True, help="Wait for the end. Default: true.")
@click.option(
    "--timeout", default="0", callback=seconds, metavar="TIME", help="Fail after this long, such as 10m."
)
@click.option(
    "--revision", type=_NUMBER, default=0, metavar="N", help="Fail if another revision is rolled out."
)
@for_each_set
def status(client: Client, obj: Object, watch: bool, timeout: float, revision: int) -> None:
    """Show the progress, until the rollout is complete or has failed."""
    pinned = History.of(client, obj).numbered(revision).name if revision else ""
    waiting.follow(client, obj, watch=watch, timeout=timeout, pinned=pinned)


@rollout.command()
@click.option("--revision", type=_NUMBER, default=0, metavar="N", help="Print this revision's templates.")
@output_options
@for_each_set
def history(client: Client, obj: Object, revision: int, output: Output) -> None:
    """List the stored revisions."""
    stored = History.of(client, obj)
    chosen = [stored.numbered(revision)] if revision else stored.revisions
    if output.form == "name":
        terminal.show(*(terminal.text(f"controllerrevision.apps/{each.name}") for each in chosen))
    elif revision or output.form:
        documents = [_document(each) for each in chosen]
        document = documents[0] if revision else {"revisions": documents}
        output.show(_HISTORY_KIND | document if output.needs_kubectl else document)
    else:
        rows = [(str(each.number), each.name, _state(obj, each), _images(each)) for each in chosen]
        terminal.show(title(obj), terminal.table(rows, ("Revision", "Name", "State", "Images")))


def _document(revision: Revision) -> Manifest:
    template, claims = revision.content.templates
    head = {"revision": revision.number, "name": revision.name, "template": template}
    return head | ({"volumeClaimTemplates": claims} if claims else {})


def _state(obj: Object, revision: Revision) -> str:
    stored = stored_status(obj)
    if revision.name == stored.get("currentRevision"):
        return "current"
    if revision.name in stored.get("failedRevisions", ()):
        return "failed"
    return "rolling out" if revision.name == stored.get("updatedRevision") else ""


def _images(revision: Revision) -> str:
    containers = revision.content.templates[0].get("spec", {}).get("containers", ())
    return ", ".join(container.get("image", "") for container in containers)


@rollout.command()
@click.option("--to-revision", type=_NUMBER, default=0, metavar="N", help="Default: the previous good one.")
@editing
def undo(client: Client, obj: Object, to_revision: int) -> edits.Edit:
    """Put the previous templates back into the spec."""
    return edits.undo(obj, History.of(client, obj), to_revision)


@rollout.command()
@editing
def restart(client: Client, obj: Object) -> edits.Edit:
    """Drain and recreate every pod, by the set's own strategy."""
    return edits.restart(obj)


@rollout.command()
@editing
def pause(client: Client, obj: Object) -> edits.Edit:
    """Start no more updates and no scaling."""
    return edits.pause(obj, paused=True)


@rollout.command()
@editing
def resume(client: Client, obj: Object) -> edits.Edit:
    """End a pause of the set."""
    return edits.pause(obj, paused=False)


@rollout.command()
@click.option("--full", is_flag=True, help="Skip all the remaining steps.")
@editing
def promote(client: Client, obj: Object, full: bool) -> edits.Edit:
    """Pass the present canary step, once its pods serve."""
    return edits.promote(obj, full=full)


@rollout.command()
@editing
def abort(client: Client, obj: Object) -> edits.Edit:
    """Return the pods to the last good revision, and leave the spec."""
    return edits.abort(obj)


@rollout.command()
@editing
def retry(client: Client, obj: Object) -> edits.Edit:
    """Start a failed rollout again, from its first step."""
    return edits.retry(obj)
