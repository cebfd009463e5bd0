"""Where the tests find files."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
EXAMPLES = REPOSITORY / "examples"
#: What earlier releases stored. These files record a release, so never make them again with later code.
RELEASED = REPOSITORY / "tests/support/released"
