"""Webhook rules, with the real HTTP client against a server on loopback. The fake Service has its address."""

import contextlib
import json
from urllib.parse import urlsplit

import pytest

from controller.collaset import Settings, controllers
from controller.collaset.api import names
from controller.collaset.explain.preview import preview
from controller.collaset.webhooks import destinations, stage
from controller.collaset.webhooks.port import LONGEST_REPLY, Endpoint, HttpWebhooks, WebhookError, Webhooks
from controller.collaset.webhooks.requests import field_text
from controller.runtime import Sensitive
from controller.runtime.journal.writer import Journal
from controller.testing import Incident
from tests.support.collaset import manifests as m
from tests.support.collaset.fake_cluster import running, with_spec
from tests.support.runtime.wire_server import Authority, WireServer, answer, encoded, hang_up, stall

RULES = names.POD_TRANSITION_RULES
YES, NO = answer(body={"success": True}), answer(body={"success": False, "message": "not now"})
TASK = answer(body={"success": True, "poll": True, "taskId": "a b&c"})


@pytest.fixture
def server():
    with WireServer() as started:
        yield started


def service(name, **spec):
    return {"kind": "Service", "metadata": {"name": name}, "spec": spec}


def hook(server, host="gate.default.svc", name="ask", poll=None, **fields):
    url = f"http://{host}:{server.server_port}"
    config = {"url": f"{url}/check?token=hush"} | (
        {} if poll is None else {"poll": {"url": f"{url}/poll", **poll}}
    )
    return {"name": name, "webhook": {"clientConfig": config, **fields}}


def updating(*rules, pods=1, **options):
    urls = [rule["webhook"]["clientConfig"]["url"] for rule in rules if "webhook" in rule]
    port, selector = {"port": urlsplit(urls[0]).port}, {"app": "gate"}
    services = [
        service("gate", clusterIP="127.0.0.1", selector=selector, ports=[port]),
        service("manual", clusterIP="127.0.0.1", ports=[port]),
        service(
            "udp", clusterIP="127.0.0.1", selector=selector, ports=[{**port, "protocol": "UDP"}, {"port": 1}]
        ),
        service("alias", type="ExternalName", externalName="localhost"),
        service("headless", clusterIP="None"),
    ]
    manifests = m.colla_set(pods, m.SEQUENTIAL, m.AT_ONCE), m.transition_rule(*rules)
    cluster = running(*manifests, objects=services, ports={Webhooks: HttpWebhooks()}, **options)
    cluster.edit(m.image("v2"))
    return cluster


def asked(server):
    return [[pod["name"] for pod in json.loads(seen.body)["resources"]] for seen in server.seen if seen.body]


def reason(cluster):
    return cluster.status("guard", RULES)["details"][0]["rejectInfo"][0]["reason"]


def test_one_post_in_kuperators_format_lets_all_pods_go_and_the_next_update_asks_again(server):
    server.default = YES
    path = "metadata.labels['app']"
    parameters = [
        {"key": "env", "value": "prod"},
        {"key": "app", "valueFrom": {"fieldRef": {"fieldPath": path}}},
    ]
    cluster = updating(hook(server, parameters=parameters), pods=2)
    cluster.settle()
    (seen,) = server.seen
    body = json.loads(seen.body)
    assert (seen.target, seen.headers["Host"]) == (
        "/check?token=hush",
        f"gate.default.svc:{server.server_port}",
    )
    assert "Authorization" not in seen.headers and len(body.pop("traceId")) == 36
    pod = {"apiVersion": "core/v1", "kind": "Pod", "parameters": {"env": "prod", "app": "web"}}
    assert body == {
        "ruleName": "ask",
        "stage": "PreCheck",
        "resources": [{**pod, "name": f"web-{n}"} for n in (0, 1)],
    }
    assert cluster.tags() == ["v2", "v2"]
    server.default = NO
    cluster.edit(m.image("v3"))
    cluster.run_for(12)
    assert (cluster.tags(), cluster.available(), reason(cluster)) == (["v2", "v2"], 2, "not now")
    assert len(server.seen) == 1 + 3
    steps = preview(cluster.context("web", proposed=with_spec(cluster, m.image("v4"))))
    assert any("wait for the webhook 'ask'" in step.reason for step in steps)


def test_finished_names_pass_and_only_the_rest_is_sent_again(server):
    server.will(answer(body={"success": False, "finishedNames": ["web-1", "stranger"]}), YES)
    cluster = updating(hook(server), pods=2)
    cluster.settle()
    assert (asked(server), cluster.tags()) == ([["web-0", "web-1"], ["web-0"]], ["v2", "v2"])


def test_a_task_is_polled_through_errors_and_a_restart_of_the_operator(server):
    server.will(TASK, answer(500), answer(body={"finishedNames": ["web-0"]}))
    server.default = answer(body={"success": True, "finishedNames": None})
    cluster = updating(hook(server, poll={}), pods=2)
    cluster.run_for(22)
    (task,) = cluster.status("guard", RULES)["ruleStates"][0]["webhookStatus"]["taskStates"]
    assert (task["processing"], task["approved"], cluster.tags()) == (["web-1"], ["web-0"], ["v2", "v1"])
    cluster.restart()
    server.default = answer(body={"success": True, "finished": True})
    cluster.run_for(30)
    assert (cluster.tags(), len(asked(server))) == (["v2", "v2"], 1)
    assert {(seen.method, seen.target) for seen in server.seen[1:]} == {("GET", "/poll?task-id=a+b%26c")}
    assert len(cluster.status("guard", RULES)["ruleStates"][0]["webhookStatus"]["history"]) == 1
    cluster.run_for(600)
    assert "ruleStates" not in cluster.status("guard", RULES)


@pytest.mark.parametrize("polled", [{"stop": True}, {"success": True}])
def test_a_task_that_stops_or_times_out_leads_to_a_new_post(server, polled):
    server.will(answer(body={"success": True, "async": True, "traceId": "t"}), answer(body=polled))
    server.default = YES
    cluster = updating(hook(server, poll={"timeoutSeconds": 8, "rawQueryKey": "id"}))
    cluster.settle()
    assert [seen.target for seen in server.seen] == ["/check?token=hush", "/poll?id=t", "/check?token=hush"]
    assert cluster.tags() == ["v2"]


def test_an_answer_does_not_count_for_a_later_check_of_the_pod(server):
    server.will(TASK, NO)
    server.default = answer(body={"success": False, "finished": True})
    cluster = updating(hook(server, poll={}))
    cluster.run_for(2)
    for tag in ("v1", "v3"):
        cluster.edit(m.image(tag))
        cluster.run_for(2)
    cluster.run_for(20)
    assert ({seen.method for seen in server.seen}, cluster.tags()) == ({"POST"}, ["v1"])


def test_a_webhook_is_asked_only_about_pods_that_the_budget_and_earlier_webhooks_let_go(server):
    server.default = YES
    cluster = updating(
        hook(server, name="b"), m.budget(maxUnavailableValue=1), hook(server, name="a"), pods=2
    )
    cluster.settle()
    assert asked(server) == [["web-0"], ["web-0"], ["web-1"], ["web-1"]]
    assert [json.loads(seen.body)["ruleName"] for seen in server.seen] == ["b", "a", "b", "a"]


def test_a_post_check_keeps_the_updated_pod_out_of_service(server):
    server.default = NO
    cluster = updating({**hook(server), "stage": "PostCheck"})
    cluster.run_for(30)
    assert (cluster.tags(), cluster.available()) == (["v2"], 0)
    server.default = YES
    cluster.settle()
    cluster.assert_whole()


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (answer(503, b"hush"), "HTTP status 503"),
        (answer(307, {"success": True}, Location="/elsewhere"), "HTTP status 307"),
        (answer(body=b"hush"), "not the JSON"),
        (answer(body={"success": "yes"}), "not the JSON"),
        (answer(body={"success": True, "message": "x" * LONGEST_REPLY}), "longer than"),
        (hang_up, "cut short"),
        (TASK, "no clientConfig.poll"),
    ],
)
def test_a_failing_webhook_holds_the_pod_backs_off_and_is_named(server, reply, said):
    server.default = reply
    cluster = updating(hook(server))
    cluster.run_for(30)
    message = cluster.condition("Synced", "guard", RULES)["message"]
    assert said in message and "hush" not in message
    assert (cluster.tags(), [seen.target for seen in server.seen]) == (["v1"], ["/check?token=hush"] * 3)


@pytest.mark.parametrize(("policy", "tag"), [("Ignore", "v2"), ("Fail", "v1")])
def test_the_operators_flag_honours_ignore(server, policy, tag):
    server.default = answer(500)
    cluster = updating(hook(server, failurePolicy=policy), settings=Settings(webhook_fail_open=True))
    cluster.run_for(20)
    assert cluster.tags() == [tag]


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "alias.default.svc", "headless", "gate.default.svc@localhost"]
)
def test_only_a_services_cluster_ip_is_called_even_when_failing_open(server, host):
    server.default = YES
    cluster = updating(hook(server, host), settings=Settings(webhook_fail_open=True))
    cluster.run_for(20)
    assert (server.seen, cluster.tags()) == ([], ["v1"])
    assert "--webhook-allowed-host" in reason(cluster)
    (step,) = stage.preview(cluster.context("guard", controller="pod-transition-rule"))
    assert "not a Service with a cluster IP" in step.reason


@pytest.mark.parametrize(("host", "said"), [("manual", "has no selector"), ("udp", "has no TCP port")])
def test_a_cluster_ip_is_called_only_where_it_leads_to_pods(server, host, said):
    server.default = YES
    cluster = updating(hook(server, host), settings=Settings(webhook_fail_open=True))
    cluster.run_for(20)
    assert (server.seen, cluster.tags()) == ([], ["v1"])
    assert said in reason(cluster)


@pytest.mark.parametrize(
    ("url", "pattern", "allowed"),
    [
        ("http://Gate.ops.example.com", "*.OPS.example.com", True),
        ("http://192.0.2.7:81", "192.0.2.*", True),
        ("http://any.example", "*", True),
        ("http://192.0.2.other.example", "192.0.2.*", False),
        ("http://[2001:db8::1%25.ops.example.com]", "*.ops.example.com", False),
        ("http://other.example#.ops.example.com", "*.ops.example.com", False),
    ],
)
def test_a_pattern_allows_only_hosts_of_its_own_sort(url, pattern, allowed):
    assert destinations.matches(destinations.server_in(url)[0], pattern) == allowed


@pytest.mark.parametrize("host", ["gate", "gate.default", "gate.default.svc.cluster.local", "127.0.0.1"])
def test_a_service_under_any_of_its_names_and_an_allowed_host_are_called(server, host):
    server.default = YES
    cluster = updating(hook(server, host), settings=Settings(webhook_allowed_hosts=("127.0.0.*",)))
    cluster.settle()
    assert cluster.tags() == ["v2"]


def test_the_bundle_is_trusted_for_the_urls_name_only(tmp_path):
    authority = Authority(tmp_path)
    with authority.server("gate.default.svc") as server:
        server.default = YES

        def call(host, bundle):
            url = Sensitive(f"https://{host}:{server.server_port}")
            return HttpWebhooks().poll(Endpoint(url, "127.0.0.1", bundle), "id=1")

        assert call("gate.default.svc", encoded(authority.pem)).success
        for host, bundle in (("other.default.svc", encoded(authority.pem)), ("gate.default.svc", "Cg==")):
            with pytest.raises(WebhookError, match="not trusted"):
                call(host, bundle)
        with pytest.raises(WebhookError, match="caBundle"):
            call("gate.default.svc", encoded(b"rubbish"))


def test_a_silent_server_is_given_up(server):
    server.default = stall
    with pytest.raises(WebhookError, match="no answer in time"):
        HttpWebhooks(timeout=0.2).poll(Endpoint(Sensitive(server.url), "127.0.0.1"), "id=1")


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("metadata.annotations['a.b/c']", 'say "x"'),
        ("metadata.annotations", 'a.b/c="say \\"x\\""\nz="1"'),
        ("spec.priority", "0"),
        ("spec.tolerations", '[{"key":"k"}]'),
        ("spec.tolerations.key", ""),
        ("status.podIP", ""),
    ],
)
def test_a_field_path_gives_text_and_a_missing_field_none(path, text):
    pod = {
        "metadata": {"annotations": {"z": "1", "a.b/c": 'say "x"'}},
        "spec": {"priority": 0, "tolerations": [{"key": "k"}]},
    }
    assert field_text(pod, path) == text


def test_a_journal_hides_the_url_and_the_parameters_and_replays(server, tmp_path):
    server.will(NO, TASK, answer(body={"success": True, "finished": True}))
    path, replayed = tmp_path / "journal", controllers(Settings())
    with contextlib.closing(Journal(path, replayed)) as journal:
        cluster = updating(
            hook(server, poll={}, parameters=[{"key": "k", "value": "hush"}]), recorder=journal
        )
        cluster.settle()
    assert cluster.tags() == ["v2"] and "hush" not in path.read_text()
    assert Incident(path, replayed).differences() == {}
