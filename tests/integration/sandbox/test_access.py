"""The sandbox's authentication, authorisation and audit log."""

import pytest

from controller.kube.cluster import connect
from controller.kube.resources import CONFIG_MAPS
from controller.sandbox.audit import AuditedRequest
from informers import Forbidden, Unauthorized, Unreachable
from tests.support.sandbox.polling import eventually


def test_a_wrong_token_is_refused(sandbox, tmp_path):
    plane = sandbox.control_plane
    kubeconfig = plane.credentials.write_kubeconfig(tmp_path / "kubeconfig", server=plane.url, token="guess")
    with connect(kubeconfig) as cluster, pytest.raises(Unauthorized):
        cluster.client.list(CONFIG_MAPS)


def test_a_user_has_no_rights_until_granted_and_every_request_is_recorded(sandbox, namespace):
    with connect(sandbox.kubeconfig_for("visitor", admin=False)) as cluster, pytest.raises(Forbidden):
        cluster.client.get(CONFIG_MAPS, namespace, "settings")
    recorded = eventually(lambda: sandbox.requests("visitor", admin=False))
    assert recorded == [AuditedRequest("get", "configmaps", namespace, "settings", 403)]


def test_the_kubeconfig_is_private_and_says_that_pods_can_be_dialled(sandbox):
    assert sandbox.kubeconfig.stat().st_mode & 0o077 == 0
    assert sandbox.state.stat().st_mode & 0o077 == 0
    with connect(sandbox.kubeconfig) as cluster:
        assert cluster.config.reaches_pods


def test_the_proxy_can_lose_the_reply_to_a_write_that_lands(proxy, client, namespace):
    proxy.drop_reply("create", "configmaps")
    with pytest.raises(Unreachable) as failure:
        proxy.client.create(CONFIG_MAPS, {"metadata": {"namespace": namespace, "name": "once"}})
    assert failure.value.may_have_landed
    assert client.get(CONFIG_MAPS, namespace, "once")
    assert proxy.count("create", "configmaps") == 1
