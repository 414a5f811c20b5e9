"""Every `python` block in the docs runs, and so does every `tilesim` command in an `sh` block."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from helpers import ROOT, SCENARIOS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TESTED_APART = "triton.md", "cookbook.md", "kernel.md"
GENERATOR = runpy.run_path(str(ROOT / "docs/generate.py"))
RUN_HERE = [page for page in PAGES if page.name not in TESTED_APART]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", RUN_HERE, ids=lambda page: page.name)
@pytest.mark.slow
def test_examples(cli, page):
    shutil.copytree(SCENARIOS, "scenarios")
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if line.startswith("tilesim "):
            expected = re.search(r"# exits with (\d)", line)
            finished = cli("", *shlex.split(line, comments=True)[1:])
            assert finished.status == (int(expected[1]) if expected else 0), (line, finished.err)
    for source in blocks(page, "python"):
        Path("example.py").write_text(source)
        for name, value in runpy.run_path("example.py").items():
            if name.startswith("test_"):
                value()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (file, anchor)


def test_the_example_scenario_runs(cli):
    Path("example.toml").write_text(blocks(ROOT / "docs/formats.md", "toml")[0])
    assert "shallow, clc" in cli("compare example.toml").out
    Path("card.toml").write_text(blocks(ROOT / "docs/formats.md", "toml")[1])
    assert "1755" in cli("gpus card.toml --json").out


@pytest.mark.parametrize("name", GENERATOR["PAGES"])
def test_the_reference_is_as_the_code_gives_it(name):
    assert (ROOT / f"docs/reference/{name}.md").read_text() == GENERATOR["text_of"](name), "run `make docs`"


def test_the_tutorials_diffs_are_the_real_ones():
    for step, diff in enumerate(blocks(ROOT / "docs/tutorial.md", "diff"), 2):
        for number, left_out in ((step - 1, "+"), (step, "-")):
            lines = [line[1:] for line in diff.splitlines() if line[0] != left_out]
            assert "\n".join(lines) in (SCENARIOS / f"padded-story/step{number}.py").read_text()
