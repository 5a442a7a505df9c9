import re

import pytest

from tests.system.manual.pages import DOCS, FENCED, PAGES, ROOT


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


LINKING = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "examples/README.md"]


@pytest.mark.parametrize("page", LINKING, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_the_index_and_the_index_to_every_page():
    index = ROOT / "docs/README.md"
    assert "(docs/README.md)" in (ROOT / "README.md").read_text()
    paths = [page.relative_to(index.parent) for page in DOCS if page != index]
    assert [path for path in paths if f"({path})" not in index.read_text()] == []


def test_no_two_pages_share_a_name():
    """Settings' docstrings and these tests name a page without its folder."""
    assert len({page.name for page in DOCS}) == len(DOCS)


def test_every_make_target_that_is_named_exists():
    named = {
        name for page in LINKING for name in re.findall(r"(?:^|`)make ([a-z-]+)", page.read_text(), re.M)
    }
    assert named - set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)) == set()
