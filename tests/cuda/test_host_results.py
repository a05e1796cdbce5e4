"""A call returns the same kind of result as on the CPU.

The stand-in computes no values, so this compares containers, shapes, dtypes and errors.
"""

import numpy as np
from cpu.draws import Draw
from cpu.makers import MAKERS

import phi_lite as phi

#: The position of the mask whose count the host may wait for, and of what it broadcasts against.
MASKS = {
    "where_index": (0,),
    "nonzero": (0,),
    "compress": (0,),
    "boolean_mask": (1,),
    "boolean_scatter": (1,),
    "masked_select": (1, 0),
    "masked_scatter": (1, 0),
}


def on_stand_in(value):
    """Return an array with the layout of `value`, and no contents."""
    import cupy

    low, high = np.lib.array_utils.byte_bounds(value) if value.size else (value.ctypes.data,) * 2
    memory = cupy.alloc(high - low + 16) + (value.ctypes.data - low + low % 16)
    return cupy.ndarray(value.shape, value.dtype, memory, value.strides)


def form(result):
    if isinstance(result, tuple):
        return tuple(map(form, result))
    return None if result is None else f"{result.dtype}{list(result.shape)}"


def outcome(op, inputs, attrs):
    try:
        return form(phi.run(op, *inputs, **attrs))
    except phi.PhiError as error:
        return error


def test_each_op_gives_the_form_of_result_that_the_cpu_gives(gpu):
    for maker in MAKERS:
        if maker.__name__ == "unique":
            continue  # only a real kernel finds the number of values
        for seed in range(25):
            op, (inputs, attrs) = maker.__name__, maker(Draw(seed))
            expected = outcome(op, inputs, attrs)
            if isinstance(expected, phi.OutOfRangeError):
                continue  # only a real kernel finds a bad index
            if op in MASKS:
                mask, *_ = np.broadcast_arrays(*(inputs[position] for position in MASKS[op]))
                gpu.count = int(np.count_nonzero(mask))
            with phi.options(fallback="error"):
                found = outcome(op, list(map(on_stand_in, inputs)), attrs)
            assert repr(found) == repr(expected), f"{op} at seed {seed}"
