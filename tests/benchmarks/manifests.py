"""The objects that the rows work on."""

import hashlib


def template(app, image="registry.example.com/shop/web:1.27.0"):
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 5}
    container = {
        "name": "web",
        "image": image,
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "REGION", "value": "eu-west-1"}],
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "128Mi"}},
        "readinessProbe": probe,
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
    }
    return {
        "metadata": {"labels": {"app": app, "tier": "front", "team": "shop"}},
        "spec": {"containers": [container], "volumes": [{"name": "scratch", "emptyDir": {}}]},
    }


def template_like(pod):
    """The usual template, with what a CollaSet has added to this pod."""
    usual, made = template(pod.labels["app"]), pod.to_dict()
    return {
        "metadata": {field: made["metadata"][field] for field in ("labels", "annotations")},
        "spec": {**usual["spec"], "readinessGates": made["spec"]["readinessGates"]},
    }


def small_template(app):
    container = {"name": "web", "image": "registry.example.com/shop/web:1.27.0"}
    return {"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]}}


def set_of_pods(namespace, name, replicas):
    """A ReplicaSet or a CollaSet."""
    return {
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": template(name),
        },
    }


def without_delays(max_unavailable):
    """A CollaSet's update strategy."""
    rolling = {"maxUnavailable": max_unavailable}
    return {"operationDelaySeconds": 0, "minReadySeconds": 0, "rollingUpdate": rolling}


def pod(owner, number):
    manifest = _owned(template(owner.name), owner, number)
    manifest["metadata"]["annotations"] = {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"}
    manifest["spec"]["nodeName"] = f"node-{number % 100}"
    return manifest


def small_pod(owner, number):
    return _owned(small_template(owner.name), owner, number)


def _owned(manifest, owner, number):
    reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner.name, "uid": owner.uid}
    manifest["metadata"] |= {
        "namespace": owner.namespace,
        "name": f"{owner.name}-{number:06}",
        "ownerReferences": [{**reference, "controller": True, "blockOwnerDeletion": True}],
    }
    return manifest


def running(manifest, number):
    """The status that a kubelet would report."""
    since, image = "2026-01-01T00:00:00Z", manifest["spec"]["containers"][0]["image"]
    address, host = f"10.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}", f"10.200.0.{number % 100}"
    conditions = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    container = {
        "name": "web",
        "image": image,
        "imageID": f"{image.partition(':')[0]}@sha256:{_digest(image)}",
        "containerID": f"containerd://{_digest(str(number))}",
        "ready": True,
        "started": True,
        "restartCount": 0,
        "state": {"running": {"startedAt": since}},
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
    }
    return {
        "phase": "Running",
        "conditions": [{"type": each, "status": "True", "lastTransitionTime": since} for each in conditions],
        "containerStatuses": [container],
        "hostIP": host,
        "hostIPs": [{"ip": host}],
        "podIP": address,
        "podIPs": [{"ip": address}],
        "startTime": since,
    }


def ndb_cluster(namespace, name):
    """Two management nodes, two data nodes and a SQL server."""
    spec = {"dataNode": {"nodeCount": 2}, "mysqlNode": {"nodeCount": 1, "maxNodeCount": 12}}
    return {"metadata": {"namespace": namespace, "name": name}, "spec": spec}


def slo(namespace, name):
    query = {"numerator": "sum:requests{status:ok}.as_count()", "denominator": "sum:requests{*}.as_count()"}
    spec = {"name": name, "type": "metric", "query": query, "timeframe": "30d", "targetThreshold": "99.9"}
    return {"metadata": {"namespace": namespace, "name": name}, "spec": spec}


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()
