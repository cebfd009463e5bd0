"""`kubestage manifests`."""

import click

from kubestage.cli.names import dns_label
from kubestage.cli.printing import as_yaml
from kubestage.cli.registry import NAMES, ControllerNames, Registry, load_option


@click.command()
@load_option
@click.option("--controllers", type=ControllerNames(), metavar="A,B", help="Default: all that are loaded.")
@click.option("--image", required=True, help="An image in which the same --load works.")
@click.option("--name", help="Of the Deployment, its account and its Lease. Default: the first controller's.")
@click.option(
    "-n", "--namespace", default="default", show_default=True, help="An existing one, for the Deployment."
)
@click.option(
    "--watch-namespace", metavar="A,B", help="Watch only these, with rights only there. Default: all."
)
def manifests(
    registry: Registry,
    controllers: tuple[str, ...] | None,
    image: str,
    name: str | None,
    namespace: str,
    watch_namespace: str | None,
) -> None:
    """Print the CRDs, the least rights and a Deployment for your own controllers.

    Install them with `kubestage manifests ... | kubectl apply --server-side -f -`.
    """
    from controller.runtime.manifests.deployment import installation

    names = controllers or registry.default_names
    if set(names) & set(NAMES):
        raise click.UsageError(
            "this is for your own controllers, given with --load. Ours install with the chart."
        )
    arguments = [*(f"--load={source}" for source in registry.sources), f"--controllers={','.join(names)}"]
    watched = []
    if watch_namespace is not None:
        watched = [dns_label(place.strip(), "--watch-namespace") for place in watch_namespace.split(",")]
        arguments.append(f"--watch-namespace={','.join(watched)}")
    objects = installation(
        registry.controllers(names),
        name=dns_label(name or names[0], "--name"),
        namespace=dns_label(namespace, "--namespace"),
        image=image,
        arguments=arguments,
        watched=list(dict.fromkeys(watched)),
    )
    click.echo(as_yaml([*registry.crds(names), *objects]), nl=False)
