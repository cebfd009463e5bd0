"""A CRD that prunes and defaults as the Go operator's does: no field of ours, and no scale subresource."""

TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "integer", "format": "int32"}, {"type": "boolean"}
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def fields(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def by_name(value):
    return {"type": "object", "additionalProperties": value}


def default(schema, value):
    return schema | {"default": value}


CONFIG = by_name({"x-kubernetes-int-or-string": True})
SPEC = fields(
    redundancyLevel=default(NUMBER, 2),
    freeAPISlots=default(NUMBER, 2),
    image=default(TEXT, "container-registry.oracle.com/mysql/community-cluster:9.7.0"),
    imagePullPolicy=default(TEXT, "IfNotPresent"),
    imagePullSecretName=TEXT,
    tdeSecretName=TEXT,
    managementNode=fields(config=CONFIG, ndbPodSpec=ANYTHING, enableLoadBalancer=default(FLAG, False)),
    dataNode=fields(["nodeCount"], nodeCount=NUMBER, config=CONFIG, ndbPodSpec=ANYTHING, pvcSpec=ANYTHING),
    mysqlNode=fields(
        ["nodeCount"],
        nodeCount=default(NUMBER, 1),
        maxNodeCount=NUMBER,
        connectionPoolSize=default(NUMBER, 1),
        rootPasswordSecretName=TEXT,
        rootHost=default(TEXT, "%"),
        myCnf=TEXT,
        initScripts=by_name({"type": "array", "items": TEXT}),
        ndbPodSpec=ANYTHING,
        pvcSpec=ANYTHING,
        enableLoadBalancer=default(FLAG, False),
    ),
)
CONDITION = fields(
    ["type", "status"], type=TEXT, status=TEXT, reason=TEXT, message=TEXT, lastTransitionTime=TEXT
)
STATUS = fields(
    processedGeneration={"type": "integer"},
    readyManagementNodes=TEXT,
    readyDataNodes=TEXT,
    readyMySQLServers=TEXT,
    generatedRootPasswordSecretName=TEXT,
    conditions={"type": "array", "items": CONDITION},
)
VERSION = {
    "name": "v1",
    "served": True,
    "storage": True,
    "subresources": {"status": {}},
    "schema": {"openAPIV3Schema": fields(["spec"], spec=SPEC, status=STATUS)},
}
UPSTREAM_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "ndbclusters.mysql.oracle.com"},
    "spec": {
        "group": "mysql.oracle.com",
        "scope": "Namespaced",
        "names": {"kind": "NdbCluster", "plural": "ndbclusters", "shortNames": ["ndb", "ndbc"]},
        "versions": [VERSION],
    },
}
