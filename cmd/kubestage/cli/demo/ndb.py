"""An NdbCluster is created, reconfigured by a rolling restart, and logged in to."""

import base64
from collections import defaultdict
from typing import Any

import pymysql

from controller.kube.resources import SECRETS
from controller.ndb.api.names import NDB_CLUSTERS
from controller.runtime.conditions import stored_status
from kubestage.cli.demo.scene import NAMESPACE, Scene

_MEGABYTES = 200


def play(scene: Scene) -> None:
    narrator = scene.narrator
    narrator.heading("1. NdbCluster: a MySQL NDB Cluster with four data nodes")
    cluster = scene.create(NDB_CLUSTERS, "ndb.yaml")
    status = scene.converge(cluster, _up_to_date)
    narrator.success(f"{cluster.name} is UpToDate, with {_node_groups(scene, cluster.name)}")

    cluster = scene.patch(cluster, {"spec": {"dataNode": {"config": {"DataMemory": f"{_MEGABYTES}M"}}}})
    scene.converge(cluster, _up_to_date)
    with scene.sandbox.ndb.hold(NAMESPACE, cluster.name) as site:
        serving = site.cluster.serving()
        sizes = [node.config.nodes[id].values["DataMemory"] for id, node in serving.items() if node.config]
        risks = [risk.message for risk in site.cluster.risks]
    scene.require(sizes == [_MEGABYTES << 20] * 4, f"the data nodes run with DataMemory {sizes}")
    scene.require(not risks, "; ".join(risks))
    narrator.success(
        f"{cluster.name} is UpToDate: all data nodes run with {_MEGABYTES}M, and no node group was ever down"
    )

    _log_in(scene, cluster.name, status["generatedRootPasswordSecretName"])


def _up_to_date(status: dict[str, Any]) -> bool:
    return any(
        condition["type"] == "UpToDate" and condition["status"] == "True"
        for condition in status["conditions"]
    )


def _node_groups(scene: Scene, name: str) -> str:
    members = defaultdict(list)
    with scene.sandbox.ndb.hold(NAMESPACE, name) as site:
        database = site.cluster.database
        for id, node in sorted(site.cluster.serving().items()):
            members[database.groups[id] if database else None].append(node.host.pod)
    return "node groups " + " and ".join(f"({', '.join(pods)})" for pods in members.values())


def _log_in(scene: Scene, name: str, secret_name: str) -> None:
    secret = scene.client.get(SECRETS, NAMESPACE, secret_name)
    password = base64.b64decode(secret.to_dict()["data"]["password"]) if secret else b""
    scene.require(password, f"the Secret {secret_name} has no password")
    address = stored_status(scene.pods(f"{name}-mysqld-")[0])["podIP"]
    query = "SELECT CURRENT_USER(), VERSION()"
    scene.narrator.action(f'mysql -h {address} -u root -p -e "{query}"    # password: Secret {secret_name}')
    try:
        with pymysql.connect(host=address, user="root", password=password, read_timeout=60) as connection:
            cursor = connection.cursor()
            cursor.execute(query)
            ((user, version),) = cursor.fetchall()
    except pymysql.MySQLError as error:
        scene.require(False, f"root cannot log in: {error}")
    scene.narrator.success(f"Logged in as {user} on MySQL {version}")
