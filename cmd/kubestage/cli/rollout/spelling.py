"""Lets click read a command line as kubectl reads it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import click

_TRUE, _FALSE = ("1", "t", "true"), ("0", "f", "false")
# kubectl still takes these older spellings.
_DRY_RUN = {
    "--dry-run": "--dry-run=client",
    "--dry-run=true": "--dry-run=client",
    "--dry-run=false": "--dry-run=none",
}


class LikeKubectl(click.Group):
    """Takes flags before the subcommand too, and exits with 1 for a wrong command line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {
            name: option
            for command in self.commands.values()
            for option in command.params
            if isinstance(option, click.Option)
            for name in option.opts
        }
        try:
            words = [*_respelt(args, options)]
            first = next((word for word in words if not word.startswith("-")), None)
            if first is not None:
                words.remove(first)
                words.insert(0, first)
            return super().parse_args(ctx, words)
        except click.UsageError as error:
            error.exit_code = 1  # type: ignore[misc]
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            error.exit_code = 1  # type: ignore[misc]
            raise


def _respelt(args: Iterable[str], options: Mapping[str, click.Option]) -> Iterator[str]:
    """Makes one word of each option and its value, so that no value is taken for the subcommand."""
    words = iter(args)
    for word in words:
        name, has_value, value = _DRY_RUN.get(word, word).partition("=")
        option = options.get(name)
        if word == "--":
            yield from (word, *words)
        elif option is None:
            yield word
        elif option.is_flag:
            yield from _switch(option, name, value) if has_value else (word,)
        elif (given := value if has_value else next(words, None)) is None:
            yield word
        else:
            # Under its short name, click would read `-o=json` as the value `=json`.
            yield f"{max(option.opts, key=len)}={given}"


def _switch(option: click.Option, name: str, value: str) -> list[str]:
    """kubectl's boolean flags take a value, and click's do not."""
    if value.lower() in _TRUE:
        return [name]
    if value.lower() in _FALSE:
        return option.secondary_opts[:1]
    raise click.UsageError(f"{name} takes true or false, not {value!r}.")
