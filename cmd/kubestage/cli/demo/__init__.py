"""`kubestage demo`: the sandbox, the operator, and a short scene for each controller."""

from pathlib import Path

import click

from kubestage.cli.sandbox import directory_option, version_option


@click.command()
@click.option(
    "--keep", is_flag=True, help="Afterwards, keep the cluster and the operator running until interrupted."
)
@click.option(
    "--journal",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Have the operator write its journal to FILE, for `kubestage replay`.",
)
@directory_option
@version_option
def demo(keep: bool, journal: Path | None, directory: Path | None, kubernetes_version: str | None) -> None:
    """Show the controllers at work on a local cluster. Exits 0 only if everything converged."""
    from kubestage.cli.demo.program import run_demo

    run_demo(directory, kubernetes_version, keep=keep, journal=journal)
