"""The sandbox's download cache, folder and loopback addresses."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from controller.sandbox import servers
from controller.sandbox.directory import lock_directory
from controller.sandbox.errors import SandboxError
from controller.sandbox.network import AddressBlock

BUNDLE = servers.Bundle("tool", "the tool", ("tool 1.*",), ("tool",))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBESTAGE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def install(bundle):
    (bundle.prefix / "bin").mkdir(parents=True)
    (bundle.prefix / "bin" / "tool").touch()


def test_concurrent_fetches_install_once():
    together, installs = threading.Barrier(4), []

    def fetch(_):
        together.wait()
        return servers.fetch(BUNDLE, lambda bundle: (installs.append(bundle), install(bundle)))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fetch, range(4))) == {BUNDLE.prefix}
    assert installs == [BUNDLE]


def test_an_interrupted_fetch_is_not_trusted():
    def interrupted(bundle):
        install(bundle)
        (bundle.prefix / "half-written").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        servers.fetch(BUNDLE, interrupted)
    assert not (servers.fetch(BUNDLE, install) / "half-written").exists()


def test_a_channel_without_the_packages_gives_the_cause_and_a_remedy(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBESTAGE_CONDA_CHANNEL", (tmp_path / "empty-channel").as_uri())
    with pytest.raises(SandboxError, match=r"(?s)Cannot fetch the tool.*KUBESTAGE_CONDA_CHANNEL"):
        servers.fetch(BUNDLE)


def test_an_unusable_cache_names_the_variable_that_moves_it(cache):
    cache.touch()
    with pytest.raises(SandboxError, match="KUBESTAGE_CACHE_DIR"):
        servers.fetch(BUNDLE, install)


def test_the_version_of_kubernetes_is_the_chosen_one_or_the_variables_or_the_default(monkeypatch):
    monkeypatch.delenv("KUBESTAGE_KUBERNETES_VERSION", raising=False)
    assert servers.kubernetes_version() == servers.DEFAULT_KUBERNETES
    monkeypatch.setenv("KUBESTAGE_KUBERNETES_VERSION", "v1.29.4")
    assert (servers.kubernetes_version(), servers.kubernetes_version("1.100")) == ("1.29.4", "1.100")
    assert servers.kubernetes("1.29").prefix != servers.kubernetes("1.30").prefix


def test_another_etcd_can_be_named_and_must_be_a_program(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBESTAGE_ETCD", raising=False)
    assert servers.etcd_program(tmp_path) == tmp_path / "etcd"
    (newer := tmp_path / "newer").touch()
    monkeypatch.setenv("KUBESTAGE_ETCD", str(newer))
    with pytest.raises(SandboxError, match=r"KUBESTAGE_ETCD .* no program"):
        servers.etcd_program(tmp_path)
    newer.chmod(0o755)
    assert servers.etcd_program(tmp_path) == newer


@pytest.mark.parametrize("version", ["1.28", "1.3", "1", "latest", "1.29.*", "1.29\n"])
def test_a_version_that_is_too_old_or_no_version_names_its_option(version):
    with pytest.raises(SandboxError, match=r"--kubernetes-version .* 1\.29 or later"):
        servers.kubernetes_version(version)


def test_other_systems_are_pointed_to_kind(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(SandboxError, match=r"needs Linux, and this is Darwin\. Use kind"):
        servers.fetch(BUNDLE, install)


@pytest.mark.parametrize("name", ["kubeconfig", "sandbox.env", "kubestage-sandbox/notes.txt"])
def test_a_users_own_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("production")
    with pytest.raises(SandboxError, match="is not a sandbox's"), lock_directory(tmp_path):
        pass
    assert (tmp_path / name).read_text() == "production"


def test_a_folder_holds_one_sandbox_at_a_time(tmp_path):
    with lock_directory(tmp_path) as state:
        (state / "server.key").touch()
        with pytest.raises(SandboxError, match="already running"), lock_directory(tmp_path):
            pass
        assert (state / "server.key").exists()
    assert [path.name for path in state.iterdir()] == ["etcd.log"]


def test_a_killed_sandboxs_kubeconfig_goes_before_the_next_one_starts(tmp_path):
    (tmp_path / "kubeconfig").write_text("name: kubestage.io/sandbox")
    with lock_directory(tmp_path):
        assert not (tmp_path / "kubeconfig").exists()


def test_two_sandboxes_get_different_addresses():
    with closing(AddressBlock()) as first, closing(AddressBlock()) as second:
        assert not first.network.overlaps(second.network)
        assert first.network.is_loopback


def test_addresses_go_round_but_never_to_two_pods_at_once():
    with closing(AddressBlock()) as block:
        taken = [block.take() for _ in range(255 * 254)]
        assert len({*taken, block.node_address(0)}) == len(taken) + 1
        with pytest.raises(SandboxError, match="No pod address is left"):
            block.take()
        block.release(taken[7])
        assert block.take() == taken[7]
