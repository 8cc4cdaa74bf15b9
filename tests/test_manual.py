"""The manual's links lead somewhere, and its commands and settings are those of the product."""

import re
from pathlib import Path

import pytest
import typer

from outboxd.config.settings import Settings
from outboxd_cli.main import COMMANDS, build

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("[!.]*/README.md"), *ROOT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """The anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """Each relative link, as its file and its anchor."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {file for file, _ in links(ROOT / "README.md")}
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} - listed == set()


def test_the_settings_page_lists_every_setting():
    page = (ROOT / "docs/settings.md").read_text()
    assert [name for name in Settings.model_fields if not re.search(rf"`{name}(\.NAME)?`", page)] == []


def commands(page):
    """The words after `outboxd` in each command that the page shows, in a sentence or in a code block."""
    in_sentences = re.findall(r"`outboxd ([a-z][^`]*)`", prose(page))
    blocks = "".join(re.findall(r"(?ms)^ *```(?:sh|console)\n(.*?)^ *```", page.read_text()))
    in_blocks = re.findall(r"(?m)(?:^| )outboxd ([a-z][^|#\n]*)", blocks)
    return [command.split() for command in in_sentences + in_blocks]


def test_every_command_and_option_in_the_manual_exists():
    root, unknown = typer.main.get_command(build(list(COMMANDS))), []
    for page in PAGES:
        for words in commands(page):
            command, rest = root, list(words)
            while hasattr(command, "commands") and rest and rest[0].islower():
                command = command.commands.get(rest.pop(0))
            options = {
                name for option in getattr(command, "params", []) for name in option.opts + option.secondary_opts
            }
            if command is None or not set(re.findall(r"--[a-z-]+", " ".join(rest))) <= options | {"--help"}:
                unknown.append(f"{page.name}: outboxd {' '.join(words)}")
    assert unknown == []
