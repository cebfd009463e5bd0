"""The CRDs of CollaSet, ResourceContext, PodDecoration, PodTransitionRule and OperationJob."""

from itertools import combinations
from typing import Annotated, Any

from controller.collaset.api import decoration_spec, names
from controller.collaset.api.rule_spec import RuleSetSpec
from controller.collaset.api.spec import LONG_NAME, MAX_REPLICAS_WITH_LONG_NAME, Spec
from controller.collaset.operation_jobs.definition import job_crd
from controller.collaset.pod_controllers.decoration import DecorationStatus
from controller.collaset.pod_controllers.transition_rule import RuleSetStatus
from controller.collaset.stages.reporting.status import Status
from controller.collaset.state.id_pool import PoolSpec
from controller.runtime import AGE, Column, Scale, custom_resource_definition
from controller.runtime.schema import cel

_SCALE, _UPDATE = "self.scaleStrategy", "self.updateStrategy"
_ROLLING = f"{_UPDATE}.rollingUpdate"
# The API server refuses an object whose rule takes a million steps, so longer lists are left to the controller.
_MOST_COMPARISONS = 500_000


def _has(path: str) -> str:
    """A CEL test that every step of the path exists. CEL's own `has` checks only the last."""
    root, *steps = path.split(".")
    return (
        "(" + " && ".join(f"has({'.'.join([root, *steps[:end]])})" for end in range(1, len(steps) + 1)) + ")"
    )


def _is(path: str, value: str) -> str:
    return f"({_has(path)} && {path} == '{value}')"


def _is_zero(path: str) -> str:
    return f"({_has(path)} && (type({path}) == int ? {path} == 0 : {path} == '0%'))"


def _is_filled(path: str) -> str:
    return f"({_has(path)} && size({path}) > 0)"


def _context_of(root: str) -> str:
    return f"({_has(root + '.scaleStrategy.context')} ? {root}.scaleStrategy.context : '')"


_REPLACES = _is(f"{_UPDATE}.podUpgradePolicy", "Replace")
_SPEC_RULES = (
    cel(f"{_context_of('self')} == {_context_of('oldSelf')}", "scaleStrategy.context cannot be changed"),
    cel(
        f"!{_is('self.namingStrategy.podNamingSuffixPolicy', 'PersistentSequence')} || "
        f"!({_is_filled(_SCALE + '.podToExclude')} || {_is_filled(_SCALE + '.podToInclude')})",
        "podToExclude and podToInclude cannot be used with PersistentSequence names",
    ),
    *(
        cel(
            f"!{_has(f'{_SCALE}.{first}')} || !{_has(f'{_SCALE}.{second}')} || "
            f"size({_SCALE}.{first}) * size({_SCALE}.{second}) > {_MOST_COMPARISONS} || "
            f"!{_SCALE}.{first}.exists(name, name in {_SCALE}.{second})",
            f"no pod may be named in both {first} and {second}",
        )
        for first, second in combinations(("podToDelete", "podToExclude", "podToInclude"), 2)
    ),
    cel(
        f"!{_REPLACES} || !{_is_zero(_ROLLING + '.maxSurge')}",
        "maxSurge cannot be 0 under Replace, which starts the new pod first",
    ),
    cel(
        f"{_REPLACES} || !{_is_zero(_ROLLING + '.maxUnavailable')} || "
        f"({_has(_ROLLING + '.maxSurge')} && !{_is_zero(_ROLLING + '.maxSurge')})",
        "maxUnavailable can be 0 only with a maxSurge above 0",
    ),
    cel(
        f"!{_has(_UPDATE + '.canary')} || !{_has(_ROLLING + '.byLabel')}",
        "canary and byLabel cannot be used together, since each chooses the pods to update",
    ),
)


def crds() -> list[dict[str, Any]]:
    return [_colla_set(), _resource_context(), _pod_decoration(), _pod_transition_rule(), job_crd()]


def _counts(**paths: str) -> list[Column]:
    return [Column(name, path, "integer") for name, path in paths.items()]


_REVISIONS = [
    Column("CURRENT_REVISION", ".status.currentRevision"),
    Column("UPDATED_REVISION", ".status.updatedRevision"),
]


def _colla_set() -> dict[str, Any]:
    counts = _counts(
        DESIRED=".spec.replicas",
        CURRENT=".status.replicas",
        AVAILABLE=".status.availableReplicas",
        UPDATED=".status.updatedReplicas",
        UPDATED_READY=".status.updatedReadyReplicas",
        UPDATED_AVAILABLE=".status.updatedAvailableReplicas",
    )
    fits = {
        "rule": f"size(self.metadata.name) <= {LONG_NAME} || !has(self.spec.replicas) || "
        f"self.spec.replicas <= {MAX_REPLICAS_WITH_LONG_NAME}",
        "message": f"spec.replicas may be at most {MAX_REPLICAS_WITH_LONG_NAME} "
        f"when the name has more than {LONG_NAME} characters",
    }
    return custom_resource_definition(
        names.COLLA_SETS,
        description="Pods with stable IDs and claims, drained before they are touched and updated in place.",
        spec=Annotated[Spec, *_SPEC_RULES],
        status=Status,
        short_names=["cls"],
        columns=[*counts, *_REVISIONS, AGE],
        scale=Scale(label_selector=".status.selector"),
        rules=[fits],
    )


def _resource_context() -> dict[str, Any]:
    return custom_resource_definition(
        names.RESOURCE_CONTEXTS,
        description="A pool of instance IDs. CollaSets write it; there is no need to.",
        spec=PoolSpec,
        short_names=["rc"],
    )


def _pod_decoration() -> dict[str, Any]:
    counts = _counts(
        MATCHED=".status.matchedPods",
        INJECTED=".status.injectedPods",
        UPDATED=".status.updatedPods",
        UPDATED_READY=".status.updatedReadyPods",
    )
    longest = decoration_spec.MAX_NAME
    return custom_resource_definition(
        names.POD_DECORATIONS,
        description="Sidecars and other additions to the pods of CollaSets, rolled out by each set's policy.",
        spec=decoration_spec.DecorationSpec,
        status=DecorationStatus,
        short_names=["pd"],
        columns=[*counts, *_REVISIONS, AGE],
        rules=[
            {
                "rule": f"size(self.metadata.name) <= {longest}",
                "message": f"the name may have at most {longest} characters, since it goes into a label",
            }
        ],
    )


def _pod_transition_rule() -> dict[str, Any]:
    return custom_resource_definition(
        names.POD_TRANSITION_RULES,
        description="Holds pods before they are drained, or before they get traffic again, until rules pass.",
        spec=RuleSetSpec,
        status=RuleSetStatus,
        short_names=["ptr"],
    )
