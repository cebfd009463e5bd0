"""Names and hashes are Kuperator's, and templates are compared by meaning."""

import json

import pytest

from controller.collaset.api import names
from controller.collaset.templates import hashing, revisions
from informers import Object
from tests.support.collaset import manifests as m

NGINX = {
    "metadata": {"labels": {"app": "foo"}},
    "spec": {
        "containers": [
            {
                "name": "foo",
                "image": "nginx:1.25.2",
                "imagePullPolicy": "IfNotPresent",
                "terminationMessagePath": "/dev/termination-log",
                "terminationMessagePolicy": "File",
            }
        ],
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
    },
}


def content(template):
    manifest = m.colla_set(1, name="foo")
    manifest["spec"]["template"] = template
    return revisions.set_content(Object.from_dict(names.COLLA_SETS, manifest))


def test_a_revision_gets_the_name_that_kuperator_gives_it():
    assert revisions.name_for("foo", content(NGINX), 0) == "foo-7bdb974bc7"
    assert revisions.name_for("foo", content(NGINX), 1) != "foo-7bdb974bc7"


def test_a_revisions_name_fits_a_label():
    name = revisions.name_for("n" * 200, content(NGINX), 0)
    assert (len(name), revisions.is_named_after(name, "n" * 200)) == (63, True)


@pytest.mark.parametrize(
    ("size", "expected"), [("1Gi", "594d8857f9"), ("1024Mi", "594d8857f9"), ("2Gi", "d78c5ff6b")]
)
def test_a_claim_template_gets_the_hash_that_kuperator_gives_it(size, expected):
    template = m.claim("www", size, volumeMode="Filesystem", storageClassName="standard")
    assert hashing.claim_hash(template) == expected
    assert hashing.claim_hash(json.loads(json.dumps(template, sort_keys=True))) == expected


def test_json_is_escaped_as_go_does():
    assert (
        hashing.go_json({"b": "<&>\u2028", "a": "ü"}).decode() == r'{"a":"ü","b":"\u003c\u0026\u003e\u2028"}'
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"resources": {}, "args": [], "workingDir": None}, {}),
        ({"env": [{"name": "A", "value": ""}]}, {"env": [{"name": "A"}]}),
        ({"volumeMounts": [{"name": "a", "readOnly": False}]}, {"volumeMounts": [{"name": "a"}]}),
        ({"limits": {"cpu": 1, "memory": "1Ki"}}, {"limits": {"cpu": "1000m", "memory": "1024"}}),
        ({"resourceFieldRef": {"resource": "r"}}, {"resourceFieldRef": {"resource": "r", "divisor": "0"}}),
    ],
)
def test_spellings_of_one_meaning_are_equal(one, other):
    assert hashing.digest(one) == hashing.digest(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"runAsUser": 0}, {}),
        ({"automountServiceAccountToken": False}, {}),
        ({"storageClassName": ""}, {}),
        ({"namespaceSelector": {}}, {}),
        ({"labels": {"tty": ""}}, {}),
        ({"args": ["", "a"]}, {"args": ["a"]}),
        ({"env": [{"name": "A", "value": "1000m"}]}, {"env": [{"name": "A", "value": "1"}]}),
    ],
)
def test_zeros_that_mean_something_are_kept(one, other):
    assert hashing.digest(one) != hashing.digest(other)
