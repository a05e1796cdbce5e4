"""Makes calls that reach every kernel, and prints the size of each one's argument as JSON."""

import json

import cupy
from recorder import gpu
from support.cuda_stand_in import array

import phi_lite as phi
from phi_lite_cuda.extension import native

DTYPE = "float16"  # elements of under 4 bytes have the most kernels


def calls(shape, **layout):
    mask, x = array(shape, "bool", **layout), array(shape, DTYPE, **layout)
    for other in x, array(shape[-1], DTYPE), array(shape, "float32", **layout):
        phi.where(mask, other, x)
        phi.where_grad(array(other.shape, "bool"), x)
        phi.masked_scatter(other, mask, x, exact=False)
        phi.masked_select(other, mask)
    rows = cupy.ndarray((4, *shape), DTYPE, x.data, (0, *x.strides))
    phi.where(array((4, *shape), "bool"), rows, array(1, "float32"))
    for one in x, rows:
        phi.where_index(one)
        phi.nonzero(one)
        phi.to_tensor(one, dtype="float32")
        phi.scatter_nd(one, array((0, 1), "int64"), 1, mode="fill")
        for axis in None, 0, -1:
            phi.count_nonzero(one, axis=axis)
    phi.where_index_static(x, size=70_000)
    phi.boolean_mask(x, array(shape[0], "bool"))
    phi.boolean_mask(x, array(shape[-1], "bool"), axis=-1)
    phi.masked_scatter(x, mask, x, exact=False, out=x)
    phi.where(mask, x, 1, out=array(shape, DTYPE, step=2))
    for axis in 0, len(shape) - 1:
        source = array((*shape[:axis], 3, *shape[axis + 1 :]), DTYPE)
        phi.boolean_scatter(x, array(shape[axis], "bool"), source, axis=axis, out=x)
    phi.take(x, array(shape[0], "int64"), out=array(shape, DTYPE))
    for reduce in "add", "mean":
        phi.segment_reduce(x, array(shape[0], "int64"), size=99, reduce=reduce)
    for count in 8, 600_000:
        for depth in 1, len(shape):
            index = array((count, depth), "int64")
            phi.gather_nd(x, index)
            for reduce in "set", "add", "max":
                phi.scatter_nd(x, index, 1, reduce=reduce)
    phi.gather_nd(x, array((30, 40, len(shape)), "int64", order="F"))
    for axis in 1, (0, 2):
        phi.count_nonzero(array((6, 8, 33 if len(shape) == 1 else 32), DTYPE), axis=axis)
    phi.gather_nd(array(0, DTYPE), array((5, 1), "int64"))


def edge_and_key_calls(count):
    ids = array(count, "int64")
    phi.gather_reduce(array((99, 47), DTYPE), ids, ids, size=99)
    phi.scatter_nd(array((9, 9, 8), DTYPE), array((count, 2), "int64"), 1, reduce="add")
    for row in (2, 3), (2, 8):
        x = array((99, *row), DTYPE)
        for rank in range(3):
            phi.gather_reduce(x, ids, ids, size=99, weight=array((count, *row[:rank]), DTYPE))
        phi.gather_dot(x, ids, x, ids)
        phi.segment_softmax(array((count, *row), DTYPE), ids, size=99)
    # The stand-in reports 64 bits for each column, so only rows with none go to a table.
    for columns in 0, 2:
        phi.unique(array((count, columns), DTYPE), axis=0, return_inverse=True)


for narrow in 2**31 - 1, 0:
    native.set_thresholds(narrow)
    for count in 50_000, 600_000:
        edge_and_key_calls(count)
    for shape in (
        (64,),
        (100_000,),
        (16, 16),
        (512, 512),
        (512, 8),
        (512, 33),
        (4096, 3),
        (32, 40, 48),
    ):
        for layout in {}, {"offset": 1}, {"step": 2}, {"order": "F"}:
            calls(shape, **layout)
assert not gpu.faults, gpu.faults
programs = {}
for work in gpu.work:
    if work.source:
        programs.setdefault(work.source, {})[f"phi_{work.name}"] = len(work.arguments)
print(json.dumps(programs))
