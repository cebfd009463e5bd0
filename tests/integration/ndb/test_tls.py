"""Real handshakes: the operator's clients against a real MySQL server, and against the sandbox's servers."""

import re
import ssl
from datetime import UTC, datetime, timedelta

import pymysql
import pytest

from controller import ndb
from controller.kube.pods import PodAddress, PodIpAccess
from controller.kube.resources import PODS
from controller.ndb.api.names import SQL_TLS_DIRECTORY
from controller.ndb.clients.mgm.port import ManagementRefused, ManagementUnreachable, ManagementUntrusted
from controller.ndb.clients.secure import Credentials, ManagementAddress, SqlAddress
from controller.ndb.clients.sql.client import SqlClient
from controller.ndb.clients.sql.port import SqlLogin, SqlUntrusted
from controller.ndb.tls import certificates
from controller.runtime import Sensitive
from tests.support.ndb.fake_cluster import FakeNdbCluster
from tests.support.ndb.sandbox_cluster import MANAGEMENT, Running
from tests.support.ndb.sql_pod import OPERATOR_PASSWORD, SqlPod


def issued(days_ago=0, like=None, names=("db-mysqld",)):
    return certificates.issue(names, certificates.Requested(), datetime.now(UTC) - timedelta(days_ago), like)


def login(*identities):
    address = SqlAddress("shop", "db-mysqld-0", "127.0.0.1", tuple(each.certificate for each in identities))
    return SqlLogin(address, Sensitive(OPERATOR_PASSWORD))


def options_of_a_sql_pod():
    cluster = FakeNdbCluster.running(mysqlNode={"tls": {"required": True}})
    command = cluster.manifest(PODS, "db-mysqld-0")["spec"]["containers"][0]["command"][-1]
    return "\n".join(re.findall(r"--((?:ssl|require)-\S+)", command))


def test_the_operator_logs_in_only_to_its_own_certificates_and_replaces_even_an_expired_one(tmp_path):
    def mount(identity):
        files = {"tls.crt": identity.certificate, "tls.key": identity.key, "ca.crt": identity.authorities}
        for name, text in files.items():
            pod.write(f"{SQL_TLS_DIRECTORY[1:]}/{name}", text.reveal())

    pod, expired = SqlPod(tmp_path), issued(days_ago=400)
    renewed, client = issued(like=expired), SqlClient(pod, login_timeout=120, timeout=120)
    pod.skip_slow_steps()
    mount(expired)
    pod.configure(options_of_a_sql_pod().replace("=/", f"={tmp_path}/"))
    code, log = pod.initialize()
    assert code == 0, log
    with pod.serving():
        for others in ((), (renewed,)):
            with pytest.raises(SqlUntrusted):
                client.root_hosts(login(*others))
        mount(renewed)
        client.reload_certificate(login(expired, renewed))
        assert client.certificate(login(renewed)) == certificates.inspect({1: renewed})[1].fingerprint

        pod.query("SET GLOBAL require_secure_transport = OFF")
        pod.query("SET GLOBAL tls_version = ''")
        pod.query("ALTER INSTANCE RELOAD TLS NO ROLLBACK ON ERROR")
        with pytest.raises(SqlUntrusted):
            client.root_hosts(login(renewed))


def test_the_sandboxs_servers_admit_only_clients_that_use_the_clusters_tls(sandbox, namespace, operator):
    operator(ndb.controllers(ndb.Settings()), ndb.ports(PodIpAccess()))
    spec = {"redundancyLevel": 1, "dataNode": {"nodeCount": 1}, "mysqlNode": {"tls": {"required": True}}}
    cluster = Running(sandbox, namespace).create(**spec).settle()
    own, other = cluster.address("mgmd-0"), issued(names=())
    place = own.namespace, own.name, own.ip
    foreign = certificates.node_bundle([other]).reveal()
    for address, refusal in (
        (PodAddress(*place), ManagementRefused),
        (ManagementAddress(*place, Credentials(Sensitive(foreign), other.key)), ManagementUntrusted),
        (
            ManagementAddress(
                *place, Credentials(Sensitive(foreign + own.credentials.bundle.reveal()), other.key)
            ),
            ManagementUnreachable,
        ),
    ):
        with pytest.raises(refusal):
            MANAGEMENT.status(address)
    assert MANAGEMENT.status(own).data_nodes[0].started

    def connect(name, **options):
        connection = pymysql.connect(
            host=name, user="root", password=cluster.root_password(), defer_connect=True, **options
        )
        connection.connect(PodIpAccess().connect(cluster.address("mysqld-0"), 3306, 60))
        connection.close()

    verifying = ssl.create_default_context(cadata=cluster.secret("mysqld-authority")["ca.crt"])
    verifying.verify_flags |= ssl.VERIFY_X509_STRICT
    for name in (f"db-mysqld-ready.{namespace}.svc", f"db-mysqld-0.db-mysqld.{namespace}"):
        connect(name, ssl=verifying)
    with pytest.raises(pymysql.OperationalError, match="insecure transport"):
        connect("db-mysqld-ready", ssl_disabled=True)
    with pytest.raises(pymysql.OperationalError, match="Hostname mismatch"):
        connect("db.example.com", ssl=verifying)
    assert cluster.change(mysqlNode={"tls": {"dnsNames": ["db.example.com"]}}) == []
    connect("db.example.com", ssl=verifying)
