"""`kubestage crds`."""

import click

from kubestage.cli.printing import as_yaml
from kubestage.cli.registry import ControllerNames, Registry, load_option


@click.command()
@load_option
@click.option("--controllers", type=ControllerNames(), help="Only these controllers' CRDs.")
def crds(registry: Registry, controllers: tuple[str, ...] | None) -> None:
    """Print the CRDs, for `kubestage crds | kubectl apply --server-side -f -`."""
    names = controllers or registry.default_names
    if not (found := registry.crds(names)):
        raise click.ClickException(
            f"there is no CRD for {', '.join(names)}: assign a custom_resource_definition(...) at the top level"
        )
    click.echo(as_yaml(found), nl=False)
