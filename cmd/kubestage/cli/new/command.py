"""`kubestage new`: writes a small project with a controller and its tests."""

import json
import keyword
import re
import shlex
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

import click

from kubestage.cli.names import DNS_LABEL, dns_label
from kubestage.cli.new.origin import Origin, given_origin, installed_origin
from kubestage.cli.registry import NAMES

# Each file of the project, with its template.
_FILES = {
    "$module.py": "controller.py",
    "test_$module.py": "test.py",
    "example.yaml": "example.yaml",
    "pyproject.toml": "pyproject.toml",
    "Dockerfile": "Dockerfile",
    ".dockerignore": "dockerignore",
    "README.md": "README.md",
}


@click.command()
@click.argument("name")
@click.option("--dir", "directory", type=click.Path(file_okay=False, path_type=Path), help="Default: NAME.")
@click.option("--group", default="example.com", show_default=True, help="The API group: a domain of yours.")
@click.option(
    "--kubestage", metavar="PATH_OR_URL", help="What to depend on. Default: where this one came from."
)
def new(name: str, directory: Path | None, group: str, kubestage: str | None) -> None:
    """Write a small project: a controller for a new kind, its tests, packaging and a Dockerfile.

    NAME is the kind in lower case, such as `greeter` or `web-site`. No file is overwritten.
    """
    if "." not in group or not all(map(DNS_LABEL.fullmatch, group.split("."))):
        raise click.UsageError(f"--group takes a domain in lower case, such as example.com, not {group!r}.")
    values = _names(name) | _build(given_origin(kubestage) if kubestage else installed_origin())
    values["group"] = group
    directory = directory or Path(name)
    targets = {directory / Template(path).substitute(values): template for path, template in _FILES.items()}
    if taken := [str(path) for path in targets if path.exists() or path.is_symlink()]:
        raise click.ClickException(f"nothing was written, because these exist: {', '.join(taken)}")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for path, template in targets.items():
            text = files(__package__).joinpath("templates", f"{template}.tmpl").read_text(encoding="utf-8")
            with path.open("x", encoding="utf-8") as file:
                file.write(Template(text).substitute(values))
    except OSError as error:
        raise click.ClickException(f"cannot write {error.filename}: {error.strerror}") from None
    click.echo(f"Wrote {directory}. Its README.md says how to test it, run it and install it.")


def _names(name: str) -> dict[str, str]:
    module = dns_label(name, "NAME").replace("-", "_")
    if not module.isidentifier() or keyword.iskeyword(module):
        raise click.UsageError(f"{name!r} cannot be the name of a Python module. Choose another NAME.")
    if module in sys.stdlib_module_names or find_spec(module):
        raise click.UsageError(f"there is a Python module called {module} already. Choose another NAME.")
    if name in NAMES:
        raise click.UsageError(f"kubestage has a controller called {name} already. Choose another NAME.")
    stem = re.sub(r"(?<=[^aeiou])y\Z", "ie", name.replace("-", ""))
    plural = stem + ("es" if stem.endswith(("s", "x", "ch", "sh")) else "s")
    return {"name": name, "module": module, "kind": name.title().replace("-", ""), "plural": plural}


def _build(origin: Origin) -> dict[str, str]:
    """How the project and its image get kubestage."""
    values = {"requirement": json.dumps(f"kubestage @ {origin.url}"), "copy_kubestage": "", "context": ""}
    # The slim image has no git.
    values["builder"] = "python:3.12" if origin.url.startswith("git+") else "${BASE}"
    if path := origin.path:
        context, source = (path.parent, path.name) if path.is_file() else (path, ".")
        values["context"] = f" --build-context {shlex.quote(f'kubestage={context}')}"
        values["copy_kubestage"] = (
            f"COPY --from=kubestage {json.dumps([source, str(path)], ensure_ascii=False)}\n"
        )
    return values
