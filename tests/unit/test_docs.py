import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_tutorial_quotes_the_code_that_is_tested():
    code = "".join(path.read_text() for path in (ROOT / "examples" / "tutorial").glob("*.py"))
    quoted = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "writing-a-controller.md").read_text(), re.DOTALL
    )
    assert quoted
    assert [block for block in quoted if block not in code] == []
