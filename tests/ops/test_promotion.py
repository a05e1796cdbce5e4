"""Which dtype two inputs meet in, and how a scalar takes an array's."""

import itertools

import numpy as np
import pytest
from support.arrays import BFLOAT16, DTYPES
from support.targets import assert_same

MASK = np.array([True, False])
CODES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "bf", "f4", "f8", "c8", "cG"]
# The Array API standard's table, and the 16-bit floats. Rows and columns follow CODES.
TABLE = """
b1 .  .  .  .  .  .  .  .  .  .  .  .  .  .
.  i1 i2 i4 i8 i2 i4 i8 .  .  .  .  .  .  .
.  i2 i2 i4 i8 i2 i4 i8 .  .  .  .  .  .  .
.  i4 i4 i4 i8 i4 i4 i8 .  .  .  .  .  .  .
.  i8 i8 i8 i8 i8 i8 i8 .  .  .  .  .  .  .
.  i2 i2 i4 i8 u1 u2 u4 u8 .  .  .  .  .  .
.  i4 i4 i4 i8 u2 u2 u4 u8 .  .  .  .  .  .
.  i8 i8 i8 i8 u4 u4 u4 u8 .  .  .  .  .  .
.  .  .  .  .  u8 u8 u8 u8 .  .  .  .  .  .
.  .  .  .  .  .  .  .  .  f2 f4 f4 f8 c8 cG
.  .  .  .  .  .  .  .  .  f4 bf f4 f8 c8 cG
.  .  .  .  .  .  .  .  .  f4 f4 f4 f8 c8 cG
.  .  .  .  .  .  .  .  .  f8 f8 f8 f8 cG cG
.  .  .  .  .  .  .  .  .  c8 c8 c8 cG c8 cG
.  .  .  .  .  .  .  .  .  cG cG cG cG cG cG
"""
BY_CODE = dict(zip(CODES, DTYPES, strict=True))
PROMOTED = dict(
    zip(itertools.product(DTYPES, DTYPES), map(BY_CODE.get, TABLE.split()), strict=True)
)


def telling_value(dtype):
    """One that a wrong cast would change."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min or np.iinfo(dtype).max
    return {"b": True, "c": 1.5 - 2j}.get(dtype.kind, -1.5)


@pytest.mark.parametrize("first", DTYPES, ids=str)
def test_two_arrays_promote_by_the_table(target, first):
    for second in DTYPES:
        x, y = (np.full(2, telling_value(dtype), dtype) for dtype in (first, second))
        if (promoted := PROMOTED[first, second]) is None:
            target.refuses(f"x is {first} and y is {second}", "where", MASK, x, y)
        else:
            expected = [telling_value(first), telling_value(second)]
            assert_same(target.run("where", MASK, x, y), expected, promoted)


@pytest.mark.parametrize(
    ("first", "second", "cast"),
    [("int32", "float32", "x.astype('float32')"), ("float16", "bool", "y.astype('float16')")],
)
def test_a_refused_mix_names_the_cast(target, first, second, cast):
    target.refuses(cast, "where", MASK, np.ones(2, first), np.ones(2, second))


def test_a_0d_array_is_no_scalar(target):
    result = target.run("where", MASK, np.ones(2, "float32"), np.array(0.1, "float64"))
    assert_same(result, [1, 0.1], "float64")


def scalar_uses(target, dtype, scalar):
    """Calls whose result is `[1, scalar]`, one for each place that takes a scalar."""
    ones = np.ones(2, dtype)
    calls = [
        ("where", (MASK, ones, scalar), {}),
        ("where", (~MASK, scalar, ones), {}),
        ("gather_nd", (ones, np.array([[0], [9]])), {"mode": "fill", "fill_value": scalar}),
        ("masked_select_static", (ones, MASK), {"size": 2, "fill_value": scalar}),
        ("masked_scatter", (ones, ~MASK, scalar), {}),
        ("scatter_nd", (ones, np.array([[1]]), scalar), {}),
    ]
    return [call for call in calls if target.has(call[0])]


@pytest.mark.parametrize(
    ("dtype", "scalar", "value"),
    [
        ("float16", 0.1, 0.0999755859375),
        ("float16", 1e6, np.inf),
        ("float32", -1e300, -np.inf),
        ("float32", -0.0, -0.0),
        ("float32", np.float64(0.5), 0.5),
        ("float32", 3, 3.0),
        (BFLOAT16, 0.1, 0.10009765625),
        ("complex64", 2, 2 + 0j),
        ("uint8", 255, 255),
        ("uint8", np.int64(7), 7),
        ("int8", -128, -128),
        ("int32", True, 1),
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("bool", 0, False),
    ],
    ids=str,
)
def test_a_scalar_takes_the_dtype_of_the_array(target, dtype, scalar, value):
    for op, inputs, attrs in scalar_uses(target, dtype, scalar):
        result = target.run(op, *inputs, **attrs)
        assert_same(result[0] if isinstance(result, tuple) else result, [1, value], dtype)


@pytest.mark.parametrize(
    ("dtype", "scalar", "message"),
    [
        ("uint8", 300, "holds 300, outside the range of uint8, 0 to 255"),
        ("uint8", np.int64(-1), "holds -1, outside the range of uint8"),
        ("int64", 2**63, "outside the range of int64"),
        ("bool", 2, "holds 2, outside the range of bool, 0 to 1"),
        ("int32", 1.0, "holds 1.0, which int32 cannot take"),
        ("float32", 1j, "holds 1j, which float32 cannot take"),
    ],
)
def test_a_scalar_that_does_not_fit_is_refused(target, dtype, scalar, message):
    for op, inputs, attrs in scalar_uses(target, dtype, scalar):
        target.refuses(message, op, *inputs, **attrs)


@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [(1, 2, "int64"), (1, 2.5, "float64"), (True, False, "bool"), (1j, 2, "complex128")],
)
def test_two_scalars_give_the_default_dtype(target, x, y, dtype):
    assert_same(target.run("where", MASK, x, y), [x, y], dtype)
