"""What the journal hides of a CollaSet's objects, and what it must keep readable for a replay."""

from typing import Any

from controller.collaset.api.names import COLLA_SETS
from controller.collaset.api.spec import deleting_fields
from controller.collaset.templates.hashing import go_json
from controller.runtime import Hider, Privacy, PrivateText
from informers import MalformedObject, Object
from informers.stored_json import decode_stored

# A decoration sets it to the name of a container.
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_EMBEDDED = {
    **dict.fromkeys(("containers", "initContainers", "primaryContainers"), "V1Container"),
    "volumeClaimTemplates": "V1PersistentVolumeClaim",
    "volumes": "V1Volume",
    "tolerations": "V1Toleration",
    "overrideAffinity": "V1Affinity",
    "nodeSelectorTerms": "V1NodeSelectorTerm",
}
_BLANKS = " \t\r\n"


def _stand_in(text: PrivateText, hider: Hider) -> str | None:
    if text.kind != "annotation":
        return None
    if text.key == _LAST_APPLIED:
        return _applied_retention(text.value, hider)
    return text.value if text.key == _DEFAULT_CONTAINER else _hidden_json(text.value, hider)


def _applied_retention(manifest: str, hider: Hider) -> str | None:
    """Reduces kubectl's last-applied manifest to the fields that say `Delete`, which `correct_retention` reads."""
    applied = decode_stored(manifest, dict[str, object], None) or {}
    try:
        fields = deleting_fields(Object.from_dict(COLLA_SETS, {"spec": applied.get("spec")}))
    except MalformedObject:
        return None
    strategy = {"persistentVolumeClaimRetentionPolicy": dict.fromkeys(fields, "Delete")}
    kept = {"metadata": {"name": hider.pseudonym(manifest)}, "spec": {"scaleStrategy": strategy}}
    return go_json(kept).decode() if fields else None


def _hidden_json(text: str, hider: Hider) -> str | None:
    """Hides the names and values of a JSON annotation but keeps its shape, since decorations merge into it."""
    parsed = decode_stored(text, object, None)
    if not isinstance(parsed, dict | list):
        return None
    hidden = go_json(_hidden(parsed, hider)).decode()
    if go_json(parsed).decode() == text:
        return hidden
    # Respelt JSON changes the pod, so it must differ when hidden. Trailing blanks do that and keep it valid.
    return hidden + "".join(_BLANKS[ord(char) % 4] for char in hider.pseudonym(text)[-16:])


def _hidden(value: Any, hider: Hider) -> Any:
    if isinstance(value, dict):
        return {hider.pseudonym(key): _hidden(item, hider) for key, item in value.items()}
    if isinstance(value, list):
        return [_hidden(item, hider) for item in value]
    return None if value is None else hider.pseudonym(go_json(value).decode())


PRIVACY = Privacy(
    fields=("url", "parameters"),
    embedded=_EMBEDDED,
    annotation_domains=("kusionstack.io",),
    stand_in=_stand_in,
)
