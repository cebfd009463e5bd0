"""The CollaSet controller: its stages, and what wakes it."""

from collections.abc import Iterable
from dataclasses import replace as with_fields
from typing import Any

from controller.collaset.api import names
from controller.collaset.api.pods import Pod
from controller.collaset.api.settings import MIN_INTERVAL, Settings
from controller.collaset.api.spec import checked_or_none
from controller.collaset.context import SetContext
from controller.collaset.decide.pod.delegation import step_delay
from controller.collaset.explain.describe import describe
from controller.collaset.explain.preview import preview
from controller.collaset.explain.privacy import PRIVACY
from controller.collaset.operation_jobs.definition import job_controller
from controller.collaset.pod_controllers.decoration import decoration_controller
from controller.collaset.pod_controllers.decoration_readiness import decoration_readiness
from controller.collaset.pod_controllers.pod_lifecycle import lifecycle_controller
from controller.collaset.pod_controllers.transition_rule import rule_controller
from controller.collaset.revision_store import may_be_ours
from controller.collaset.stages.delete import drain_labelled
from controller.collaset.stages.finalize import delete_pods, delete_remaining_claims, free_ids, release_claims
from controller.collaset.stages.members.claims import protect_claims, record_consent, record_pods
from controller.collaset.stages.members.ids import clear_away, sync_ids
from controller.collaset.stages.members.membership import sync_pods
from controller.collaset.stages.members.rewritten import check_pod_metadata
from controller.collaset.stages.prepare import await_decorations, check_spec, keep_replicas, record_revision
from controller.collaset.stages.prune import await_pods, tidy
from controller.collaset.stages.reporting.lifecycle_checks import check_lifecycle
from controller.collaset.stages.reporting.readiness import readiness
from controller.collaset.stages.reporting.status import report
from controller.collaset.stages.scale import locate_pods, scale
from controller.collaset.stages.updates.canary import await_rollout, steer_rollout
from controller.collaset.stages.updates.decorations import screen_decorations
from controller.collaset.stages.updates.dry_runs import check_resizes, compare_admission
from controller.collaset.stages.updates.replace import replace
from controller.collaset.stages.updates.update import update
from controller.collaset.stages.upgrade import correct_retention
from controller.collaset.stages.working_set import check_working_set, choose_working_set
from controller.collaset.state import adoption
from controller.collaset.state.decoration_scope import decoration_of
from controller.collaset.state.id_pool import Pool
from controller.collaset.state.working_set import BY_ID, index_by_id
from controller.kube.resources import CONTROLLER_REVISIONS, NODES, PERSISTENT_VOLUME_CLAIMS, PODS
from controller.runtime import (
    Controller,
    Listers,
    Rule,
    Watch,
    changed_beyond_status,
    controller_key,
    independent,
)
from informers import Object, key_of


def controllers(settings: Settings) -> list[Controller[Any]]:
    """The controllers that make up CollaSet. Only that of OperationJob may be left out."""
    parts: list[Controller[Any]] = [
        set_controller(settings),
        lifecycle_controller(),
        with_fields(decoration_controller(), readiness=decoration_readiness),
        rule_controller(settings),
        job_controller(),
    ]
    return [with_fields(controller, privacy=PRIVACY, sharded=True) for controller in parts]


def set_controller(settings: Settings) -> Controller[SetContext]:
    return Controller(
        name="collaset",
        resource=names.COLLA_SETS,
        context=SetContext,
        settings=settings,
        stages=[
            # Protect the data first, even if the spec is invalid.
            correct_retention,
            choose_working_set,
            independent(protect_claims),
            # Settle what is wanted, and which pods and IDs the set has. All later stages rely on these.
            check_spec,
            record_revision,
            steer_rollout,
            independent(keep_replicas),
            await_decorations,
            check_pod_metadata,
            sync_pods,
            sync_ids,
            check_working_set,
            locate_pods,
            # Prepare for changes to pods.
            independent(screen_decorations),
            independent(record_consent),
            independent(clear_away),
            independent(compare_admission),
            independent(check_resizes),
            # Create, delete and update pods.
            independent(replace),
            independent(scale),
            independent(record_pods),
            independent(drain_labelled),
            independent(update),
            independent(check_lifecycle),
            # Remove what is no longer needed, and wait until all pods serve.
            independent(tidy),
            independent(await_pods),
            await_rollout,
        ],
        finalizer=names.SET_FINALIZER,
        cleanup=[
            correct_retention,
            release_claims,
            independent(check_lifecycle),
            delete_pods,
            delete_remaining_claims,
            free_ids,
        ],
        report=report,
        trouble={"Stuck": True},
        readiness=readiness,
        plan=preview,
        describe=describe,
        min_interval=MIN_INTERVAL,
        watches=[
            Watch(PODS, names.CONTROLLED, to=_sets_of_pod, delay=step_delay, indexers={BY_ID: index_by_id}),
            Watch(
                PERSISTENT_VOLUME_CLAIMS, names.CONTROLLED, to=_sets_of_claim, indexers={BY_ID: index_by_id}
            ),
            Watch(CONTROLLER_REVISIONS, to=_users_of_revision, keep=may_be_ours),
            Watch(names.RESOURCE_CONTEXTS, to=_holders_of_ids),
            Watch(names.POD_DECORATIONS, to=_all_in_namespace, when=_rollout_changed),
            Watch(names.POD_TRANSITION_RULES, to=_all_in_namespace, when=changed_beyond_status),
        ],
        rules=[
            *(
                Rule(resource, ("create", "patch", "delete"))
                for resource in (
                    names.RESOURCE_CONTEXTS,
                    PODS,
                    PERSISTENT_VOLUME_CLAIMS,
                    CONTROLLER_REVISIONS,
                )
            ),
            Rule(PODS, ("patch",), "status"),
            Rule(PODS, ("patch",), "resize"),
            Rule(NODES, ("get",)),
            Rule(names.DATADOG_SLOS, ("get", "patch")),
        ],
    )


def _owner_or_adopters(obj: Object, listers: Listers) -> Iterable[str]:
    if obj.controller is not None:
        return controller_key(obj, names.COLLA_SETS)
    sets = listers[names.COLLA_SETS].list(obj.namespace)
    return [
        owner.key
        for owner in sets
        if (valid := checked_or_none(owner)) and valid.selector.matches(obj.labels)
    ]


def _sets_of_claim(obj: Object, listers: Listers) -> Iterable[str]:
    if obj.controller is not None:
        return controller_key(obj, names.COLLA_SETS)
    sets = listers[names.COLLA_SETS].list(obj.namespace)
    return [
        *_owner_or_adopters(obj, listers),
        *(owner.key for owner in sets if adoption.is_meant_for(obj, owner)),
    ]


def _sets_of_pod(obj: Object, listers: Listers) -> Iterable[str]:
    """The sets to sync when a pod changes, including those that wait for it to release a claim."""
    keys = [*_owner_or_adopters(obj, listers)]
    for name in obj.derive(Pod).claims.values() if obj.controller is None or obj.deleting else ():
        if claim := listers[PERSISTENT_VOLUME_CLAIMS].get(obj.namespace, name):
            keys += _sets_of_claim(claim, listers)
    return keys


def _users_of_revision(obj: Object, listers: Listers) -> Iterable[str]:
    if controller_key(obj, names.POD_DECORATIONS):
        return _all_in_namespace(obj, listers)
    return _owner_or_adopters(obj, listers)


def _holders_of_ids(obj: Object, listers: Listers) -> Iterable[str]:
    return [key_of(obj.namespace, name) for name in {obj.name, *obj.derive(Pool).owners} if name]


def _all_in_namespace(obj: Object, listers: Listers) -> Iterable[str]:
    return [owner.key for owner in listers[names.COLLA_SETS].list(obj.namespace)]


def _rollout_changed(old: Object, new: Object) -> bool:
    """Whether a decoration's change matters to sets.

    Under a partition every change does: progress in one set can bring another's pods into scope.
    """
    decoration = new.derive(decoration_of)
    return decoration != old.derive(decoration_of) or bool(decoration.partition)
