"""Checks a name that will be given to Kubernetes."""

import re

import click

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def dns_label(text: str, origin: str) -> str:
    if not DNS_LABEL.fullmatch(text):
        raise click.UsageError(
            f"{origin} takes up to 63 lower-case letters, digits and hyphens, not {text!r}."
        )
    return text
