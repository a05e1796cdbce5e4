"""Each way to install works in a new environment, outside the checkout."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

PROBE = """
import importlib.resources, phi_lite as phi
assert phi.where_index([0, 1]).tolist() == [[1]]
assert phi.to_numpy(phi.where_index(phi.to_tensor([True], "xpu"))).tolist() == [[0]]
assert list(importlib.resources.files("phi_lite_cuda").rglob("*.cu"))
print(phi.explain("where_index", [1]).kernel.variant, type(phi.run).__name__)
"""
NATIVE = "native PublicRun\n"
PROGRAM = """
import torch
x = torch.arange(2**20)
print(x[x % 2 == 1][:3].tolist())
"""
IS_ON = "import torch; print('phi_lite' in torch._C._dispatch_dump('aten::nonzero'))"


def call(*command, cwd, **env):
    env = {**os.environ, "PHI_LITE_REQUIRE_NATIVE": "", "PYTHONPATH": "", **env}
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


def succeed(*command, cwd, **env):
    done = call(*command, cwd=cwd, **env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def assert_accelerates_and_uninstalls(python, folder):
    """Borrow this environment's PyTorch, which may be gigabytes to install."""
    torch = importlib.util.find_spec("torch")
    if torch is None:
        pytest.skip("the install works, but accelerate was not tried: PyTorch is not installed")
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(torch.origin).parents[1]))
    (folder / "job.py").write_text(PROGRAM)
    done = succeed(python.with_name("phi-lite"), "accelerate", "--report", "job.py", cwd=folder)
    assert done.stdout == "[1, 3, 5]\n"
    assert re.search(r"aten::index.Tensor +1 +\S+ m?s +0", done.stderr), done.stderr
    assert succeed(python, "-c", IS_ON, cwd=folder, PHI_LITE_ACCELERATE="1").stdout == "True\n"

    (packages / "borrowed.pth").unlink()
    succeed(python, "-m", "pip", "uninstall", "--yes", "phi-lite", cwd=folder)
    assert [*python.parents[1].rglob("*phi[_-]lite*")] == []
    assert succeed(python, "-c", "pass", cwd=folder, PHI_LITE_ACCELERATE="1").stderr == ""


@pytest.fixture
def python(tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    return tmp_path / "env/bin/python"


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    succeed(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.tar.gz"))


def test_a_wheel_built_from_the_sdist(sdist, python, tmp_path):
    succeed(python, "-m", "pip", "wheel", "--no-deps", sdist, cwd=tmp_path)
    wheel = next(tmp_path.glob("*.whl"))
    names = zipfile.ZipFile(wheel).namelist()
    assert all(name.startswith("phi_lite") for name in names)
    assert "phi_lite/py.typed" in names and "phi_lite/_torch/bridge/gate.cpp" in names
    assert wheel.stat().st_size < 5e6
    succeed(python, "-m", "pip", "install", wheel, "numpy==2.0.*", cwd=tmp_path)
    assert succeed(python, "-c", PROBE, cwd=tmp_path).stdout == NATIVE
    assert "where_index" in succeed(python.with_name("phi-lite"), "list", cwd=tmp_path).stdout
    assert_accelerates_and_uninstalls(python, tmp_path)


def test_from_git(python, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    succeed(python, "-m", "pip", "install", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    assert succeed(python, "-c", PROBE, cwd=tmp_path).stdout == NATIVE
    assert_accelerates_and_uninstalls(python, tmp_path)


def test_with_no_compiler_the_reference_kernels_serve(sdist, python, tmp_path):
    install = python, "-m", "pip", "install", "--no-cache-dir", sdist
    no_compiler = {"CXX": str(tmp_path / "absent"), "CC": str(tmp_path / "absent")}
    assert call(*install, cwd=tmp_path, PHI_LITE_REQUIRE_NATIVE="1", **no_compiler).returncode
    succeed(*install, cwd=tmp_path, **no_compiler)
    done = succeed(python, "-c", PROBE, cwd=tmp_path)
    assert done.stdout == "reference function\n"
    assert done.stderr.count("native CPU kernels are not built") == 1
    doctor = call(python.with_name("phi-lite"), "doctor", cwd=tmp_path)
    assert "compiler" in doctor.stdout


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({}, "planted compile error"),
        ({"CXX": "the-compiler-of-python-c++"}, "planted compile error"),
        ({"CXXFLAGS": "--no-such-flag"}, "no-such-flag"),
    ],
)
def test_with_a_compiler_an_error_fails_the_install(sdist, python, tmp_path, env, message):
    shutil.unpack_archive(sdist, tmp_path)
    (source,) = tmp_path.glob("phi_lite-*")
    for path in source.rglob("*.cpp"):
        path.write_text("#error planted compile error\n")
    done = call(python, "-m", "pip", "install", "--no-deps", source, cwd=tmp_path, **env)
    assert done.returncode != 0 and message in done.stdout + done.stderr
