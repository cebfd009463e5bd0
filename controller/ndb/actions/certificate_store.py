"""Writing the two Secrets that hold a cluster's certificates."""

from collections.abc import Callable, Mapping

from controller.ndb.actions.children import save_secret
from controller.ndb.context import NdbContext
from controller.runtime import Sensitive


def save(ctx: NdbContext, changes: Mapping[str, Sensitive | None]) -> None:
    """Sets or removes these entries, and restores either Secret from the other. The one that pods mount comes last."""
    removed = {name: None for name, value in changes.items() if value is None}
    save_secret(ctx, ctx.names.certificates_copy_secret, {**ctx.certificates.entries, **changes})
    save_secret(ctx, ctx.names.certificates_secret, {**ctx.certificates.entries, **removed})


def bundle(ctx: NdbContext, name: str, make: Callable[[], Sensitive]) -> Sensitive:
    """The stored bundle of this name, which is made if there is none."""
    if name not in ctx.certificates.entries:
        save(ctx, {name: ctx.computed(name, Sensitive, make)})
    return ctx.certificates.entries[name]
