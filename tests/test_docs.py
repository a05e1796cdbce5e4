"""The examples in the docs run, and the generated tables are current."""

import importlib.util
import os
import re
from pathlib import Path

import pytest
from support.gpu import cuda_missing_reason
from support.processes import run_python

from phi_lite._cli import main

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def needs_of(block):
    match = re.match(r"# needs: (.*)", block)
    return frozenset(match[1].replace(",", " ").split()) if match else frozenset()


def examples():
    """Each page once for each set of needs, with the blocks that this set lets run."""
    for page in PAGES:
        blocks = BLOCK.findall(page.read_text())
        for needs in sorted({needs_of(block) for block in blocks}, key=sorted):
            code = "\n".join(block for block in blocks if needs_of(block) <= needs)
            marks = [pytest.mark.cuda] if "cuda" in needs else []
            yield pytest.param(code, needs, marks=marks, id="-".join([page.stem, *sorted(needs)]))


@pytest.mark.parametrize(("code", "needs"), list(examples()))
def test_examples_run(code, needs, tmp_path):
    for module in needs - {"cuda"}:
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    if "torch_geometric" in needs:
        importlib.import_module("support.graph_layers")  # which skips where it cannot be imported
    script = tmp_path / "example.py"
    script.write_text(code)
    run_python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')", cwd=tmp_path)


def test_the_demo_runs_on_each_place():
    shown = run_python((ROOT / "examples/demo.py").read_text()).stdout
    assert shown.count("[[0, 1], [1, 0]]") == (2 if cuda_missing_reason() else 3)
    assert (cuda_missing_reason() or "cuda:0") in " ".join(shown.split())
    assert max(map(len, shown.splitlines())) <= 80
    assert re.search(r"nonzero_count\n +copy +d2h \(4 bytes\)\n +launch +where\n", shown)


def test_generated_pages_are_current():
    done = run_python(
        "import runpy, sys; sys.argv[1:] = ['--check'];"
        f"runpy.run_path({str(ROOT / 'tools/generate_docs.py')!r}, run_name='__main__')",
        env={"PHI_LITE_PLUGINS": "0"},
        check=False,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif("TEST_WITHOUT_EXTENSIONS" in os.environ, reason="it lists native kernels")
def test_the_readme_shows_what_list_prints(capsys):
    command, *shown = re.search(r"\$ phi-lite (list.*?)```", README, re.DOTALL)[1].splitlines()
    assert main(command.split()) == 0
    printed = capsys.readouterr().out.split("\n\n")[0]  # a note follows if there is no GPU
    assert " ".join(shown).split() == printed.replace("*", "").split()
