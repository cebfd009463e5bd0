"""Asks the API server, by dry runs, whether it would reject the objects of a plan."""

from collections.abc import Iterable, Iterator

from controller.kube.resources import NETWORK_POLICIES, PODS, SERVICE_ACCOUNTS, SERVICES, STATEFUL_SETS
from controller.ndb.api.names import NodeType
from controller.ndb.api.spec import PodSpec, ServiceSettings, Spec
from controller.ndb.context import NdbContext
from controller.ndb.decide import reserved
from controller.ndb.manifests import network_policy, objects, pod_settings, service_settings
from controller.ndb.plan.stored import Plan
from informers import AlreadyExists, ApiError, BadRequest, Forbidden, Invalid, Manifest, NotFound, Resource


def rejected_pods(ctx: NdbContext, plan: Plan, node_types: Iterable[NodeType]) -> list[str]:
    problems = []
    for node_type in node_types:
        stateful_set = objects.stateful_set(ctx.names, plan, node_type, ctx.settings, 1)
        error = dry_run(ctx, STATEFUL_SETS, stateful_set)
        if isinstance(error, Forbidden):
            continue  # The quota may be used up by the StatefulSet that runs.
        if error := error or _pod_error(ctx, plan, node_type) or _metadata_error(ctx, plan, node_type):
            problems.append(f"spec.{node_type.field}: the API server rejects it: {error}")
    return problems


def _pod_error(ctx: NdbContext, plan: Plan, node_type: NodeType) -> ApiError | None:
    pod = _sample_pod(ctx, plan, node_type)
    error = dry_run(ctx, PODS, pod)
    if not isinstance(error, Forbidden):
        return error
    # The old pod may still use up the quota, which is no fault of the spec. A missing priority class or a volume
    # that a policy forbids is, and shows in that a pod of the same size passes with the old settings.
    old = ctx.plan.spec.section(node_type).ndb_pod_spec if ctx.has_plan else PodSpec()
    same_size = pod_settings.with_demands_of(plan.spec.section(node_type).ndb_pod_spec, old)
    control = _sample_pod(ctx, plan.but(spec=plan.spec.with_pod_spec(node_type, same_size)), node_type)
    return None if control == pod or dry_run(ctx, PODS, control) else error


def _sample_pod(ctx: NdbContext, plan: Plan, node_type: NodeType) -> Manifest:
    pod = objects.sample_pod(ctx.names, plan, node_type, ctx.settings)
    if ctx.child(SERVICE_ACCOUNTS, ctx.names.service_account) is None:
        # The API server would forbid a pod whose account is missing, before it checks anything else.
        del pod["spec"]["serviceAccountName"]
    return pod


def _metadata_error(ctx: NdbContext, plan: Plan, node_type: NodeType) -> ApiError | None:
    """Some annotations are valid on a new pod, and cannot be changed on one that runs."""
    running = ctx.nodes(node_type).ready
    pod = ctx.get(PODS, running[0].name) if running else None
    if pod and (patch := pod_settings.metadata_patch(pod, plan.spec.section(node_type).ndb_pod_spec)):
        try:
            ctx.check_patch(pod, patch)
        except (Invalid, BadRequest) as error:
            return error
        except (Forbidden, NotFound):
            pass  # A user of `kubestage plan` may lack the right, and the pod may have gone.
    return None


def rejected_clients(ctx: NdbContext, spec: Spec) -> list[str]:
    if spec.ndb_clients:
        error = dry_run(ctx, NETWORK_POLICIES, network_policy.build(ctx.names, spec, ctx.settings))
        if isinstance(error, Invalid | BadRequest):
            return [f"spec.ndbClients: the API server rejects it: {error}"]
    return []


def rejected_services(ctx: NdbContext, old: Spec | None, new: Spec) -> list[str]:
    return list(reserved.service_refusals(new)) or list(_service_errors(ctx, old, new))


def _service_errors(ctx: NdbContext, old: Spec | None, new: Spec) -> Iterator[str]:
    for node_type, section in new.with_services().items():
        field, before = f"spec.{node_type.field}.service", old.with_services()[node_type] if old else None
        wanted, was = (
            section.service.load_balancer_class,
            before.service.load_balancer_class if before else "",
        )
        # With no class in either spec, one that a webhook has set stays.
        if section.enable_load_balancer and (wanted or was) and _classes(ctx, node_type) - {wanted}:
            yield (
                f"{field}.loadBalancerClass: Kubernetes cannot change a load balancer's class; turn "
                "enableLoadBalancer off first, which gives up its address"
            )
        sample = service_settings.sample(ctx.names, node_type, section)
        is_new = before is None or sample != service_settings.sample(ctx.names, node_type, before)
        error = dry_run(ctx, SERVICES, sample) if is_new and section.service != ServiceSettings() else None
        if isinstance(error, Invalid | BadRequest):
            yield f"{field}: the API server rejects it: {error}"


def _classes(ctx: NdbContext, node_type: NodeType) -> set[str]:
    """The classes of the node type's load balancers, with "" for the default."""
    names = ctx.names.workload(node_type), ctx.names.ready_service(node_type)
    specs = (service.to_dict()["spec"] for name in names if (service := ctx.child(SERVICES, name)))
    return {spec.get("loadBalancerClass", "") for spec in specs if spec.get("type") == "LoadBalancer"}


def dry_run(
    ctx: NdbContext, resource: Resource, manifest: Manifest, *, strict: bool = True
) -> ApiError | None:
    try:
        ctx.check(resource, manifest, strict=strict)
    except AlreadyExists:
        return None  # The API server checks the name last, so everything else passed.
    except NotFound:
        return None  # `kubestage plan` may be asked about a namespace that is yet to be made.
    except (Invalid, BadRequest, Forbidden) as error:
        return error
    return None
