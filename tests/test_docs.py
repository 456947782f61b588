"""The manual's examples run, its links lead somewhere, and its generated table is current."""

import re
import shlex
import subprocess
import sys

import pytest

from lite_core.cli import main
from tests.graphs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    """A block is left out if the line before it is <!-- not run: the reason -->."""
    found = re.findall(rf"^(<!-- not run: .*? -->\n)?```{language}\n((?s:.*?))^```", page.read_text(), re.MULTILINE)
    return [code for excuse, code in found if not excuse]


def commands(page):
    return [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("lite ")]


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    for folder in ("examples", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, in_a_clone):
    done = subprocess.run([sys.executable, "-c", "\n".join(blocks(page, "python"))], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("command", [command for page in PAGES for command in commands(page)])
def test_commands_run(command, in_a_clone):
    assert main(shlex.split(command, comments=True)[1:]) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_operator_table_is_what_lite_ops_prints(capsys):
    main(["ops", "--markdown"])
    assert (ROOT / "docs" / "operators.md").read_text().endswith(capsys.readouterr().out)
