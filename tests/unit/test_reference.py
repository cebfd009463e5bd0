import pytest

from tests.support.reference import reference


@pytest.mark.parametrize(
    ("ci", "outcome"), [("true", pytest.fail), ("", pytest.skip)], ids=["in CI", "elsewhere"]
)
def test_a_missing_recording_fails_in_ci_and_skips_elsewhere(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="no-such-recording") as raised:
        reference("no-such-recording")
    assert raised.type is outcome.Exception
