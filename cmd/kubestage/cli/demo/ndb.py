"""An NdbCluster is created, reconfigured by a rolling restart, and logged in to."""

import base64
from collections import defaultdict
from typing import Any

import pymysql

from controller.kube.resources import SECRETS
from controller.ndb.api.names import NDB_CLUSTERS, Names
from controller.runtime.conditions import stored_status
from kubestage.cli.demo.scene import NAMESPACE, Scene

_MEGABYTES = 200


def play(scene: Scene) -> str:
    """Returns the cluster's name."""
    narrator = scene.narrator
    narrator.heading("1. NdbCluster: a MySQL NDB Cluster with four data nodes")
    cluster = scene.create(NDB_CLUSTERS, "ndb.yaml")
    scene.converge(cluster, _up_to_date)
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

    ((user, version),) = run_sql(scene, cluster.name, "SELECT CURRENT_USER(), VERSION()")
    narrator.success(f"Logged in as {user} on MySQL {version}")
    return cluster.name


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


def run_sql(scene: Scene, name: str, *statements: str) -> tuple[tuple[Any, ...], ...]:
    """Runs the statements as root, with the generated password. Returns the rows of the last."""
    secret_name = Names(NAMESPACE, name).generated_root_secret
    secret = scene.client.get(SECRETS, NAMESPACE, secret_name)
    password = base64.b64decode(secret.to_dict()["data"]["password"]) if secret else b""
    scene.require(password, f"the Secret {secret_name} has no password")
    address = stored_status(scene.pods(f"{name}-mysqld-")[0])["podIP"]
    script = ";\n    ".join(statements)
    scene.narrator.action(f'mysql -h {address} -u root -p -e "{script}"    # password: Secret {secret_name}')
    try:
        with pymysql.connect(
            host=address, user="root", password=password, read_timeout=60, autocommit=True
        ) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
    except pymysql.MySQLError as error:
        scene.require(False, f"root cannot run SQL: {error}")
    return tuple(cursor.fetchall())
