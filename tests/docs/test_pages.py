import re

import pytest

from fsm_agent.config import read_config
from tests import needs
from tests.docs.pages import blocks, run_page

PAGES = [needs.ROOT / "README.md", *sorted((needs.ROOT / "docs").rglob("*.md"))]
RUN_ELSEWHERE = {"temporal.md"}  # beside its server, by the Temporal tests
PACKAGES = {"conversations.md": "ag_ui", "mcp.md": "mcp", "opentelemetry.md": "opentelemetry.sdk"}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each([page for page in PAGES if blocks(page, "python") and page.name not in RUN_ELSEWHERE])
def test_the_examples_run(page, tmp_path, monkeypatch):
    if page.name in PACKAGES:
        needs.module(PACKAGES[page.name])
    monkeypatch.chdir(tmp_path)
    if page.name == "README.md":
        (tmp_path / "agent.yaml").write_text(blocks(page, "yaml")[0], encoding="utf-8")
    run_page(page)


@each([page for page in PAGES if any("\nagent:" in block for block in blocks(page, "yaml"))])
def test_the_configurations_load(page, tmp_path):
    for block in blocks(page, "yaml"):
        if "\nagent:" in block:
            (tmp_path / "agent.yaml").write_text(block, encoding="utf-8")
            assert read_config(tmp_path / "agent.yaml").warnings == ()


@each(PAGES)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    paths = [page.relative_to(needs.ROOT).as_posix() for page in PAGES[1:]]
    assert [path for path in paths if f"({path})" not in readme] == []
