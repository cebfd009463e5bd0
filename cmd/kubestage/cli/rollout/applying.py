"""Makes a command of an edit: sends it for each chosen set, or only tries it, and prints the result."""

import functools
import json
from collections.abc import Callable
from typing import Any

import click

from controller.kube.client import FIELD_MANAGER, Client, Patch, PatchType, Request
from informers import Manifest, Object
from kubestage.cli.rollout import edits
from kubestage.cli.rollout.output import Output, output_options
from kubestage.cli.rollout.selection import Chosen, with_chosen_sets
from kubestage.cli.rollout.stored import title

_SUFFIXES = {"none": "", "client": " (dry run)", "server": " (server dry run)"}
_OPTIONS = (
    click.option(
        "--dry-run",
        type=click.Choice([*_SUFFIXES]),
        default="none",
        metavar="[=client|server|none]",
        help="Change nothing. Alone, it means client.",
    ),
    click.option(
        "--field-manager",
        default=FIELD_MANAGER,
        metavar="NAME",
        help=f"Who owns the changed fields. Default: {FIELD_MANAGER}.",
    ),
)


def editing(decide: Callable[..., edits.Edit]) -> Callable[..., int]:
    """`decide` returns the edit for one set."""

    @output_options
    @with_chosen_sets
    @functools.wraps(decide)
    def apply(
        client: Client, chosen: Chosen, output: Output, dry_run: str, field_manager: str, **options: Any
    ) -> int:
        planned: list[tuple[Object, edits.Edit]] = []

        def plan(obj: Object) -> None:
            edit = decide(client, obj, **options)
            if output.needs_kubectl and dry_run == "none":
                # A template may fail on some objects only, so it is tried on every result before any change.
                output.rendered(_sent(client, obj, edit.patch, "server", field_manager))
            planned.append((obj, edit))

        chosen.each(plan)
        for obj, (patch, done) in planned:
            with chosen.reporting():
                result = _sent(client, obj, patch, dry_run, field_manager)
                if output.shows_objects:
                    output.show(result)
                else:
                    click.echo(title(obj) if output.form else f"{title(obj)} {done}{_SUFFIXES[dry_run]}")
        return chosen.exit_code

    for option in reversed(_OPTIONS):
        option(apply)
    return apply


def _sent(client: Client, obj: Object, patch: Patch, dry_run: str, manager: str) -> Manifest:
    """The result as the server sends it. An `Object` would lack its managedFields."""
    key = (obj.resource, obj.namespace, obj.name)
    if not patch or dry_run == "client":
        return edits.result_of(json.loads(client.api.send(Request("get", *key))), patch)
    kind: PatchType = "merge" if isinstance(patch, dict) else "json"
    query = {"fieldManager": manager} | ({"dryRun": "All"} if dry_run == "server" else {})
    result: Manifest = json.loads(
        client.api.send(Request("patch", *key, body=patch, patch_type=kind, query=query))
    )
    return result
