"""The manual's links lead somewhere, and its commands and options exist."""

import re

import pytest
from typer.main import get_command

from harness.data import REPOSITORY
from rop_worker.cli import app

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
FENCED = re.compile(r"```.*?```", re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_files_and_headings(page):
    broken = []
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', FENCED.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(REPOSITORY)})" not in readme] == []


@each_page
def test_commands_and_their_options_exist(page):
    unknown, rop = [], get_command(app)
    for line in re.findall(r"(?:^|`|\$ |-- |bin/)rop ([a-z][^`#\n]*)", page.read_text(), re.MULTILINE):
        command, words = rop, line.split()
        while command and words and hasattr(command, "commands"):
            command = command.get_command(None, words.pop(0))
        options = {word for word in words if word.startswith("--")}
        if not command or options - {name for parameter in command.params for name in parameter.opts}:
            unknown.append(line)
    assert unknown == []
