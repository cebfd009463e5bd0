"""Resources, labels, annotations and finalizers. All but those under `kubestage.io/` are Kuperator's."""

from informers import Resource, Selector

_GROUP = "apps.kusionstack.io"
COLLA_SETS = Resource(_GROUP, "v1alpha1", "collasets", "CollaSet")
RESOURCE_CONTEXTS = Resource(_GROUP, "v1alpha1", "resourcecontexts", "ResourceContext")
POD_DECORATIONS = Resource(_GROUP, "v1alpha1", "poddecorations", "PodDecoration")
POD_TRANSITION_RULES = Resource(_GROUP, "v1alpha1", "podtransitionrules", "PodTransitionRule")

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
DECORATION_FINALIZER = "finalizer.operating.kusionstack.io/protected"

#: On a pod being updated in place: the containers that must be replaced, and the images they run.
LAST_CONTAINERS = "kubestage.io/last-containers"
#: On a pod waiting to be drained: the PodTransitionRules whose budget it has been given.
GRANTED_BY = "kubestage.io/granted-by"
#: On a pod that was made while `podToDelete` still named its predecessor.
SUCCESSOR = "kubestage.io/successor-of-deleted"
#: On a claim that was grown in place.
GROWN = "kubestage.io/grown"
#: On a revision: a digest of the template that it stands for.
STANDS_FOR = "kubestage.io/stands-for"
