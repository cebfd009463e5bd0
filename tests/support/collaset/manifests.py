"""Manifests, and merge patches of a set's spec, for unit and integration tests."""

from controller.testing.server.patches import merged as merge_patched

API_VERSION = "apps.kusionstack.io/v1alpha1"


def merged(*patches):
    result = {}
    for patch in patches:
        result = merge_patched(result, patch)
    return result


def colla_set(replicas=2, *patches, name="web"):
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}},
    }
    spec = merged(spec, image("v1"), *patches)
    return {"apiVersion": API_VERSION, "kind": "CollaSet", "metadata": {"name": name}, "spec": spec}


def replicas(count):
    return {"replicas": count}


def image(tag, **container):
    return {"template": {"spec": {"containers": [{"name": "app", "image": f"app:{tag}", **container}]}}}


def env(value, tag="v1"):
    return image(tag, env=[{"name": "MODE", "value": value}])


def cpu(amount, tag="v1", **container):
    return image(tag, resources={"requests": {"cpu": amount}}, **container)


def sidecar(tag, **container):
    proxy = {"name": "proxy", "image": f"proxy:{tag}", "restartPolicy": "Always", **container}
    return {"template": {"spec": {"initContainers": [proxy]}}}


def template_metadata(**metadata):
    return {"template": {"metadata": metadata}}


def policy(name):
    return {"updateStrategy": {"podUpgradePolicy": name}}


def rolling(**fields):
    return {"updateStrategy": {"rollingUpdate": fields}}


def partition(count):
    return rolling(byPartition={"partition": count})


def canary(*steps, **fields):
    """Each step is its replicas and its pause."""
    listed = [{"replicas": pods} | ({"pause": pause} if pause else {}) for pods, pause in steps]
    return {"updateStrategy": {"canary": {"steps": listed, **fields}}}


def deadline(seconds):
    return {"updateStrategy": {"progressDeadlineSeconds": seconds}}


def scaling(**fields):
    return {"scaleStrategy": fields}


def retention(**fields):
    return scaling(persistentVolumeClaimRetentionPolicy=fields)


def claim(name="data", size="1Gi", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **spec}
    return {"metadata": {"name": name}, "spec": spec}


def volume(name="data", **source):
    return {"template": {"spec": {"volumes": [{"name": name, **source}]}}}


def claims(*templates):
    return {"volumeClaimTemplates": list(templates)}


RESTARTING = {"resizePolicy": [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]}
BY_LABEL = rolling(byLabel={})
SEQUENTIAL = {"namingStrategy": {"podNamingSuffixPolicy": "PersistentSequence"}}
ROLLBACK = {"updateStrategy": {"rollbackOnFailure": True}}
PAUSED = {"paused": True}
DATA = claims(claim())
RETAIN = retention(whenScaled="Retain", whenDeleted="Retain")
DELETE = retention(whenScaled="Delete", whenDeleted="Delete")
AT_ONCE = rolling(maxUnavailable="100%")
NO_WAITS = {"updateStrategy": {"operationDelaySeconds": 0, "minReadySeconds": 0}}


def decoration(name="proxy", tag="v1", *, selector=None, template=None, **spec):
    sidecar = {"name": name, "image": f"{name}:{tag}", "injectPolicy": "AfterPrimaryContainer"}
    spec = {
        "selector": {"matchLabels": {"app": "web"}} if selector is None else selector,
        "template": {"containers": [sidecar]} if template is None else template,
        **spec,
    }
    return {"apiVersion": API_VERSION, "kind": "PodDecoration", "metadata": {"name": name}, "spec": spec}


def transition_rule(*rules, name="guard"):
    spec = {"selector": {"matchLabels": {"app": "web"}}, "rules": list(rules)}
    return {"apiVersion": API_VERSION, "kind": "PodTransitionRule", "metadata": {"name": name}, "spec": spec}


def operation_job(action, *pods, name="job", **spec):
    spec = {"action": action, "targets": [{"name": pod} for pod in pods], **spec}
    return {"apiVersion": API_VERSION, "kind": "OperationJob", "metadata": {"name": name}, "spec": spec}


def budget(**policy):
    return {"name": "budget", "availablePolicy": policy}
