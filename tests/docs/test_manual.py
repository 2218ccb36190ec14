"""Every Python block and every `meanwise` line of the manual runs, and so does each example."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import meanwise as mw
from meanwise._cli import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:scripts/run )?meanwise (.*)", re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
            continue
        for line in COMMAND.findall(text.replace("\\\n", " ")):
            outcome = CliRunner().invoke(cli, shlex.split(line, comments=True))
            assert outcome.exit_code == 0, outcome.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:)([^)#\s]+)[^)]*\)", BLOCK.sub("", page.read_text("utf-8"))
    )

    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs/api.md").read_text("utf-8")

    assert [name for name in mw.__all__ if not re.search(rf"`(mw\.)?{name}\b", text)] == []


def test_the_gradient_example_trains_through_corrupt_gradients():
    errors = runpy.run_path(str(ROOT / "examples/gradients.py"))["compute_final_errors"]()

    assert errors["meanwise"] < 0.1 * errors["np.mean"]


def test_the_table_of_the_papers_names_real_tests():
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/*/test_*.py"))
    named = re.findall(r"\b(test_\w+)`", (ROOT / "docs/papers.md").read_text("utf-8"))

    assert named
    assert [name for name in named if f"def {name}(" not in tests] == []
