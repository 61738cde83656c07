"""What the docs name exists: pages, headings, files, variables, tasks and flags."""

import re

import pytest

from tests.docs.pages import PAGES, all_commands, prose_of
from tests.temp_workspace import ROOT


def anchors_of(page):
    """Returns the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_source_file_that_is_named_exists(page):
    paths = re.findall(r"`([a-z_]+/[a-z_/]*(?:\.py)?)`", prose_of(page))
    in_source = [path for path in paths if path.endswith(".py") or path.startswith(("reprofarm/", "tests/"))]
    assert [path for path in in_source if not (ROOT / path).exists() and not (ROOT / "reprofarm" / path).exists()] == []


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text("utf-8")))
    assert {page.name for page in (ROOT / "docs").glob("*.md")} == linked


def test_every_variable_of_the_farm_is_listed():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "reprofarm").rglob("*.py"))
    listed = (ROOT / "docs/running.md").read_text("utf-8")
    assert set(re.findall(r"REPROFARM_[A-Z_]+", source)) == set(re.findall(r"REPROFARM_[A-Z_]+", listed))


@pytest.mark.slow
def test_every_command_has_only_flags_that_its_task_takes(workspace):
    """This also covers the commands that are not run, such as those that need a cluster."""
    used = {}
    for command in all_commands():
        for task, arguments in re.findall(r"(?:invoke|(?:^|/)reprofarm) ([a-z]+)([^|&;\n]*)", command.text):
            used.setdefault(task, set()).update(re.findall(r"(?<= )--[a-z-]+", arguments))
    assert len(used) > 15
    for task, flags in used.items():
        output = workspace.cli(task, "--help")
        assert output.code == 0, output
        assert flags <= set(re.findall(r"--[a-z-]+", output.out)), task
