"""`--load`, `kubestage manifests`, and the library's one import."""

import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

import kubestage as library
from controller import runtime, testing
from kubestage import testing as library_testing
from kubestage.main import kubestage
from tests.support.paths import REPOSITORY

PAGES, TENANTS = (str(REPOSITORY / "examples" / path) for path in ("tutorial/pages.py", "tenant/tenants.py"))


@pytest.fixture(autouse=True)
def own_path(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)


def invoke(*arguments):
    return CliRunner().invoke(kubestage, arguments, catch_exceptions=False)


def printed(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return list(yaml.safe_load_all(result.output))


def test_crds_are_those_of_the_loaded_controllers_or_of_the_named_ones():
    def plurals(*flags):
        return [
            crd["spec"]["names"]["plural"]
            for crd in printed("crds", *flags, "--load", PAGES, "--load", TENANTS)
        ]

    assert plurals() == ["pages", "tenants"]
    assert plurals("--controllers=tenants,slo") == ["tenants", "datadogslos"]
    assert "not one of pages, ndb" in invoke("crds", "--load", PAGES, "--controllers=tenants").output


def test_a_file_may_be_called_controller_and_may_import_its_neighbours(tmp_path):
    (tmp_path / "neighbour_of_controller.py").write_text((REPOSITORY / PAGES).read_text())
    (tmp_path / "controller.py").write_text("from neighbour_of_controller import CONTROLLER, CRD\n")
    assert len(printed("crds", "--load", "controller.py")) == 1
    assert len(printed("crds", "--load", "neighbour_of_controller")) == 1


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("import kubestage\n\nkubestage.Controller(name='a')\n", "broken.py:3: TypeError"),
        ("\nimport absent_package\n", "broken.py:2: ModuleNotFoundError"),
        ("\n\n\ndef (\n", "broken.py:4: SyntaxError"),
        ("raise SystemExit('no key')\n", "broken.py:1: SystemExit: no key"),
        ("size = 1\n", "broken.py defines no Controller"),
    ],
)
def test_a_module_that_fails_to_load_is_told_in_one_line_with_its_place(tmp_path, text, told):
    (tmp_path / "broken.py").write_text(text)
    result = invoke("crds", "--load", "broken.py")
    assert result.exit_code == 1 and told in result.output and len(result.output.splitlines()) == 1


@pytest.mark.parametrize("source", ["absent.py", "absent", "absent.inner", ""])
def test_a_missing_module_is_named(source):
    result = invoke("crds", "--load", source)
    assert result.exit_code == 1 and source.partition(".")[0] in result.output


def test_two_controllers_of_one_name_are_refused(tmp_path):
    (tmp_path / "copy.py").write_text((REPOSITORY / PAGES).read_text())
    assert "is called 'pages' too" in invoke("crds", "--load", PAGES, "--load", "copy.py").output


def rights(manifests, kind):
    roles = (manifest for manifest in manifests if manifest["kind"] == kind)
    return {
        (role["metadata"].get("namespace", ""), resource, *rule.get("resourceNames", ())): set(rule["verbs"])
        for role in roles
        for rule in role["rules"]
        for resource in rule["resources"]
    }


def test_manifests_grant_what_the_controller_needs_and_run_it():
    manifests = printed("manifests", "--load", TENANTS, "--image=app:1", "-n", "platform")
    granted = rights(manifests, "ClusterRole")
    assert granted["", "clusterroles", "admin"] == {"bind"} and ("", "clusterroles") not in granted
    assert granted["", "namespaces"] == {"get", "list", "watch", "create", "patch"}
    assert rights(manifests, "Role") == {
        ("platform", "leases"): {"create"},
        ("platform", "leases", "tenants"): {"get", "update"},
    }
    (container,) = manifests[-1]["spec"]["template"]["spec"]["containers"]
    assert container["args"] == [
        "run",
        f"--load={TENANTS}",
        "--controllers=tenants",
        "--leader-election-id=tenants",
    ]


def test_manifests_for_some_namespaces_grant_nothing_outside_them():
    manifests = printed("manifests", "--load", PAGES, "--image=app:1", "--watch-namespace=a,b")
    assert rights(manifests, "ClusterRole") == {}
    assert {key[0] for key in rights(manifests, "Role") if key[1] == "pods"} == {"a", "b"}


def test_manifests_are_not_for_the_shipped_controllers():
    assert "install with the chart" in invoke("manifests", "--image=app:1").output


def test_the_one_import_has_all_that_the_runtime_and_the_fakes_export():
    for package, ours in ((runtime, library), (testing, library_testing)):
        assert all(getattr(ours, name) is getattr(package, name) for name in package.__all__)
    assert not hasattr(library, "NotAName")


def test_a_script_called_controller_is_told_why_it_cannot_import_the_library(tmp_path):
    (tmp_path / "controller.py").write_text("from kubestage import Controller\n")
    finished = subprocess.run([sys.executable, "controller.py"], capture_output=True, text=True)
    assert (
        "controller.py hides kubestage's package `controller`: rename it" in finished.stderr.splitlines()[-1]
    )
