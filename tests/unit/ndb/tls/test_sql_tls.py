"""The SQL servers' certificate: its names, its renewal without a restart, and the operator's check of it."""

from cryptography import x509

from controller.ndb.stages.sql_certificates import NOTICE_SECONDS
from controller.sandbox.ndb.model.state import Certificate
from tests.support.ndb.certificates import Issued, files_in, pass_days, tls_secret
from tests.support.ndb.fake_cluster import FakeNdbCluster
from tests.support.ndb.scenarios import OPEN, planned_steps, running

REPLACE = "kubestage.io/replace-sql-authority"


def shown(cluster):
    chains = {node.client_tls.loaded.chain for node in cluster.site.cluster.sql_nodes}
    return [x509.load_pem_x509_certificate(chain.encode()) for chain in chains]


def published(cluster):
    return x509.load_pem_x509_certificates(files_in(cluster, "db-mysqld-authority")["ca.crt"].encode())


def names_in(certificate):
    return {
        name.value
        for name in certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    }


def test_the_certificate_names_the_services_and_its_authority_is_not_the_nodes():
    cluster = running()
    (certificate,), (authority,) = shown(cluster), published(cluster)
    certificate.verify_directly_issued_by(authority)
    services = {"db-mysqld-ready", "db-mysqld-ready.default.svc", "db-mysqld.default.svc.cluster.local"}
    assert names_in(certificate) >= services | {"*.db-mysqld.default.svc"}
    assert files_in(cluster, "db-mysqld-authority")["ca.crt"] not in str(
        files_in(cluster, "db-ndb-api-certificate")
    )
    assert list(files_in(cluster, "db-mysqld-authority")) == ["ca.crt"]


def test_a_new_name_is_loaded_without_a_restart_even_if_the_kubelet_is_slow():
    cluster = running(options={"mount_lag": 90})
    edit = {"mysqlNode": {"tls": {"dnsNames": ["db.example.com"]}}}
    assert [step.name for step in planned_steps(cluster, **edit)] == ["db-mysqld-certificate"]
    cluster.change(**edit)
    (certificate,) = shown(cluster)
    assert "db.example.com" in names_in(certificate)
    assert cluster.up_to_date and cluster.started == []


def test_a_stuck_rollout_does_not_hold_up_the_renewal():
    cluster = running()
    cluster.keep_down("ndbmtd-0")
    pass_days(cluster, 245)
    assert not cluster.up_to_date
    assert [certificate.not_valid_after_utc.month for certificate in shown(cluster)] == [9]


def test_clients_get_a_new_authority_some_minutes_before_they_need_it():
    cluster = running()
    before = shown(cluster)
    cluster.edit({REPLACE: "now"})
    cluster.run_for(NOTICE_SECONDS - 10)
    assert (shown(cluster), len(published(cluster))) == (before, 2)
    assert "db-mysqld-authority" in cluster.condition()["message"]
    cluster.settle()
    (certificate,), (authority,) = shown(cluster), published(cluster)
    certificate.verify_directly_issued_by(authority)
    assert certificate not in before
    assert cluster.up_to_date and cluster.started == []


def test_a_users_certificate_is_followed_and_one_for_other_names_is_refused():
    authority = Issued("root")
    first, second = (authority.issue("db", dns_names=["*.default.svc"]) for _ in range(2))
    cluster = FakeNdbCluster.running(
        tls_secret("own", first.files), mysqlNode={"tls": {"secretName": "own"}}, **OPEN
    )
    for certificate in (second, authority.issue("db", dns_names=["web.example.com"])):
        cluster.apply(tls_secret("own", certificate.files))
        cluster.settle()
        assert shown(cluster) == [x509.load_pem_x509_certificate(second.pem.encode())]
    assert "is valid for no name of the Services" in cluster.condition()["message"]
    assert cluster.started == []


def test_the_operator_does_not_log_in_to_a_server_with_another_certificate():
    cluster = FakeNdbCluster.running()
    (server,) = cluster.site.cluster.sql_nodes
    server.client_tls.loaded = Certificate(Issued("root").issue().pem, "")
    cluster.change(mysqlNode={"rootHost": "10.%"})
    assert "does not show the cluster's certificate" in cluster.condition()["message"]
    assert ("root", "10.%") not in cluster.accounts


def test_pods_verify_each_other_only_once_every_server_has_the_certificate():
    cluster = running(**OPEN)
    cluster.keep_down("mysqld-1")
    cluster.change(mysqlNode={"tls": {"required": True}})
    assert "peers-ca.crt" not in files_in(cluster, "db-mysqld-certificate")
    cluster.let_start("mysqld-1")
    cluster.settle()
    assert "peers-ca.crt" in files_in(cluster, "db-mysqld-certificate")
    assert [node.client_tls.is_required for node in cluster.site.cluster.sql_nodes] == [True, True]
