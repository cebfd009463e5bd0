"""TLS between the nodes: when it is on, how its certificates are renewed, and what is refused."""

import contextlib
from datetime import timedelta

import pytest

from controller import ndb
from controller.kube.pods import PodAddress
from controller.kube.resources import CONFIG_MAPS, PODS, SECRETS, STATEFUL_SETS
from controller.ndb.clients.mgm.client import ManagementClient
from controller.ndb.clients.mgm.port import ManagementRefused
from controller.ndb.explain.describe import describe
from controller.ndb.tls import certificates
from controller.runtime.journal.writer import Journal
from controller.sandbox.ndb.model.state import Certificate
from controller.sandbox.ndb.pods.tls import accepts
from tests.support.canaries import assert_hidden_and_exact
from tests.support.ndb.certificates import START, Issued, files_in, pass_days, tls_secret
from tests.support.ndb.fake_cluster import NDB_CLUSTERS, FakeNdbCluster, ndb_cluster
from tests.support.ndb.fake_servers import ManagementAccess
from tests.support.ndb.scenarios import DATA, MANAGEMENT, OPEN, REPLACE, planned_steps, released, running

ROUND = [*MANAGEMENT, *DATA, "mysqld-0"]
ON = {"tls": {"enabled": True}}
OWN = {"tls": {"secretName": "own"}}
OLD_IMAGE = "mysql/community-cluster:8.0.40"
PAUSED = "kubestage.io/paused"
BALANCED = {"managementNode": {"enableLoadBalancer": True}}


def chains(cluster):
    model = cluster.site.cluster
    return {node.host.certificate.chain for node in (*model.servers, *model.data_nodes, *model.sql_nodes)}


def api_certificate(cluster):
    return Certificate(*files_in(cluster, "db-ndb-api-certificate").values())


def is_let_in(cluster, certificate):
    return accepts(cluster.site.cluster.servers[0].host.certificate, certificate, cluster.clock.now())


def expiry(cluster, use="nodes"):
    return next(row["expires"] for row in cluster.status["certificates"] if row["use"] == use)


def with_own(certificate, **options):
    return FakeNdbCluster.running(tls_secret("own", certificate.files), **OWN, **options)


def created(**spec):
    cluster = FakeNdbCluster()
    cluster.apply(ndb_cluster(**spec))
    cluster.settle()
    return cluster


def test_a_new_cluster_requires_tls_and_admits_the_certificate_for_api_programs():
    cluster = FakeNdbCluster.running()
    assert cluster.condition("TLSRequired")["status"] == "True"
    assert expiry(cluster) == "2031-01-01T00:00:00Z"
    assert is_let_in(cluster, api_certificate(cluster))
    assert not is_let_in(cluster, api_certificate(FakeNdbCluster.running()))
    server = cluster.site.cluster.servers[0].host
    with pytest.raises(ManagementRefused, match="Requires TLS"):
        ManagementClient(ManagementAccess(cluster.backend)).status(
            PodAddress("default", server.pod, server.address)
        )
    mounted = str([pod.to_dict()["spec"]["volumes"] for pod in cluster.list(PODS)])
    assert "nodes-1.key" in mounted and "ca.key" not in mounted


@pytest.mark.sweep("earlier", ["release", "Go operator"], sample=["release"])
def test_an_earlier_cluster_stays_open_and_says_so_until_one_field_closes_it(earlier):
    cluster = (
        released("objects-0.1.0.jsonl") if earlier == "release" else FakeNdbCluster.made_by_upstream("full")
    )
    cluster.settle()
    assert (cluster.started, cluster.condition("TLSRequired")["reason"]) == ([], "Open")
    assert not [secret for secret in cluster.list(SECRETS) if "certificate" in secret.name]
    assert "spec.tls.enabled" in describe(cluster.context(cluster.name))[-1].rows[0][1]
    cluster.change(**ON)
    assert cluster.up_to_date
    assert cluster.condition("TLSRequired")["status"] == "True"


def test_the_plan_names_each_round():
    steps = planned_steps(running(**OPEN), **ON)
    assert [step.reason[:50] for step in steps if step.kind == "NdbCluster"] == [
        "TLS, round 1 of 2: every node gets a certificate",
        "TLS, round 2 of 2: the nodes require TLS, and NDB ",
    ]


def test_the_second_round_waits_for_the_first_even_if_a_correction_interrupts_it():
    cluster = FakeNdbCluster.running(**OPEN)
    cluster.keep_down("ndbmtd-0")
    cluster.change(**ON)
    cluster.run_for(300)
    cluster.change(freeAPISlots=3)
    assert cluster.condition("TLSRequired")["reason"] == "TurningOn"
    config = cluster.manifest(CONFIG_MAPS, "db-config")["data"]["config.ini"]
    assert "ConfigGenerationNumber=2" in config and "RequireTls" not in config
    cluster.let_start("ndbmtd-0")
    cluster.settle()
    assert cluster.up_to_date
    assert cluster.condition("TLSRequired")["status"] == "True"


def test_certificates_are_renewed_by_themselves_under_the_same_authority():
    cluster = FakeNdbCluster.running()
    first = api_certificate(cluster)
    pass_days(cluster, 242)
    assert cluster.started == []
    pass_days(cluster, 2)
    assert cluster.started == ROUND
    assert (expiry(cluster), expiry(cluster, "sql")) == ("2031-09-02T00:00:00Z",) * 2
    assert is_let_in(cluster, first)
    assert {name.split(".")[0] for name in files_in(cluster, "db-ndb-certificates")} == {"nodes-2", "sql-2"}


@pytest.mark.sweep("cause", ["asked for", "it would end before the next certificate"], sample=["asked for"])
def test_a_replaced_authority_opens_nothing(cause, monkeypatch):
    monkeypatch.setattr(certificates, "AUTHORITY_LIFETIME", timedelta(500))
    cluster = FakeNdbCluster.running()
    old = api_certificate(cluster)
    if cause == "asked for":
        cluster.change({REPLACE: "leaked"})
    else:
        pass_days(cluster, 244)
    cluster.change({REPLACE: None})
    assert cluster.started == ROUND * 3
    assert not is_let_in(cluster, old)
    assert is_let_in(cluster, api_certificate(cluster))


OBSTACLES = {
    PAUSED: lambda cluster: cluster.edit({PAUSED: "true"}),
    "DataMemroy": lambda cluster: cluster.edit(dataNode={"config": {"DataMemroy": "1G"}}),
    "db-ndbmtd-0": lambda cluster: cluster.keep_down("ndbmtd-0"),
}


@pytest.mark.sweep("cause", OBSTACLES, sample=["db-ndbmtd-0"])
def test_a_renewal_that_is_held_up_is_reported_with_its_cause(cause):
    cluster = FakeNdbCluster.running()
    OBSTACLES[cause](cluster)
    pass_days(cluster, 245)
    risk = cluster.condition("CertificateAtRisk")
    assert (risk["status"], risk["reason"]) == ("True", "RenewalOverdue")
    assert "nodes' certificate expires on 2031-01-01" in risk["message"] and cause in risk["message"]

    cluster.let_start("ndbmtd-0")
    cluster.change({PAUSED: None}, dataNode={"config": None})
    assert cluster.up_to_date and not cluster.condition("CertificateAtRisk")


def test_with_one_copy_a_renewal_asks_for_consent_and_holds_up_no_other_change():
    cluster = FakeNdbCluster.running(redundancyLevel=1)
    pass_days(cluster, 245)
    assert cluster.started == []
    cluster.change(mysqlNode={"nodeCount": 2})
    assert cluster.started == ["mysqld-1"]
    assert "allow-disruption=downtime@1" in cluster.condition("CertificateAtRisk")["message"]

    cluster.tolerates_outage = True
    cluster.change({"kubestage.io/allow-disruption": "downtime@1"})
    assert cluster.up_to_date and not cluster.condition("CertificateAtRisk")


def expire(cluster):
    cluster.change({PAUSED: "true"})
    pass_days(cluster, 366)
    cluster.change({PAUSED: None})


def lose(cluster):
    cluster.delete(SECRETS, "db-ndb-certificates")
    cluster.delete(SECRETS, "db-ndb-certificates-copy")
    cluster.settle()


@pytest.mark.sweep(("mishap", "reason"), [(expire, "Expired"), (lose, "Lost")], every=2)
def test_no_pod_restarts_on_an_unusable_certificate_and_the_named_command_brings_the_cluster_back(
    mishap, reason
):
    cluster = running()
    mishap(cluster)
    cluster.run_for(400)
    assert cluster.started == []
    assert cluster.condition("CertificateAtRisk")["reason"] == reason
    assert "kubectl -n default delete pods -l mysql.oracle.com/v1=db" in cluster.condition()["message"]

    cluster.tolerates_outage = True
    for pod in cluster.list(PODS):
        cluster.delete(PODS, pod.name)
    cluster.settle()
    assert cluster.up_to_date and not cluster.condition("CertificateAtRisk")
    assert ("my-app", "items") in cluster.site.cluster.database.tables


def test_lost_secrets_that_are_put_back_spare_the_cluster_the_outage():
    cluster = FakeNdbCluster.running()
    saved = files_in(cluster, "db-ndb-certificates")
    authority = files_in(cluster, "db-mysqld-authority")["ca.crt"]
    cluster.delete(SECRETS, "db-ndb-certificates")
    cluster.delete(SECRETS, "db-ndb-certificates-copy")
    cluster.run_for(60)
    assert authority in files_in(cluster, "db-mysqld-authority")["ca.crt"]
    cluster.patch(SECRETS, "db-ndb-certificates-copy", {"data": tls_secret("", saved)["data"]})
    cluster.run_for(600)
    cluster.settle()
    assert cluster.up_to_date and not cluster.condition("CertificateAtRisk")


def test_any_one_deleted_secret_is_restored_as_it_was():
    cluster = FakeNdbCluster.running()
    names = (
        "ndb-certificates",
        "ndb-certificates-copy",
        "ndb-api-certificate",
        "mysqld-certificate",
        "mysqld-authority",
    )
    for name in (f"db-{name}" for name in names):
        before = files_in(cluster, name)
        cluster.delete(SECRETS, name)
        cluster.settle()
        assert files_in(cluster, name) == before
    assert cluster.started == []


def test_a_lost_plan_is_read_back_from_the_pods():
    cluster = FakeNdbCluster.running()
    cluster.patch(STATEFUL_SETS, "db-mgmd", {"metadata": {"annotations": {"kubestage.io/plan": None}}})
    cluster.patch(CONFIG_MAPS, "db-config", {"data": {"plan.json": None}})
    cluster.settle()
    assert cluster.up_to_date and cluster.started == []
    assert cluster.condition("TLSRequired")["status"] == "True"


def recreate(cluster, **spec):
    cluster.delete(NDB_CLUSTERS, "db", propagation="Foreground")
    cluster.settle()
    cluster.apply(ndb_cluster(**spec))
    cluster.settle()
    assert cluster.up_to_date
    assert ("my-app", "items") in cluster.site.cluster.database.tables


def test_a_cluster_that_is_made_again_keeps_its_authorities_and_renews_what_has_expired():
    cluster = running()
    before = files_in(cluster, "db-mysqld-authority"), chains(cluster).pop().split("-----\n-----")[1]
    cluster.change({PAUSED: "true"})
    cluster.clock.advance(400 * 86400)
    cluster.tolerates_outage = True
    recreate(cluster)
    assert (
        files_in(cluster, "db-mysqld-authority"),
        chains(cluster).pop().split("-----\n-----")[1],
    ) == before


def test_an_old_manifest_with_tls_options_of_its_own_brings_its_cluster_back():
    options = {"mysqlNode": {"myCnf": "ssl-ca=ca.pem"}}
    cluster = running(**options, **OPEN)
    recreate(cluster, **options)
    assert cluster.condition("TLSRequired")["reason"] == "Open"


def test_an_old_manifest_brings_its_cluster_back_on_an_old_image():
    cluster = running(image=OLD_IMAGE, **OPEN)
    recreate(cluster, image=OLD_IMAGE, **BALANCED)
    assert cluster.condition("TLSRequired")["reason"] == "Open"


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"image": OLD_IMAGE}, "needs NDB 8.3 or later; to do without, set spec.tls.enabled to false"),
        (OPEN | BALANCED, "enableLoadBalancer: without TLS"),
        (OWN, "there is no Secret 'own'"),
        ({"tls": {"secretName": "db-ndb-certificates"}}, "is not a name that a Secret of yours can have"),
        ({"mysqlNode": {"myCnf": "ssl_cert=/x.pem"}}, "name your own certificate"),
        ({"mysqlNode": {"myCnf": "tls_version=''"}}, "would turn off TLS"),
        ({"mysqlNode": {"myCnf": "skip-ssl"}}, "would turn off TLS"),
        ({"mysqlNode": {"myCnf": "ssl-ca=ca.pem"}}, "to keep the option, set spec.tls.enabled to false"),
        ({"mysqlNode": {"tls": {"dnsNames": ["Bücher.example"]}}}, "is not a DNS name"),
    ],
)
def test_a_new_cluster_is_refused_before_anything_is_made(spec, words):
    cluster = created(**spec)
    assert words in cluster.condition()["message"]
    assert cluster.list(STATEFUL_SETS) == cluster.list(SECRETS) == []


def test_a_running_cluster_cannot_lose_tls_to_an_old_image_or_behind_a_load_balancer():
    cluster = FakeNdbCluster.running(**BALANCED)
    cluster.change(image=OLD_IMAGE, managementNode=None, **OPEN)
    assert "change the image once that is rolled out" in cluster.condition()["message"]
    cluster.change(image=None, **BALANCED)
    assert "enableLoadBalancer: without TLS" in cluster.condition()["message"]
    assert cluster.started == []


def test_an_open_cluster_gets_no_load_balancer_with_its_first_round_but_keeps_one_and_can_go_back():
    cluster = FakeNdbCluster.running(**OPEN)
    (step,) = planned_steps(cluster, **ON, **BALANCED)
    assert step.action == "refuse" and "once the condition TLSRequired is true" in step.reason
    cluster.change(tls=None, **BALANCED)
    cluster.keep_down("ndbmtd-0")
    cluster.change(**ON)
    assert cluster.condition("TLSRequired")["reason"] == "TurningOn"
    cluster.edit(**OPEN)
    cluster.let_start("ndbmtd-0")
    cluster.settle()
    assert cluster.up_to_date and cluster.condition("TLSRequired")["reason"] == "Open"


def test_an_old_image_with_a_tag_of_the_users_own_gets_the_hint_and_starts_once_tls_is_off():
    cluster = created(image="registry.example.com/ndb:1.0.0")
    assert "If the image is older than NDB 8.3" in cluster.condition()["message"]
    cluster.change(**OPEN)
    assert cluster.up_to_date
    assert not [secret for secret in cluster.list(SECRETS) if "certificate" in secret.name]


@pytest.mark.sweep("rounds", [1, 3], sample=[1])
def test_a_users_certificate_takes_one_round_to_renew_and_three_for_another_authority(rounds, tmp_path):
    authority = Issued("intermediate", Issued("root"))
    with contextlib.closing(Journal(tmp_path / "journal", ndb.controllers(ndb.Settings()))) as journal:
        cluster = with_own(authority.issue(), options={"recorder": journal})
        renewed = (authority if rounds == 1 else Issued("another root")).issue(days=120)
        cluster.apply(tls_secret("own", renewed.files))
        cluster.settle()
        assert cluster.started == ROUND * rounds
        assert all(chain.startswith(renewed.pem) for chain in chains(cluster))
    assert_hidden_and_exact(tmp_path / "journal", "-----BEGIN")


def test_a_users_certificate_that_is_unfit_or_gone_restarts_nothing_and_pods_still_start():
    authority = Issued("root")
    cluster = with_own(authority.issue())
    expired = authority.issue(since=START - timedelta(91))
    for files, words in (
        (expired.files, "expired on 2029-12-31"),
        (authority.issue(days=0.5).files, "within a day"),
    ):
        cluster.apply(tls_secret("own", files))
        cluster.settle()
        assert words in cluster.condition()["message"]
    cluster.delete(SECRETS, "own")
    cluster.evict("ndbmtd-0")
    cluster.settle()
    assert cluster.started == ["ndbmtd-0"]
    assert cluster.condition("Healthy")["status"] == "True"


def test_a_users_certificate_that_nobody_renews_is_reported():
    cluster = with_own(Issued("root").issue())
    pass_days(cluster, 78)
    assert not cluster.condition("CertificateAtRisk")
    pass_days(cluster, 1)
    assert "holds no newer one" in cluster.condition("CertificateAtRisk")["message"]
