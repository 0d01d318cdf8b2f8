"""Run the examples of the manual and of examples/."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def working_directory(tmp_path, monkeypatch, difftree_program):
    shutil.copy(ROOT / "examples/reactor.csv", tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(difftree_program).parent), prepend=os.pathsep)
    matplotlib.use("Agg")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if find_code_blocks(p)], ids=lambda page: page.name
)
def test_examples_run(page, working_directory):
    namespace = {"__name__": "__main__"}
    for language, code in find_code_blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            process = subprocess.run(["bash", "-eo", "pipefail", "-c", code], capture_output=True)
            assert process.returncode == 0, code + process.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("script", "table"), [("make_reactor.py", "reactor.csv"), ("heat_pump.py", "heat_pump.csv")]
)
def test_example_table_matches_its_script(tmp_path, script, table):
    subprocess.run([sys.executable, ROOT / "examples" / script], cwd=tmp_path, check=True)
    assert (tmp_path / table).read_text() == (ROOT / "examples" / table).read_text()


def test_python_example_finds_reactor_optimum(working_directory):
    arguments = [sys.executable, "examples/main_job.py"]
    printed = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout
    surrogate, simulator = map(float, re.findall(r"B = ([\d.]+)", printed))
    assert surrogate == pytest.approx(simulator, rel=0.02)
