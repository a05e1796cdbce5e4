import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import phi_lite as phi
from phi_lite._cli import main
from phi_lite._torch.device import unavailable_reason

ROOT = Path(__file__).parents[2]
USE = """
import phi_lite as phi
x = phi.to_tensor([[0, 3], [5, 0]], place="my_npu")
assert phi.to_numpy(phi.run("where_index", x)).tolist() == [[0, 1], [1, 0]]
assert not phi.explain("where_index", x).fallback
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def test_the_new_package_works_and_passes_its_own_tests(site, capsys):
    assert main(["new-backend", "my_npu", "--json"]) == 0
    written = json.loads(capsys.readouterr().out)
    folder = Path(written["folder"]).resolve()
    assert folder.name == "phi-lite-my_npu"
    on_disk = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    assert set(written["files"]) == on_disk >= {"README.md", "phi_lite_my_npu/kernels.py"}

    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    ((name, module),) = project["entry-points"]["phi_lite.backends"].items()
    site.describe(project["name"], f"[phi_lite.backends]\n{name} = {module}\n")
    done = site.run(
        f"{USE}\nimport pytest; sys.exit(pytest.main(['-q']))", path=[folder], cwd=folder
    )
    assert "7 passed" in done.stdout or "8 passed" in done.stdout  # one needs PyTorch


def test_its_script_trains_a_model_and_lists_the_fallbacks(site):
    if reason := unavailable_reason():
        pytest.skip(reason)
    assert main(["new-backend", "my_npu"]) == 0
    folder = Path("phi-lite-my_npu").resolve()
    site.describe(folder.name, "[phi_lite.backends]\nmy_npu = phi_lite_my_npu\n")
    done = site.run("import run_model", path=[folder])
    fallbacks = dict(re.findall(r"^aten::(\S+) +\d+ +(\d+)", done.stdout, re.MULTILINE))
    assert (fallbacks["relu"], fallbacks["threshold_backward"]) == ("0", "3")


@pytest.mark.parametrize(
    "name", ["my-npu", "2fast", "", "../up", "Npu", "npu_", "_npu", "ñu", "npu\n"], ids=repr
)
def test_a_bad_name_is_refused(name, capsys):
    assert main(["new-backend", name]) == 2
    assert f"NAME is {name!r}" in capsys.readouterr().err
    assert not os.listdir()


@pytest.mark.parametrize("name", ["cpu", "gpu", "registry", "adapters"])
def test_a_name_in_use_is_refused(name, capsys):
    assert main(["new-backend", name]) == 2
    assert "already uses the name" in capsys.readouterr().err
    assert not os.listdir()


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch, lambda path: path.symlink_to("nowhere")])
def test_it_never_overwrites(make, capsys):
    make(Path("phi-lite-npu"))
    assert main(["new-backend", "npu"]) == 2
    assert "phi-lite-npu already exists" in capsys.readouterr().err
    assert [path.name for path in Path().rglob("*")] == ["phi-lite-npu"]


def test_a_name_too_long_for_a_folder_is_a_short_error(capsys):
    assert main(["new-backend", "n" * 300]) == 2
    assert "cannot write" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_in_a_new_environment_it_installs_works_and_uninstalls(tmp_path):
    def run(program, *arguments, status=0):
        command = [tmp_path / "env/bin" / program, *arguments]
        # Without a compiler the install is quick, and plugins do not need the native kernels.
        env = {**os.environ, "PYTHONPATH": "", "CXX": "false", "PHI_LITE_REQUIRE_NATIVE": "0"}
        done = subprocess.run(command, capture_output=True, text=True, env=env)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    run("pip", "install", ROOT)
    run("phi-lite", "new-backend", "my_npu")
    run("pip", "install", "./phi-lite-my_npu")
    assert "my_npu" in run("phi-lite", "list")
    run("python", "-c", USE)
    run("python", "-c", "import pytest", status=1)
    # The scaffold has a kernel for five pairs of an op and a dtype.
    ours = [one for one in phi.kernels(backend="cpu") if not one.op.startswith("aten::")]
    pairs = sum(len(one.dtypes) for one in ours if one.variant == "reference")
    assert f"5 passed, 0 failed, {pairs - 5} falls back" in run("phi-lite", "check", "my_npu")
    run("pip", "uninstall", "--yes", "phi-lite-my_npu")
    assert "my_npu" not in run("phi-lite", "list")
    run("phi-lite", "check", "my_npu", status=2)
