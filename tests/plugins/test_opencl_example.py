"""The example, straight from its folder. CI also installs it and runs its own tests in full."""

import importlib.util
import json
import re
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/phi-lite-opencl"


def test_it_uses_only_public_names():
    sources = [path.read_text() for path in EXAMPLE.glob("phi_lite_opencl/**/*.py")]
    assert sources
    assert not re.findall(r"phi_lite_registry|phi_lite\.\w+|\b(?:phi|ctx)\._\w+", "".join(sources))


def test_its_four_kernels_pass_the_check(site):
    if importlib.util.find_spec("pyopencl") is None:
        pytest.skip("pyopencl is not installed")
    site.describe("phi-lite-opencl", "[phi_lite.backends]\nopencl = phi_lite_opencl\n")
    arguments = "check", "opencl", "--dtype", "float32", "--json"
    done = site.command(*arguments, path=[EXAMPLE], check=False)
    if "opencl is unavailable" in done.stderr:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stdout + done.stderr
    passed = [r["op"] for r in json.loads(done.stdout)["results"] if r["status"] == "passed"]
    assert passed == ["gather_nd", "masked_select", "where", "where_index"]
