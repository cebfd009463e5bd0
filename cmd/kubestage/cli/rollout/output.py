"""`-o` and the flags that go with it. Names, YAML and JSON are printed here, and the rest by kubectl."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from informers import Manifest
from kubestage.cli.printing import as_yaml
from kubestage.cli.rollout import kubectl

_OWN = ("name", "yaml", "json")
_INLINE = ("jsonpath", "jsonpath-as-json", "go-template", "template")
_FROM_FILE = {"jsonpath-file": "jsonpath", "go-template-file": "go-template", "templatefile": "go-template"}
FORMATS = (*_OWN, "kyaml", *_INLINE, *_FROM_FILE)
# Linux passes no longer argument to a program.
_MAX_TEMPLATE_KIBIBYTES = 127

_OPTIONS = (
    click.option(
        "-o",
        "--output",
        default="",
        metavar="FORMAT",
        help=f"One of {', '.join(FORMATS)}. All but the first three need kubectl.",
    ),
    click.option("--template", default="", metavar="TEXT", help="The template for -o, or its file."),
    click.option(
        "--allow-missing-template-keys/--no-allow-missing-template-keys",
        "lenient",
        default=True,
        help="Let a template name fields that are missing. Default: true.",
    ),
    click.option("--show-managed-fields", is_flag=True, help="Keep managedFields in YAML and JSON."),
)


@dataclass
class Output:
    #: Empty for the usual text.
    form: str
    template: str
    lenient: bool
    show_managed_fields: bool
    _has_printed: bool = False

    @property
    def shows_objects(self) -> bool:
        return self.form not in ("", "name")

    @property
    def needs_kubectl(self) -> bool:
        return self.form not in ("", *_OWN)

    def rendered(self, document: Manifest) -> bytes:
        if self.needs_kubectl:
            flags = (
                f"--template={self.template}",
                f"--allow-missing-template-keys={self.lenient}",
                f"--show-managed-fields={self.show_managed_fields}",
            )
            return kubectl.printed(document, self.form, flags)
        if "metadata" in document and not self.show_managed_fields:
            metadata = {key: value for key, value in document["metadata"].items() if key != "managedFields"}
            document = {**document, "metadata": metadata}
        return (
            f"{json.dumps(document, indent=2)}\n" if self.form == "json" else as_yaml([document])
        ).encode()

    def show(self, document: Manifest) -> None:
        separator = b"---\n" if self.form in ("", "yaml") and self._has_printed else b""
        click.echo(separator + self.rendered(document), nl=False)
        self._has_printed = True


def output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options, and passes them to the command as one argument named `output`."""

    @functools.wraps(command)
    def with_output(
        output: str, template: str, lenient: bool, show_managed_fields: bool, **options: Any
    ) -> Any:
        return command(output=Output(*_parsed(output, template), lenient, show_managed_fields), **options)

    for option in reversed(_OPTIONS):
        option(with_output)
    return with_output


def _parsed(output: str, template: str) -> tuple[str, str]:
    """The format and the text of its template. As in kubectl, `--template` alone is a Go template."""
    form, has_argument, argument = (output or ("go-template" if template else "")).partition("=")
    form = form.lower()
    if form in _INLINE or form in _FROM_FILE:
        if template and has_argument:
            raise click.UsageError(f"give the template either after -o {form}= or in --template.")
        if not (template := template or argument):
            raise click.UsageError(f"-o {form} needs a template: write -o {form}=..., or give --template.")
        return (_FROM_FILE[form], _read(template)) if form in _FROM_FILE else (form, template)
    if has_argument or form not in ("", *FORMATS):
        raise click.UsageError(f"-o {output!r} is not one of {', '.join(FORMATS)}.")
    return form, ""


def _read(path: str) -> str:
    """kubectl runs several times, and a pipe can be read only once."""
    limit = _MAX_TEMPLATE_KIBIBYTES * 1024
    try:
        with Path(path).open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise click.ClickException(f"cannot read the template {path}: {error.strerror}") from None
    if len(content) > limit:
        raise click.ClickException(f"the template {path} is over {_MAX_TEMPLATE_KIBIBYTES} KiB")
    return content.decode(errors="surrogateescape")
