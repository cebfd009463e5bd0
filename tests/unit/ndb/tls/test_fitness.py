"""What is refused in a user's certificate, and that whatever passes can be used."""

import random
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from controller.ndb.checks.tls_rules import is_too_old
from controller.ndb.tls import certificates, fitness
from controller.runtime import Sensitive
from tests.support.ndb.certificates import BOTH_USAGES, START, Issued

ROOT = Issued("root")
GOOD = ROOT.issue().files


def identity(files):
    return certificates.Identity(*(Sensitive(files[key]) for key in ("tls.crt", "tls.key", "ca.crt")))


def problem(files):
    return fitness.problem(identity(files), (), START)


FIT = {
    "plain": lambda: GOOD,
    "an intermediate": lambda: Issued("middle", ROOT).issue("NDB Data Node 7").files,
    "RSA": lambda: ROOT.issue(key=rsa.generate_private_key(65537, 2048)).files,
    "other roots too": lambda: GOOD | {"ca.crt": Issued("root").pem + ROOT.pem},
}
UNFIT = {
    "tls.crt is not a chain": lambda: GOOD | {"tls.crt": "ünreadable"},
    "tls.key is not a private key": lambda: GOOD | {"tls.key": GOOD["tls.crt"]},
    "ca.crt is longer than": lambda: GOOD | {"ca.crt": ROOT.pem * 50},
    "not the key of the first certificate": lambda: GOOD | {"tls.key": ROOT.files["tls.key"]},
    "tls.crt is an authority": lambda: Issued("NDB Node", ROOT).files,
    "do not hold the chain": lambda: GOOD | {"ca.crt": Issued("root").pem},
    "to a self-signed authority": lambda: ROOT.issue().issue().files,
    "the certificate expired on 2029-12-31": lambda: ROOT.issue(since=START - timedelta(2), days=1).files,
    "its authority expired": lambda: Issued("root", since=START - timedelta(2), days=1).issue().files,
    "is not valid before 2030-01-02": lambda: ROOT.issue(since=START + timedelta(1)).files,
    "needs an RSA key of 2048 bits": lambda: ROOT.issue(key=ec.generate_private_key(ec.SECP224R1())).files,
    "and client auth": lambda: ROOT.issue(usages=BOTH_USAGES[:1]).files,
    "the common name 'NDB Node'": lambda: ROOT.issue("NDB Nodes").files,
    "must have no DNS": lambda: ROOT.issue(dns_names=["db-mgmd"]).files,
    "at most one intermediate": lambda: Issued("lower", Issued("upper", ROOT)).issue().files,
}


@pytest.mark.parametrize("name", FIT)
def test_a_fit_certificate_passes(name):
    assert problem(FIT[name]()) == ""


@pytest.mark.parametrize("words", UNFIT)
def test_an_unfit_certificate_is_refused_with_its_cause(words):
    assert words in problem(UNFIT[words]())


def test_the_operators_own_certificates_pass():
    for names in ((), ("db-mysqld",)):
        assert fitness.problem(certificates.issue(names, certificates.Requested(), START), names, START) == ""


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_secret_is_refused_or_can_be_used():
    chance, refused = random.Random(1), 0
    for _ in range(600):
        key = chance.choice(sorted(GOOD))
        at = chance.randrange(len(GOOD[key]))
        files = GOOD | {key: GOOD[key][:at] + chance.choice("AQz09+/=-\n") + GOOD[key][at + 1 :]}
        facts = certificates.inspect({1: identity(files)})
        if found := problem(files):
            refused += found.isprintable()
        else:
            assert facts[1].expires > START and certificates.node_bundle([identity(files)])
    assert refused > 400


def test_only_a_tag_of_an_old_release_is_too_old():
    tags = ("7.6.30", "8.0", "8.0.40-1.2", "8.2.0", "8", "8.3.0", "8.4", "9.7.0", "latest", "2.1")
    assert [tag for tag in tags if is_too_old(f"localhost:5000/ndb:{tag}")] == list(tags[:4])
