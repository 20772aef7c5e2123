"""The manual's examples run, and its reference is complete."""

import doctest
import re
from pathlib import Path

import pytest
import typer

import noiseid as ni
from noiseid.cli.main import app

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```pycon\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if EXAMPLE.search(page.read_text())]


@pytest.mark.filterwarnings("ignore::noiseid.NoiseIdWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_give_what_they_show(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "\n".join(EXAMPLE.findall(page.read_text()))
    examples = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, page.name, str(page), 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(examples)
    assert result.attempted and not result.failed


def test_the_reference_names_every_call_and_option():
    reference = (ROOT / "docs" / "reference.md").read_text()
    methods = [name for owner in (ni.SCM, ni.Distribution) for name in dir(owner) if not name.startswith("_")]
    commands = typer.main.get_command(app).commands
    options = [option for command in commands.values() for each in command.params for option in each.opts]
    names = {*ni.__all__, *methods, *commands, *(option for option in options if option.startswith("-"))}
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", reference, re.DOTALL))  # a word in a sentence does not count
    assert [name for name in sorted(names) if not re.search(rf"(?<![\w-]){name}\b", code)] == []
