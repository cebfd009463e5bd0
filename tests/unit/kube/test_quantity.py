import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes import utils

from controller.kube.quantity import QuantityError, canonical_quantity, format_quantity, parse_quantity

SPELLINGS = [
    ("99.9", "99.9", "99900m"),
    ("99900m", "99.9", "99900m"),
    ("99.9995", "99.9995", "99999500u"),
    (97, "97", "97"),
    (0.5, "0.5", "500m"),
    ("1000", "1000", "1k"),
    ("+.5k", "500", "500"),
    ("5.", "5", "5"),
    ("-1500m", "-1.5", "-1500m"),
    ("0Gi", "0", "0"),
    ("1024Mi", "1073741824", "1Gi"),
    ("1.5Gi", "1610612736", "1536Mi"),
    ("0.5Ki", "512", "512"),
    ("1.001Ki", "1025.024", "1025024m"),
    ("1E", "1000000000000000000", "1E"),
    ("1E3", "1000", "1e3"),
    ("9.99e1", "99.9", "99900e-3"),
    ("0.1n", "1E-9", "1n"),
]


@pytest.mark.parametrize(("text", "value", "canonical"), SPELLINGS)
def test_every_spelling_has_its_exact_value_and_canonical_form(text, value, canonical):
    assert str(parse_quantity(text)) == value
    assert canonical_quantity(text) == canonical


@pytest.mark.parametrize(
    "text",
    ["", "m", "1K", "1ki", "1 Gi", "1\n", "NaN", "1_0", "1e", "1e1.5", "\u0661", "1e999999", "9" * 65, True],
)
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(QuantityError):
        parse_quantity(text)


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**27), 10**27), st.booleans())
def test_formatting_loses_nothing(nanos, binary):
    value = Decimal(f"{nanos}e-9")
    assert parse_quantity(format_quantity(value, binary=binary)) == value


@settings(derandomize=True, deadline=None)
@given(
    st.integers(-(10**6), 10**6), st.sampled_from([*"numkMGTPE", "", ".5Ki", "Mi", "Gi", "Ei", "e3", "E-2"])
)
def test_values_agree_with_the_kubernetes_package(number, suffix):
    assert parse_quantity(f"{number}{suffix}") == utils.parse_quantity(f"{number}{suffix}")


def test_importing_leaves_the_kubernetes_package_unloaded():
    check = "import sys, controller.kube.quantity; sys.exit('kubernetes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
