"""Finds the misspelt fields of a decoration. Its CRD does not validate containers, volumes and the like."""

from controller.collaset.api.decoration_spec import DecorationTemplate, PrimaryContainerPatch
from controller.collaset.api.fields import Json
from controller.collaset.templates import hashing
from controller.collaset.templates.decorating import decorate
from controller.kube.resources import PODS
from controller.runtime import SyncContext
from informers import AlreadyExists, BadRequest, Forbidden, Invalid, NotFound

# No watch reports when admission stops refusing the sample pod, or when an upgraded API server knows a field.
_RECHECK = 60.0


def misspellings(ctx: SyncContext, name: str, template: DecorationTemplate) -> str:
    """The API server's complaint about unknown fields in a pod with this template, or "".

    The pod need not be valid: the server decodes it before it validates it.
    """
    pod: Json = {"metadata": {"labels": {}, "annotations": {}}, "spec": {"containers": []}}
    decorate(pod, template, ())
    pod["spec"]["containers"] += [
        {"name": "primary", "env": list(patch.env), "volumeMounts": list(patch.volume_mounts)}
        for patch in template.primary_containers or [PrimaryContainerPatch()]
    ]
    sample = {"metadata": {"name": f"{name}-dry-run"}, "spec": hashing.go_value(pod["spec"])}
    complaint = _bad_request(ctx, sample, strict=True)
    if complaint:
        ctx.wake_after(_RECHECK, routine=True)
    # An admission webhook denies with the same code, but it would deny the lenient request too.
    if complaint and not _bad_request(ctx, sample, strict=False):
        return f"spec.template has a field that no pod has: {complaint}"
    return ""


def _bad_request(ctx: SyncContext, pod: Json, *, strict: bool) -> str:
    try:
        ctx.check(PODS, pod, strict=strict)
    except BadRequest as error:
        return str(error)
    except (AlreadyExists, NotFound):
        pass
    except (Invalid, Forbidden):
        ctx.wake_after(_RECHECK, routine=True)
    return ""
