"""Settings, addresses and keys are only parsed here: nothing is sent."""

import pytest

from controller.runtime.errors import ConfigurationError
from controller.slo.api.settings import Settings
from controller.slo.datadog.address import api_address, proxy_for
from controller.slo.datadog.keys import KeySource
from controller.slo.datadog.port import NoKeys


@pytest.mark.parametrize(
    ("environment", "address"),
    [
        ({}, "https://api.datadoghq.com"),
        ({"DD_SITE": " us5.datadoghq.com\n"}, "https://api.us5.datadoghq.com"),
        (
            {"DD_SITE": "example.com", "DD_URL": "https://u:p@b.example.com:8443/x?y"},
            "https://b.example.com:8443",
        ),
        ({"DD_URL": "https://b.example.com", "DD_DD_URL": "http://[::1]:81"}, "http://[::1]:81"),
    ],
)
def test_the_address_follows_upstreams_variables(environment, address):
    assert str(api_address(environment)) == address


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        *[
            ("DD_URL", url)
            for url in ("example.com", "ftp://a", "https://", "http://a:x", "http://[", "http://a b")
        ],
        ("DD_DD_URL", "://example.com"),
        ("DD_SITE", "https://example.com"),
        ("DD_SITE", "example.com@b.example.com"),
    ],
)
def test_a_malformed_address_is_refused_and_no_default_stands_in(variable, value):
    with pytest.raises(ConfigurationError, match=variable):
        api_address({variable: value})


@pytest.mark.parametrize(
    ("url", "exempt", "proxied"),
    [
        ("https://api.example.com", "ample.com,", True),
        ("https://api.example.com", "a, .example.com:443", False),
        ("https://api.example.com", "*", False),
        ("http://api.example.com", "", False),
    ],
)
def test_only_tls_goes_through_a_proxy_and_exemptions_hold(url, exempt, proxied):
    environment = {"DD_URL": url, "HTTPS_PROXY": "127.0.0.1:3128", "no_proxy": exempt}
    assert (proxy_for(api_address(environment), environment) is not None) == proxied


@pytest.mark.parametrize(("minutes", "seconds"), [("", 3600), ("5", 300), ("1.5", 3600), ("0", 0), ("-1", 0)])
def test_the_force_sync_period_reads_as_upstreams(minutes, seconds):
    assert Settings.from_environment({"DD_SLO_FORCE_SYNC_PERIOD": minutes}).force_sync_period == seconds


def test_our_own_settings_are_read():
    environment = {"KUBESTAGE_SLO_SETTLE_WINDOW": "2.5", "KUBESTAGE_SLO_SWEEP": "report"}
    assert Settings.from_environment(environment) == Settings(settle_window=2.5, sweep="report")


@pytest.mark.parametrize(
    ("name", "value"), [*[("SETTLE_WINDOW", text) for text in ("0", "2m", "inf")], ("SWEEP", "no")]
)
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(ConfigurationError, match=f"KUBESTAGE_SLO_{name}"):
        Settings.from_environment({f"KUBESTAGE_SLO_{name}": value})


def test_key_files_beat_variables_and_are_read_afresh(tmp_path):
    source = KeySource({"DD_API_KEY": "api-1", "DD_APP_KEY": "app-1"}, tmp_path)
    assert (source.read().api, source.read().app) == ("api-1", "app-1")
    (tmp_path / "app-key").write_bytes(b"\xef\xbb\xbfapp-2\r\n")
    assert (source.read().api, source.read().app) == ("api-1", "app-2")
    assert "app-2" not in repr(source.read())


@pytest.mark.parametrize(
    ("key", "complaint"),
    [
        ("ENC[hidden]", "secret backends are not supported"),
        ("hidden\nx", "spaces"),
        ("hidden" * 200, "too long"),
    ],
    ids=["handle", "newline", "long"],
)
def test_an_unusable_key_is_refused_without_being_quoted(tmp_path, key, complaint):
    with pytest.raises(ConfigurationError, match=complaint) as at_start:
        KeySource({"DD_API_KEY": key}, None)
    (tmp_path / "api-key").write_text(key)
    with pytest.raises(NoKeys, match=complaint) as later:
        KeySource({"DD_APP_KEY": "app"}, tmp_path).read()
    assert "hidden" not in f"{at_start.value}{later.value}"
