"""`kubestage crds`."""

from collections.abc import Iterable

import click

from kubestage.cli.registry import NAMES, ControllerNames, all_crds


@click.command()
@click.option(
    "--controllers", type=ControllerNames(), default=",".join(NAMES), help="Only these controllers' CRDs."
)
def crds(controllers: tuple[str, ...]) -> None:
    """Print the CRDs, for `kubestage crds | kubectl apply --server-side -f -`."""
    click.echo(crds_yaml(controllers), nl=False)


def crds_yaml(controllers: Iterable[str]) -> str:
    import yaml

    from controller.kube.jsondiff import round_trip

    # Through JSON, so that shared parts of a schema do not become YAML anchors.
    return yaml.safe_dump_all(round_trip(all_crds(controllers)), sort_keys=False, width=110)
