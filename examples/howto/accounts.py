"""A controller that keeps an account on another server: validation, a referenced Secret, a port and a finalizer."""

from abc import abstractmethod
from typing import Annotated, Literal

from msgspec import Meta

from kubestage import (
    Conditions,
    Continue,
    Controller,
    Port,
    Resource,
    Sensitive,
    StageResult,
    Stop,
    SyncContext,
    View,
    cel,
    custom_resource_definition,
    effect,
    query,
    references,
    resources,
)

ACCOUNTS = Resource("example.com", "v1", "accounts", "Account")


class Spec(View, frozen=True):
    password_secret: Annotated[str, Meta(min_length=1, description="A Secret with the key `password`.")]
    tier: Annotated[Literal["free", "paid"], cel("self == oldSelf", "cannot be changed")] = "free"


class Status(View, frozen=True):
    conditions: Conditions = ()


class Account(View, frozen=True):
    spec: Spec


class Directory(Port):
    @query
    @abstractmethod
    def accepts(self, user: str, password: Sensitive) -> bool: ...

    @effect
    @abstractmethod
    def put(self, user: str, password: Sensitive, tier: str) -> None: ...

    @effect
    @abstractmethod
    def remove(self, user: str) -> None: ...


def keep_account(ctx: SyncContext) -> StageResult:
    spec = ctx.object.view(Account).spec
    password = ctx.secret(spec.password_secret, "password")
    if password is None:
        return Stop("NoPassword", f"waiting for the Secret {spec.password_secret}")
    if not ctx.port(Directory).accepts(ctx.object.key, password):
        ctx.port(Directory).put(ctx.object.key, password, spec.tier)
    return Continue()


def remove_account(ctx: SyncContext) -> StageResult:
    ctx.port(Directory).remove(ctx.object.key)
    return Continue()


CRD = custom_resource_definition(ACCOUNTS, description="An account.", spec=Spec, status=Status)
CONTROLLER = Controller(
    name="accounts",
    resource=ACCOUNTS,
    stages=[keep_account],
    watches=[references(resources.SECRETS, lambda account: [account.view(Account).spec.password_secret])],
    finalizer="example.com/account",
    cleanup=[remove_account],
)
