"""Compares the native kernels with the reference ones on random calls.

A case is a function of its seed alone. Run more with `python -m cpu.fuzzer FIRST_SEED COUNT`,
with tests/ on PYTHONPATH.
"""

import contextlib
import sys

import ml_dtypes
import numpy as np
from cpu.draws import Draw
from cpu.makers import DATA_POSITIONS, MAKERS
from cpu.settings import forced_isa, small_inputs_as_large

import phi_lite as phi
from phi_lite_cpu import _native


def outcome(op, inputs, attrs, variant, threads=1):
    """A tuple of results, or the error's type and text."""
    (kernel,) = (k for k in phi.kernels(op, "cpu") if k.variant == variant)
    try:
        with phi.options(kernel=kernel, threads=threads):
            results = phi.run(op, *inputs, **attrs)
    except (phi.OutOfRangeError, phi.InvalidArgumentError) as error:
        return f"{type(error).__name__}: {error}"
    return results if isinstance(results, tuple) else (results,)


def same(got, expected, by_value=False):
    """Bit for bit; `by_value` lets NaNs, zeros and true bytes differ in their bits."""
    if isinstance(got, tuple) and isinstance(expected, tuple):
        return all(same(a, b, by_value) for a, b in zip(got, expected, strict=True))
    if not (isinstance(got, np.ndarray) and isinstance(expected, np.ndarray)):
        return type(got) is type(expected) and got == expected
    if (got.dtype, got.shape) != (expected.dtype, expected.shape) or not got.flags.c_contiguous:
        return False
    if by_value and got.dtype.kind == "b":
        return np.array_equal(got.view(np.uint8) != 0, expected.view(np.uint8) != 0)
    if by_value and got.dtype.kind not in "iu":
        return np.array_equal(got.astype(complex), expected.astype(complex), equal_nan=True)
    return got.tobytes() == expected.tobytes()


def is_within_promise(got, op, inputs, attrs):
    """A sum in float32 errs by at most 1e-5 of its magnitudes, and is then rounded to its dtype."""
    x, index, updates = inputs
    exact, sizes = (
        outcome(op, [of(x), index, of(updates)], attrs, "reference")[0]
        for of in (lambda a: a.astype(complex), lambda a: abs(a.astype(complex)))
    )
    limits = ml_dtypes.finfo(got.dtype)
    found = got.astype(complex)
    rounded = (exact if got.dtype.kind == "c" else exact.real).astype(got.dtype).astype(complex)
    allowed = 1e-5 * sizes + float(limits.eps) * abs(exact) + float(limits.smallest_subnormal)
    is_same = (found == rounded) | (np.isnan(found) & np.isnan(rounded))
    may_overflow = sizes > float(limits.max)
    return (is_same | may_overflow | (abs(found - exact) <= allowed)).all()


def agrees(got, expected, op, inputs, attrs):
    if same(got, expected, by_value=op == "gather_dot" or attrs.get("reduce", "set") != "set"):
        return True
    if op == "segment_softmax" and isinstance(got, tuple) and isinstance(expected, tuple):
        limits = ml_dtypes.finfo(got[0].dtype)
        relative = 1e-13 if limits.bits == 64 else 1e-5 + float(limits.eps)
        found, exact = got[0].astype(float), expected[0].astype(float)
        return np.allclose(found, exact, relative, float(limits.smallest_subnormal), equal_nan=True)
    adds = (op, attrs.get("reduce")) == ("scatter_nd", "add") and not isinstance(expected, str)
    is_narrow = inputs[0].dtype.name in ("float16", "bfloat16", "float32", "complex64")
    return adds and is_narrow and is_within_promise(got[0], op, inputs, attrs)


def raw(array):
    return array.view("V16" if array.itemsize == 16 else f"u{array.itemsize}")


def moved_onto(out, array, draw):
    """A copy of `array` in the memory of `out`, or `array` itself if it does not fit there."""
    if not (out.flags.c_contiguous and 0 < array.nbytes <= out.nbytes):
        return array
    start = int(draw.rng.integers((out.nbytes - array.nbytes) // array.itemsize + 1))
    memory = out.reshape(-1).view(np.uint8)[start * array.itemsize :][: array.nbytes]
    moved = memory.view(array.dtype).reshape(array.shape)
    raw(moved)[...] = raw(array)
    return moved


def check_out(draw, op, inputs, attrs, result, case):
    """`out=` is apart from the inputs, or is one of them, or shares memory with one, or both."""
    position, inputs = DATA_POSITIONS[op], list(inputs)
    data = inputs[position]
    like = data if isinstance(result, str) else result[0]
    if data.shape == like.shape and draw.chance(0.6):
        out = inputs[position] = draw.lay_out(data, broadcasts=False)
    else:
        out = draw.lay_out(draw.bits(like.shape, like.dtype), broadcasts=False)
    if draw.chance(0.4):
        other = int(draw.rng.integers(len(inputs)))
        inputs[other] = moved_onto(out, inputs[other], draw)
    elif out is inputs[position] and out.ndim and draw.chance(0.15):
        inputs[position] = out[::-1]
    copies = [raw(array).copy().view(array.dtype) for array in inputs]
    expected, before = outcome(op, copies, attrs, "native"), out.tobytes()
    with small_inputs_as_large() if draw.chance(0.6) else contextlib.nullcontext():
        got = outcome(op, inputs, {**attrs, "out": out}, "native", draw.pick([1, 2, 3, 8]))
    case = f"{case}, with out of strides {out.strides}"
    if isinstance(expected, str):
        assert got == expected and out.tobytes() == before, case
    else:
        by_value = attrs.get("reduce", "set") != "set"
        written = raw(out).copy().view(out.dtype)
        assert got[0] is out and same(written, expected[0], by_value), case


@np.errstate(all="ignore")
def check(seed):
    draw = Draw(seed)
    maker = MAKERS[seed % len(MAKERS)]
    op, (inputs, attrs) = maker.__name__, maker(draw)
    layouts = [(array.dtype.name, array.shape, array.strides) for array in inputs]
    expected = outcome(op, inputs, attrs, "reference")
    for isa in _native.supported_isas():
        case = f"seed {seed}, {isa}: {op} of {layouts} with {attrs}"
        with forced_isa(isa):
            plain = outcome(op, inputs, attrs, "native")
            assert agrees(plain, expected, op, inputs, attrs), case
            threads = draw.pick([1, 2, 3, 8])
            with small_inputs_as_large():
                as_large = outcome(op, inputs, attrs, "native", threads)
            assert same(as_large, plain), f"{case} differs as a large call on {threads} threads"
            if op in DATA_POSITIONS:
                check_out(draw, op, inputs, attrs, plain, case)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check(seed)
    print(f"{count} cases agree on {', '.join(_native.supported_isas())}")
