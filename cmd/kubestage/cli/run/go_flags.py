"""Accepts the Go operators' command lines: long flags with one dash, `-flag=false`, durations and klog."""

from collections.abc import Iterable, Iterator
from typing import Any

import click

_KLOG_SWITCHES = "logtostderr alsologtostderr add_dir_header one_output skip_headers skip_log_headers"
_KLOG_VALUES = "log_backtrace_at log_dir log_file log_file_max_size stderrthreshold vmodule"


class GoCommand(click.Command):
    """A command that also takes Go-style flags. Each switch needs a `--no-` form, which `=false` maps to."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {
            name: option
            for option in self.get_params(ctx)
            if isinstance(option, click.Option)
            for name in (*option.opts, *option.secondary_opts)
        }
        return super().parse_args(ctx, list(_in_click_style(args, options, ctx)))


def _in_click_style(
    args: Iterable[str], options: dict[str, click.Option], ctx: click.Context
) -> Iterator[str]:
    words = iter(args)
    for word in words:
        head, equals, value = word.partition("=")
        bare = head.lstrip("-")
        name = f"--{bare}"
        if not word.startswith("-") or head == "-h":
            yield word
        elif bare in (*_KLOG_SWITCHES.split(), *_KLOG_VALUES.split()):
            if not equals and bare in _KLOG_VALUES.split():
                next(words, None)
            ctx.meta.setdefault("klog flags", []).append(head)
        elif name not in options:
            yield name
        elif options[name].secondary_opts and equals:
            yield _switch(options[name], name, value, ctx)
        else:
            yield name + equals + value
            if not (options[name].is_flag or equals) and (following := next(words, None)) is not None:
                yield following


def _switch(option: click.Option, name: str, value: str, ctx: click.Context) -> str:
    try:
        # click would read an empty value, as from an unset variable, as false.
        on = click.BOOL.convert(value.strip() or "?", None, None) == (name in option.opts)
    except click.BadParameter:
        raise click.UsageError(f"{name} takes true or false, not {value!r}.", ctx) from None
    return option.opts[0] if on else option.secondary_opts[0]


def ignored_klog_flags(ctx: click.Context) -> list[str]:
    """The klog flags that were given and are ignored. `-logtostderr` is left out: we log there anyway."""
    return [flag for flag in ctx.meta.get("klog flags", ()) if not flag.endswith("logtostderr")]


class Duration(click.ParamType):  # type: ignore[type-arg]  # generic only in the newest click
    """Seconds, or a duration as Go writes it."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from controller.kube.times import duration_seconds  # here, so that `--help` imports no controller

        try:
            seconds = duration_seconds(str(value))
        except ValueError:
            seconds = 0
        if not 1 <= seconds <= 86400:
            self.fail(f"{value!r} is not a time from 1s to 24h, such as 15s or 1m30s.", param, ctx)
        return seconds
