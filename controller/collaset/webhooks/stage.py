"""Asks the rules' webhooks about the pods that wait for them, and records each approval on its pod.

A rule's calls run as one background job, so a slow server holds no worker.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from urllib.parse import urlencode

import msgspec

from controller.collaset.actions.pod_writes import patch_pod
from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.api.rule_spec import Rule, RuleSet, rule_set_of
from controller.collaset.api.webhook_spec import RuleState, Webhook, WebhookStatus
from controller.collaset.batches import Writes, first_few
from controller.collaset.context import LifecycleContext
from controller.collaset.decide.pod import transition_rules
from controller.collaset.webhooks import destinations, requests
from controller.collaset.webhooks.port import Reply, WebhookError, Webhooks
from controller.collaset.webhooks.tasks import RETRY_AFTER, Answer, Conversation, Memory
from controller.kube.jsondiff import round_trip
from controller.kube.resources import PODS
from controller.runtime import Continue, RequeueAfter, Sensitive, StageResult, Step
from informers import Object

_MEMORY = "webhooks"


def ask_webhooks(ctx: LifecycleContext) -> StageResult:
    rule_set = ctx.object.derive(rule_set_of)
    stored = msgspec.convert(ctx.status.get("ruleStates") or (), list[RuleState])
    if not (stored or any(rule.webhook for rule in rule_set.rules)):
        return Continue()
    statuses = {state.name: state.webhook_status for state in stored}
    remembered, writes = ctx.recall(_MEMORY, dict[str, Memory]) or {}, Writes(ctx)
    talks = {}
    for rule in rule_set.rules:
        if rule.webhook is None or rule.unusable:
            continue
        pods = _waiting(ctx, rule_set, rule)
        talks[rule.name] = talk = Conversation(
            waiting={name: transition_rules.check_of(obj.derive(Pod)) for name, obj in pods.items()},
            memory=remembered.get(rule.name, Memory()) if pods else Memory(),
            status=statuses.get(rule.name, WebhookStatus()),
            poll=rule.webhook.client_config.poll,
            fails_open=ctx.settings.webhook_fail_open and rule.webhook.failure_policy == "Ignore",
            now=ctx.time,
        )
        _converse(ctx, rule, rule.webhook, talk, pods)
        writes.each([pods[name] for name in talk.memory.passed], partial(_approve, ctx, rule))
    memories = {name: talk.memory for name, talk in talks.items() if talk.waiting}
    ctx.remember(_MEMORY, msgspec.to_builtins(memories, order="deterministic") or None)
    states = [RuleState(name, talk.status) for name, talk in talks.items() if talk.status != WebhookStatus()]
    ctx.status["ruleStates"] = round_trip(states) or None
    if failures := [
        f"rule {name!r}: {memory.message}" for name, memory in memories.items() if memory.failing
    ]:
        ctx.event("WebhookFailed", first_few(failures), warning=True, once=True)
        return RequeueAfter(RETRY_AFTER, "WebhookFailed", first_few(failures))
    return writes.result("ApprovalFailed")


def last_messages(ctx: LifecycleContext) -> dict[str, str]:
    """What each rule's webhook said last, by the rule's name."""
    return {name: memory.message for name, memory in (ctx.recall(_MEMORY, dict[str, Memory]) or {}).items()}


def _waiting(ctx: LifecycleContext, rule_set: RuleSet, rule: Rule) -> dict[str, Object]:
    selected = [] if rule_set.selector is None else ctx.list(PODS, rule_set.selector)
    return {
        obj.name: obj
        for obj in selected
        if (hold := transition_rules.webhook_to_ask(obj.derive(Pod), ctx.rule_sets))
        if (hold.rule_set, hold.rule.name) == (rule_set.name, rule.name)
    }


def _converse(
    ctx: LifecycleContext, rule: Rule, webhook: Webhook, talk: Conversation, pods: dict[str, Object]
) -> None:
    try:
        calls = [*_polls(ctx, rule, webhook, talk), *_posts(ctx, rule, webhook, talk, pods)]
    except destinations.NotAllowed as error:
        talk.refuse(str(error))
    else:
        if calls and (job := ctx.job(f"webhook of rule {rule.name}", partial(_call_all, calls))).done:
            if job.error:
                talk.refuse(job.error)
            for answer in msgspec.json.decode(job.note or "[]", type=list[Answer]):
                talk.take(answer)
            if talk.to_post or talk.to_poll:  # they became due while the job ran
                ctx.wake_after(0.0)
    if talk.wake_in is not None:
        ctx.wake_after(talk.wake_in)


_Call = tuple[Answer, Callable[[], Reply]]


def _polls(ctx: LifecycleContext, rule: Rule, webhook: Webhook, talk: Conversation) -> Iterator[_Call]:
    if (poll := webhook.client_config.poll) and talk.to_poll:
        endpoint = destinations.endpoint(ctx, f"poll.url of {rule.name}", poll.url, poll.ca_bundle)
        for task in talk.to_poll:
            query = urlencode({poll.raw_query_key or "task-id": task.task_id})
            yield Answer(task.checks, task.task_id), partial(ctx.port(Webhooks).poll, endpoint, query)


def _posts(
    ctx: LifecycleContext, rule: Rule, webhook: Webhook, talk: Conversation, pods: dict[str, Object]
) -> Iterator[_Call]:
    if checks := talk.to_post:
        config, port = webhook.client_config, ctx.port(Webhooks)
        endpoint = destinations.endpoint(ctx, f"url of {rule.name}", config.url, config.ca_bundle)
        trace_id = str(uuid.UUID(int=ctx.chance.getrandbits(128), version=4))

        def post() -> Reply:
            manifests = [pods[name].to_dict() for name in checks]
            return port.post(
                endpoint, Sensitive(requests.body(trace_id, rule, webhook.parameters, manifests))
            )

        yield Answer(checks), post


def _call_all(calls: Sequence[_Call]) -> str:
    answers = []
    for asked, call in calls:
        try:
            answers.append(msgspec.structs.replace(asked, reply=call()))
        except WebhookError as error:
            answers.append(msgspec.structs.replace(asked, error=str(error)))
    return msgspec.json.encode(answers).decode()


def _approve(ctx: LifecycleContext, rule: Rule, obj: Object) -> None:
    approvals = [*transition_rules.approvals(obj.derive(Pod)), transition_rules.approval(ctx.name, rule)]
    patch_pod(
        ctx, obj, {"metadata": {"annotations": {names.APPROVED_BY: msgspec.json.encode(approvals).decode()}}}
    )


def preview(ctx: LifecycleContext) -> list[Step]:
    """Warns of the URLs that an operator with default flags would not call. No webhook is called."""
    steps = []
    for rule in ctx.object.derive(rule_set_of).rules:
        config = rule.webhook.client_config if rule.webhook else None
        urls = {"url": config.url, "poll.url": config.poll.url if config.poll else ""} if config else {}
        for field in filter(urls.get, urls):
            try:
                destinations.endpoint(ctx, f"{field} of {rule.name}", urls[field], "")
            except destinations.NotAllowed as error:
                steps.append(Step("warn", "PodTransitionRule", ctx.name, f"rule {rule.name!r}: {error}"))
    return steps
