import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import run_python

from phi_lite_cpu import _native

REPORT = """
import numpy as np, phi_lite as phi
from phi_lite_cpu.native_kernels import details
print(details()["instruction set"])
try:
    x = np.arange(1000.0)
    print(phi.masked_select(x, x % 2 == 1).sum())
except phi.PhiError as error:
    print(type(error).__name__, error)
"""


def report(isa):
    return run_python(REPORT, env={"PHI_LITE_CPU_ISA": isa}).stdout.splitlines()


@pytest.mark.parametrize("name", _native.supported_isas())
def test_the_variable_forces_an_instruction_set(name):
    assert report(name) == [name, "250000.0"]


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="reads x86 flags from /proc"
)
def test_the_default_is_the_best_that_the_cpu_has():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    best = "avx512" if "avx512bw" in flags else "avx2" if "avx2" in flags else "portable"
    assert report("") == [best, "250000.0"]


def test_an_unknown_name_is_refused_by_the_call():
    detail, error = report("sse9")
    assert "'sse9'" in detail
    assert error.startswith("InvalidArgumentError masked_select: PHI_LITE_CPU_ISA is 'sse9'")
    assert "set it to portable" in error


def test_a_set_that_the_cpu_lacks_is_refused_by_the_call():
    if "avx512" in _native.supported_isas():
        pytest.skip("this CPU has every instruction set")
    detail, error = report("avx512")
    assert "lacks" in detail
    assert error.startswith("BackendUnavailableError masked_select: PHI_LITE_CPU_ISA is 'avx512'")
    assert "which this CPU lacks" in error


@pytest.mark.slow
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
def test_no_wide_instruction_leaks_into_the_portable_path():
    done = subprocess.run(
        ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-m", "cpu.fuzzer", "0", "220"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.stdout == "220 cases agree on portable\n", done.stderr
