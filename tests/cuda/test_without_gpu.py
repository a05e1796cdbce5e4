import os
import subprocess
import sys

import pytest
from support.processes import run_python


def output_of(code):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", f"import sys, phi_lite as phi\n{code}"]
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout


ASK_FOR_CUDA = """
try:
    phi.to_tensor([1], "gpu")
except phi.BackendUnavailableError as error:
    print(error)
"""


def test_kernels_are_listed_and_other_arrays_told_apart_without_cupy():
    code = """
try:
    phi.where_index(object())
except phi.InvalidArgumentError:
    kernels = phi.kernels(backend="cuda")
    print(len(kernels), sorted({len(kernel.dtypes) for kernel in kernels}), "cupy" in sys.modules)
"""
    assert output_of(code) == "20 [4, 13, 15] False\n"


def test_a_missing_cupy_is_named_with_what_to_do():
    (line,) = output_of(f"sys.modules['cupy'] = None{ASK_FOR_CUDA}").splitlines()
    assert "CuPy is not installed. Install 'phi-lite[cuda13]'" in line


def test_the_backend_loads_in_an_install_with_no_compiler():
    absent = "phi_lite_registry._dispatch", "phi_lite_cpu._native", "phi_lite_cuda._native", "cupy"
    setup = f"import sys; sys.modules.update(dict.fromkeys({absent})); import phi_lite as phi"
    done = run_python(setup + ASK_FOR_CUDA)
    assert "CuPy is not installed" in done.stdout and "skipped" not in done.stderr


def test_a_missing_gpu_is_named_with_what_to_do():
    from importlib.util import find_spec

    if find_spec("cupy") is None:
        pytest.skip("needs CuPy")
    (line,) = output_of(ASK_FOR_CUDA).splitlines()
    assert "no usable GPU was found (cudaError" in line
    assert "nvidia-smi" in line
