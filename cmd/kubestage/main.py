"""The `kubestage` command. A subcommand's module is imported only when it runs, so `--help` is quick."""

import importlib
import io
import sys
from typing import Any, NamedTuple

import click


class _Command(NamedTuple):
    module: str
    summary: str


# For each command: the module under `kubestage.cli` that defines it, and its line in `--help`.
COMMANDS = {
    "run": _Command("run.command", "Run the controllers, in a pod or against a kubeconfig."),
    "status": _Command("status.command", "Show why a resource waits: its stages as a checklist."),
    "plan": _Command("plan.command", "Say what applying manifests would do, and change nothing."),
    "rollout": _Command("rollout.command", "Follow, undo, restart, promote or abort a CollaSet's rollout."),
    "replay": _Command("replay", "Run a journal's syncs again, and show the timeline."),
    "backup": _Command("backup", "Take a backup of an NdbCluster, or list its backups."),
    "crds": _Command("crds", "Print the CRDs, for `kubectl apply --server-side -f -`."),
    "new": _Command("new.command", "Write a project for a controller of your own."),
    "manifests": _Command("manifests", "Print what installs your own controllers in a cluster."),
    "sandbox": _Command("sandbox", "Run a local cluster until interrupted."),
    "demo": _Command("demo", "Show the controllers at work on a local cluster."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"kubestage.cli.{COMMANDS[cmd_name].module}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.summary) for name, command in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception as error:
            from kubestage.cli.errors import explain

            if explanation := explain(error):
                raise click.ClickException(explanation) from None
            raise


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="kubestage", message="kubestage %(version)s")
def kubestage() -> None:
    """Kubernetes controllers for NdbCluster, CollaSet and DatadogSLO resources, and for your own."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # in an ASCII locale, an odd character must not be a crash
    try:
        outcome = kubestage.main(prog_name="kubestage", standalone_mode=False)
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        _show(error)
        sys.exit(error.exit_code)
    sys.exit(outcome if isinstance(outcome, int) else 0)


def _show(error: click.ClickException) -> None:
    if not isinstance(error, click.UsageError) or error.ctx is None or len(sys.argv) == 1:
        error.show()
    else:
        click.echo(f"Error: {error.format_message()}\nSee `{error.ctx.command_path} --help`.", err=True)
