"""nvcc builds what the launchers would ask NVRTC for, and so checks the sizes that they pack."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import phi_lite_cuda
from phi_lite_cuda import context, copying, routine
from phi_lite_cuda.layout import View
from phi_lite_cuda.ops import (
    bitmask,
    boolean_mask,
    compact,
    count_nonzero,
    gather,
    index,
    masked_scatter,
    scatter,
    where,
)

KERNELS = Path(phi_lite_cuda.__file__).with_name("kernels")
DTYPES = {1: "bool", 2: "float16", 4: "float32", 8: "int64", 16: "complex128"}


def view(shape, itemsize, order="C"):
    strides = [itemsize * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    if order == "F":
        strides = [itemsize * int(np.prod(shape[:axis])) for axis in range(len(shape))]
    return View(shape, tuple(strides), np.dtype(DTYPES[itemsize]))


@pytest.fixture(scope="module")
def programs():
    """At least one instance of each routine, with 32-bit and 64-bit layouts among them."""
    square, huge = (512, 512), (2**16, 2**16)
    mask, x, turned = view(square, 1), view(square, 4), view(square, 4, "F")
    rows = view((5000, 1), 8)
    sort = (add := scatter._plan(x, rows, view((512,), 4), "add", 0, "fill"))._sort
    few = view((8,), 2), view((8, 1), 4), view((8,), 2)
    routines = [
        where._routine("Where", 1, square, mask, x, turned),
        where._routine("WhereGrad", 2, square, mask, x),
        copying.copier(view(huge, 16, "F"), np.dtype("complex128")),
        copying.copier(view(square, 2), x.dtype),
        context.write_bytes,
        bitmask.Bitmask(view((2**31, 2), 4, "F"), (2**31, 2))._pack,
        bitmask._scan,
        compact.Compaction(None, view(huge, 1)).large,
        compact.Compaction(x, mask).small,
        masked_scatter._Plan(x, mask, turned).routine,
        masked_scatter._Plan(view((8,), 4), view((8,), 1), x).routine,
        *(count_nonzero._Plan(x, (axis,)).routine for axis in (0, 1)),
        gather._plan(x, rows, 0, "raise", b"\0")[1],
        boolean_mask._plan(x, 0, 1)[0],
        index._search(rows, (512,), "raise")[0],
        *(add._list, add._sum, add._mark, add._apply, sort._count, sort._scan, sort._move),
        scatter._plan(x, rows, view((512,), 4), "max", 0, "clip")._routine,
        scatter._plan(turned, rows, view((512,), 4), "set", 0, "clip")._apply,
        scatter._plan(x, rows, view((512,), 4), "set", 0, "clip")._claim,
        scatter._plan(*few, "min", 0, "raise")._routine,
    ]
    return [one.program for one in routines]


@pytest.mark.parametrize("file", sorted(KERNELS.glob("*.cu")), ids=lambda file: file.name)
def test_nvcc_compiles(file, programs, tmp_path):
    own = [program for program in programs if program.file == file.name]
    defined = re.findall(
        r"(?m)^struct (\w+) \{\n(?:(?!^\};).*\n)*?.*operator\(\)\(\)", file.read_text()
    )
    assert {program.instance.partition("<")[0] for program in own} == set(defined)
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on the PATH")
    source = tmp_path / file.name
    source.write_text("\n".join([routine._inlined(file.name), *(one.entry for one in own)]))
    command = ["nvcc", "-std=c++17", "-arch=sm_75", "-cubin", "-Werror", "all-warnings", source]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
