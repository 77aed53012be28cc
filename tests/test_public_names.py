import re
import runpy
from pathlib import Path

import pytest

import solune

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", solune.__all__)
def test_public_name_is_importable_and_indexed(name):
    assert getattr(solune, name).__name__ == name
    assert re.search(rf"`{name}[(`]", (ROOT / "docs/reference.md").read_text(encoding="utf-8"))


def test_api_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs/generate_reference.py"))
    is_current = generator["generate_reference"]() == generator["OUTPUT_PATH"].read_text(encoding="utf-8")
    assert is_current, "docs/api.md differs from the docstrings; run `make reference`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"
