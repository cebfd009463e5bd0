"""The subcommands of `kubestage rollout`, with kubectl's flags and exit codes."""

import functools
from collections.abc import Callable
from typing import Any

import click

from controller.collaset.templates.revisions import Revision
from controller.kube.client import Client
from controller.kube.times import duration_seconds
from controller.runtime import configure_logs
from controller.runtime.conditions import stored_status
from informers import Manifest, Object
from kubestage.cli import terminal
from kubestage.cli.printing import as_yaml
from kubestage.cli.rollout import edits, waiting
from kubestage.cli.rollout.selection import for_each_set
from kubestage.cli.rollout.stored import History, title

# kubectl's boolean flags take a value, and click's do not.
_RESPELT = {
    **dict.fromkeys(("--watch=true", "-w=true"), "--watch"),
    **dict.fromkeys(("--watch=false", "-w=false"), "--no-watch"),
}
_NUMBER = click.IntRange(min=0)
_output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["name", "yaml", "json"]),
    help="Print this in place of the usual text.",
)


class _LikeKubectl(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [_RESPELT.get(word, word) for word in args])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            error.exit_code = 1  # type: ignore[misc]
            raise


@click.group(cls=_LikeKubectl)
def rollout() -> None:
    """Follow and steer the rollouts of CollaSets. As with kubectl, the exit code is 0, or 1 for any failure."""
    configure_logs("warning")


def _seconds(ctx: click.Context, option: click.Parameter, text: str) -> float:
    try:
        return duration_seconds(text)
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{text!r} is not a duration such as 90s or 10m.") from None


@rollout.command()
@click.option("-w", "--watch/--no-watch", default=True, help="Wait for the end. Default: true.")
@click.option(
    "--timeout", default="0", callback=_seconds, metavar="TIME", help="Fail after this long, such as 10m."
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
@_output_option
@for_each_set
def history(client: Client, obj: Object, revision: int, output: str | None) -> None:
    """List the stored revisions."""
    stored = History.of(client, obj)
    chosen = [stored.numbered(revision)] if revision else stored.revisions
    if output == "name":
        terminal.show(*(terminal.text(f"controllerrevision.apps/{each.name}") for each in chosen))
    elif revision or output:
        documents = [_document(each) for each in chosen]
        _print(documents[0] if revision else {"revisions": documents}, output)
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


def _print(document: Manifest, output: str | None) -> None:
    if output == "json":
        terminal.show_json(document)
    else:
        click.echo(as_yaml([document]), nl=False)


def _editing(decide: Callable[..., edits.Edit]) -> Callable[..., int]:
    """Makes a command of a function that returns the edit for one set."""

    @functools.wraps(decide)
    def apply(client: Client, obj: Object, dry_run: str, output: str | None, **options: Any) -> None:
        patch, done = decide(client, obj, **options)
        if dry_run == "client" and output in ("yaml", "json"):
            raise click.ClickException("only the server can tell the result; use --dry-run=server with -o")
        if patch and dry_run != "client":
            kind: Any = "merge" if isinstance(patch, dict) else "json"
            obj = client.patch(
                obj.resource, obj.namespace, obj.name, patch, type=kind, dry_run=dry_run == "server"
            )
        if output in ("yaml", "json"):
            _print(obj.to_dict(), output)
        else:
            suffix = {"none": "", "client": " (dry run)", "server": " (server dry run)"}[dry_run]
            click.echo(title(obj) if output else f"{title(obj)} {done}{suffix}")

    dry_run_option = click.option(
        "--dry-run", type=click.Choice(["none", "client", "server"]), default="none", help="Change nothing."
    )
    return dry_run_option(_output_option(for_each_set(apply)))


@rollout.command()
@click.option("--to-revision", type=_NUMBER, default=0, metavar="N", help="Default: the previous good one.")
@_editing
def undo(client: Client, obj: Object, to_revision: int) -> edits.Edit:
    """Put the previous templates back into the spec."""
    return edits.undo(obj, History.of(client, obj), to_revision)


@rollout.command()
@_editing
def restart(client: Client, obj: Object) -> edits.Edit:
    """Drain and recreate every pod, by the set's own strategy."""
    return edits.restart(obj)


@rollout.command()
@_editing
def pause(client: Client, obj: Object) -> edits.Edit:
    """Start no more updates and no scaling."""
    return edits.pause(obj, paused=True)


@rollout.command()
@_editing
def resume(client: Client, obj: Object) -> edits.Edit:
    """End a pause of the set."""
    return edits.pause(obj, paused=False)


@rollout.command()
@click.option("--full", is_flag=True, help="Skip all the remaining steps.")
@_editing
def promote(client: Client, obj: Object, full: bool) -> edits.Edit:
    """Pass the present canary step, once its pods serve."""
    return edits.promote(obj, full=full)


@rollout.command()
@_editing
def abort(client: Client, obj: Object) -> edits.Edit:
    """Return the pods to the last good revision, and leave the spec."""
    return edits.abort(obj)


@rollout.command()
@_editing
def retry(client: Client, obj: Object) -> edits.Edit:
    """Start a failed rollout again, from its first step."""
    return edits.retry(obj)
