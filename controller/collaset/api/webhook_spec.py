"""A PodTransitionRule's webhook, and the status of its tasks, with Kuperator's fields."""

from typing import Annotated, Literal

from controller.collaset.api.fields import Count, about
from controller.runtime.schema import Timestamp
from informers import View

_Bundle = Annotated[str, about("The authorities to trust, as base64 of PEM. Default: the system's.")]


class Poll(View, frozen=True):
    """Where to ask how far a task is."""

    url: Annotated[str, about("Gets a GET with the task's ID.")] = ""
    ca_bundle: _Bundle = ""
    raw_query_key: Annotated[str, about("The query parameter for the task's ID.")] = "task-id"
    interval_seconds: Annotated[Count, about("The time between two polls; at least 1.")] = 5
    timeout_seconds: Annotated[Count, about("After this long, the task's pods are sent again.")] = 60


class ClientConfig(View, frozen=True):
    """Where to ask."""

    url: Annotated[str, about("Gets a POST with the waiting pods.")] = ""
    ca_bundle: _Bundle = ""
    poll: Poll | None = None


class FieldRef(View, frozen=True):
    """A field of the pod."""

    field_path: Annotated[str, about("Such as status.podIP or metadata.labels['app'].")] = ""
    api_version: Annotated[str, about("Ignored.")] = ""


class ValueFrom(View, frozen=True):
    """Where a parameter's value comes from."""

    field_ref: FieldRef | None = None


class Parameter(View, frozen=True):
    """A value that is sent with each pod."""

    key: Annotated[str, about("Its name.")] = ""
    value: Annotated[str, about("A fixed value.")] = ""
    value_from: ValueFrom | None = None


class Webhook(View, frozen=True):
    """Holds a pod until a server approves it."""

    client_config: ClientConfig = ClientConfig()
    failure_policy: Annotated[
        Literal["Ignore", "Fail"], about("Ignore takes effect only if the operator has --webhook-fail-open.")
    ] = "Ignore"
    parameters: Annotated[tuple[Parameter, ...], about("What to tell about each pod.")] = ()


class Task(View, frozen=True, omit_defaults=True):
    """Work that the server has begun for some pods."""

    task_id: Annotated[str, about("The server's name for it.")] = ""
    processing: Annotated[tuple[str, ...], about("The pods that still wait.")] = ()
    approved: Annotated[tuple[str, ...], about("The pods that have passed.")] = ()
    checks: Annotated[dict[str, str], about("By name, each waiting pod's UID and when its check began.")] = {}  # noqa: RUF012
    begin_time: Annotated[Timestamp | None, about("When it began.")] = None
    last_time: Annotated[Timestamp | None, about("When it was last polled.")] = None
    message: Annotated[str, about("The server's last message.")] = ""


class WebhookStatus(View, frozen=True, omit_defaults=True):
    """A webhook's tasks."""

    task_states: Annotated[tuple[Task, ...], about("Those that are polled.")] = ()
    history: Annotated[tuple[Task, ...], about("Those that ended in the last 10 minutes; at most 20.")] = ()


class RuleState(View, frozen=True):
    """The state of one webhook rule."""

    name: Annotated[str, about("The rule.")] = ""
    webhook_status: WebhookStatus = WebhookStatus()
