"""The pages are short and current, and what they name exists."""

import re
import runpy

import pytest
from pages import FENCE, PAGES, ROOT, SCULL

HEADERS = {
    name: re.sub(r"/\*.*?\*/", "", (ROOT / "include/scull" / name).read_text(), flags=re.S)
    for name in ("scull.h", "device.h")
}


def words_in(page):
    """As wc counts them, with the code and the tables' bars."""
    return len(PAGES[page].read_text().split())


def test_no_page_is_over_3000_words():
    assert not [page for page in PAGES if words_in(page) > 3000]


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", path.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(path):
    for link in re.findall(r"\]\((?!https:)(.*?)\)", FENCE.sub("", path.read_text())):
        name, _, anchor = link.partition("#")
        yield (path.parent / name).resolve() if name else path, anchor


@pytest.mark.parametrize("page", [*PAGES, "../CHANGELOG"])
def test_links_lead_somewhere(page):
    for path, anchor in links_of(ROOT / f"docs/{page}.md"):
        assert path.exists() and (not anchor or anchor in anchors_of(path)), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES)
def test_paths_and_functions_exist(page):
    text = PAGES[page].read_text()
    for path in re.findall(r"`((?:src|tests|bench|scripts|examples|include|cli)/[\w./-]*)", text):
        assert (ROOT / path).exists(), path
    for name in re.findall(r"`(scull_\w+)`", text):
        assert re.search(rf"\b{name}\b", "".join(HEADERS.values())), name


def test_the_source_names_pages_that_exist():
    for folder in (
        "bench",
        "cli",
        "cmake",
        "examples",
        "include",
        "python",
        "scripts",
        "src",
        "tests",
    ):
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and path.suffix in ("", ".c", ".h", ".py", ".sh", ".cmake"):
                for page in re.findall(rb"\bdocs/[\w/-]+\.md", path.read_bytes()):
                    assert (ROOT / page.decode()).exists(), path


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "scripts/write_reference.py"))["pages_from_source"](SCULL)
    stale = [path.name for path, text in pages.items() if path.read_text() != text]
    assert not stale, "run: python3 scripts/write_reference.py build/test/scull"


def test_the_c_reference_declares_each_function():
    pages = "".join(path.read_text() for path in ROOT.glob("docs/reference/c-*.md"))
    assert [
        name for name in re.findall(r"\bscull_\w+\(", HEADERS["scull.h"]) if name not in pages
    ] == []


def test_the_guides_are_under_12000_words():
    guides = [page for page in PAGES if page.startswith(("guides/", "getting-started"))]
    assert len(guides) > 10 and sum(map(words_in, guides)) < 12000


def test_each_page_is_at_most_two_links_from_the_contents():
    listed = {path for path, _ in links_of(PAGES["README"])}
    listed |= {path for page in listed if page.suffix == ".md" for path, _ in links_of(page)}
    assert [
        page for page, path in PAGES.items() if path not in listed and "README" not in page
    ] == []
