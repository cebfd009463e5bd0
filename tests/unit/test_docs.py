import re
from pathlib import Path

import pytest

from docs import generate

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", ["writing-a-controller.md", "how-to.md"])
def test_the_manual_quotes_the_code_that_is_tested(page):
    code = "".join(path.read_text() for path in ROOT.glob("examples/*/*.py"))
    quoted = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert quoted
    assert [block for block in quoted if block not in code] == []


def test_the_reference_is_current():
    stored = {path: path.read_text() for path in generate.FOLDER.iterdir()}
    assert stored == dict(generate.pages()), "run `make manifests`"


@pytest.mark.parametrize("module", ["kubestage._library", "kubestage.testing"])
def test_every_exported_name_is_described(module):
    assert [found.name for found in generate.exported(module) if not found.description] == []
