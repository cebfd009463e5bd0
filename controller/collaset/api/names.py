"""Resources, labels, annotations and finalizers. All but those under `kubestage.io/` are Kuperator's."""

from informers import Resource, Selector

_GROUP = "apps.kusionstack.io"
COLLA_SETS = Resource(_GROUP, "v1alpha1", "collasets", "CollaSet")
RESOURCE_CONTEXTS = Resource(_GROUP, "v1alpha1", "resourcecontexts", "ResourceContext")
POD_DECORATIONS = Resource(_GROUP, "v1alpha1", "poddecorations", "PodDecoration")
POD_TRANSITION_RULES = Resource(_GROUP, "v1alpha1", "podtransitionrules", "PodTransitionRule")
OPERATION_JOBS = Resource(_GROUP, "v1alpha1", "operationjobs", "OperationJob")
DATADOG_SLOS = Resource("datadoghq.com", "v1alpha1", "datadogslos", "DatadogSLO")

_SET = "collaset.kusionstack.io/"
_LIFECYCLE = "podopslifecycle.kusionstack.io/"

CONTROL = "kusionstack.io/control"
CONTROLLED = Selector.of({CONTROL: "true"})
REVISION = "controller-revision-hash"
INSTANCE_ID = _SET + "instance-id"
UPDATE_INCLUDED = _SET + "update-included"
TO_EXCLUDE = _SET + "to-exclude"
ORPHANED = _SET + "orphaned"
PAIR_NEW_ID = _SET + "replace-pair-new-id"
PAIR_ORIGIN_NAME = _SET + "replace-pair-origin-name"
CLAIM_TEMPLATE = _SET + "pvc-template-name"
CLAIM_HASH = _SET + "pvc-template-hash"

# These three moved after Kuperator 0.6.0. We write the first spelling and read both.
TO_DELETE, OLD_TO_DELETE = _SET + "to-delete", _LIFECYCLE + "to-delete"
TO_REPLACE, OLD_TO_REPLACE = _SET + "to-replace", _LIFECYCLE + "to-replace"
REPLACE_UPDATE = _SET + "replaced-by-replace-update"
OLD_REPLACE_UPDATE = _LIFECYCLE + "replaced-by-replace-update"
#: On a template, any of these would have each new pod removed again at once.
REMOVAL_LABELS = (TO_DELETE, OLD_TO_DELETE, TO_REPLACE, OLD_TO_REPLACE, TO_EXCLUDE)

SERVICE_AVAILABLE = _LIFECYCLE + "service-available"
CREATING = _LIFECYCLE + "creating"
COMPLETING = _LIFECYCLE + "completing"
PREPARING_TO_DELETE = _LIFECYCLE + "preparing-to-delete"
STAY_OFFLINE = _LIFECYCLE + "stay-offline"
READINESS_GATE = "pod.kusionstack.io/service-ready"
TRAFFIC_FINALIZER_PREFIX = "prot." + _LIFECYCLE
AVAILABLE_CONDITIONS = "pod.kusionstack.io/available-conditions"
SKIPPED_RULES = "podtransitionrule.kusionstack.io/skip-rule-conditions"

DECORATION_LABEL_PREFIX = "poddecoration.kusionstack.io/pd-"
DECORATION_REVISIONS = "poddecoration.kusionstack.io/revisions"
LAST_POD_STATUS = _SET + "last-pod-status"

REVISION_HASH = "controller.kubernetes.io/hash"
REVISION_COLLISION = "controller.kubernetes.io/collision"

SET_FINALIZER = _GROUP + "/pre-reclaim"
DECORATION_FINALIZER = OPERATION_JOB_FINALIZER = "finalizer.operating.kusionstack.io/protected"
REPLACE_FINALIZER = "finalizer.operationjob.kusionstack.io/replace-protected"

#: On a pod being updated in place: the containers that must be replaced, and the images they run.
LAST_CONTAINERS = "kubestage.io/last-containers"
#: On a pod being updated in place: the update that its set has delegated to the lifecycle controller.
UPDATE_TO = "kubestage.io/update-to"
#: On a pod whose CPU or memory is being changed: which amounts, and since when.
RESIZING = "kubestage.io/resizing"
#: On a pod waiting to be drained: the PodTransitionRules whose budget it has been given.
GRANTED_BY = "kubestage.io/granted-by"
#: On a pod at a check: the webhook rules that have approved it.
APPROVED_BY = "kubestage.io/approved-by"
#: On a pod: the UID of the OperationJob that labelled it to-replace or to-delete.
OPERATION_JOB = "kubestage.io/operation-job"
#: On a pod whose deletion failed after its drain: the server's answer, and when to try again.
FAILED_DELETION = "kubestage.io/failed-deletion"
#: On a pod that was made while `podToDelete` still named its predecessor.
SUCCESSOR = "kubestage.io/successor-of-deleted"
#: On a set: the user's consent to one change of its claim templates. The value identifies the change.
GIVE_UP_CLAIMS = "kubestage.io/give-up-claims"
#: On a set, until it has acted on them. The value is a revision's name, followed for a promotion by `/STEP`.
PROMOTE, ABORT, RETRY = "kubestage.io/promote", "kubestage.io/abort", "kubestage.io/retry"
ROLLOUT_REQUESTS = (PROMOTE, ABORT, RETRY)
#: On a DatadogSLO, followed by a set's name: the window for which that set wants the SLI.
SLI_REQUEST_PREFIX = "sli.kubestage.io/"
#: On a set: the name of another set, whose retained claims it takes in.
ADOPT_CLAIMS_OF = "kubestage.io/adopt-claims-of"
#: On a set: the retention policy's fields in which a `Delete` from release 0.1.0 was changed to `Retain`.
RETENTION_CORRECTED = "kubestage.io/retention-corrected"
#: On a claim: the name of the set that has it, or had it last.
CLAIM_OF = "kubestage.io/claim-of"
#: On a claim: the user has consented to its pod leaving it. The value is a digest of the new claim templates.
#: On a pod: the same consent, for a volume that a new claim template displaces.
GIVEN_UP_FOR = "kubestage.io/given-up-for"
#: On a given-up claim: a digest of the immutable fields of its old template, to recognise an undone edit.
GIVEN_UP_AS = "kubestage.io/given-up-as"
#: On a claim or pod: how often its consent was withdrawn. It keeps an old consent from covering the edit again.
TAKEN_BACK = "kubestage.io/taken-back"
#: On a claim: the name of the pod that mounts it, or mounted it last.
#: On a pod with claims: the pod that mounted them before it, if any.
LAST_POD = "kubestage.io/last-pod"
#: On a pod whose labels or owner admission changed: the UID of the set that is putting them back.
REWRITTEN = "kubestage.io/rewritten"
#: A label on a claim, in place of the ID that its replaced pod had.
REPLACED_ID = "kubestage.io/replaced-instance-id"
#: On a revision whose pods are made only if the API server knows every field.
STRICT = "kubestage.io/strict"
#: On a revision: a digest of the template that it stands for.
STANDS_FOR = "kubestage.io/stands-for"
