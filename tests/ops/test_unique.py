import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import COMPLEXES, layouts, numpy_unique, random_bits, seeds, shapes
from support.targets import assert_same

import phi_lite as phi

ALL = {"return_index": True, "return_inverse": True, "return_counts": True}
flags = st.fixed_dictionaries(dict.fromkeys(ALL, st.booleans()))


@settings(max_examples=25)
@given(shape=shapes(), has_axis=st.booleans(), flags=flags, layouts=layouts(1), rng=seeds)
def test_unique_agrees_with_loops(target, shape, has_axis, flags, layouts, rng):
    axis = 0 if has_axis and shape else None
    for dtype in target.dtypes():
        if dtype not in COMPLEXES:
            x = random_bits(rng, shape, dtype)
            target.agrees_with_oracle("unique", x, axis=axis, layouts=layouts, **flags)


def test_the_first_zero_and_the_first_nan_stand_for_all(target):
    x = np.array([[1, 1, 1, -0.0], [0.0, np.nan, 1, 1], [1, 1, -np.nan, -np.inf]])
    assert_same(target.run("unique", x), [-np.inf, -0.0, 1, np.nan])
    rows = np.array([[np.nan, 1], [0.0, 2], [-np.nan, 1], [-0.0, 2], [np.nan, 0], [np.inf, 3]])
    expected = rows[[1, 5, 4, 0]], [1, 5, 4, 0], [3, 0, 3, 0, 2, 1], [2, 1, 1, 2]
    assert_same(target.run("unique", rows, axis=0, **ALL), expected)


def keys_of(kind, rng, n):
    wide = rng.integers(-(2**63), 2**63 - 1, n, endpoint=True)
    small = rng.integers(-n // 4, n // 4, n)
    return {
        "small": lambda: small,
        "wide": lambda: wide[rng.integers(n, size=n)],
        "few wide": lambda: wide[rng.integers(900, size=n)],
        "few wide, then many": lambda: np.where(np.arange(n) < 0.8 * n, wide[small % 9], wide),
        "sorted": lambda: np.sort(wide),
        "half equal": lambda: np.where(small < 0, 2**63 - 1, wide),
        "high bits": lambda: small << 45,
        "ends": lambda: np.append(small, [2**63 - 1, -(2**63)]),
        "every magnitude": lambda: wide >> small % 64,
        "floats": lambda: np.where(small % 5, rng.standard_normal(n), np.nan).astype("float32"),
        "rows": lambda: rng.integers(-9, 9, (n // 8, 3)),
        "wide rows": lambda: wide[rng.integers(20, size=(n // 8, 3))],
        "long rows": lambda: np.eye(200, dtype="uint8")[small[:500] % 150],
    }[kind]()


@pytest.mark.parametrize(
    "kind",
    [
        *("small", "wide", "few wide", "few wide, then many", "sorted", "half equal", "high bits"),
        *("ends", "every magnitude", "floats", "rows", "wide rows", "long rows"),
    ],
)
def test_many_keys_agree_with_numpy(target, kind):
    x = keys_of(kind, np.random.default_rng(0), 100_000)
    axis = 0 if x.ndim > 1 else None
    assert_same(target.run("unique", x, axis=axis, **ALL), numpy_unique(x, axis))


def test_bad_arguments(target):
    x = np.ones((2, 3), "int32")
    target.refuses("axis is 1. Use None for distinct values, or move", "unique", x, axis=1)
    target.refuses("axis is 2, but x has rank 2", "unique", x, axis=2)
    target.refuses("axis is 0, but x has rank 0. Leave it out", "unique", np.array(1), axis=0)
    target.refuses("return_counts must be True or False, not 1", "unique", x, return_counts=1)
    target.refuses("complex numbers have no order", "unique", x.astype("complex64"))


WORDS = ["b", "", "ab", "a", "a\0b", "abc" * 30, "abc" * 29 + "abd", "z"]
TIMES = ["2024-02-29", "NaT", "1969-12-31", "1970-01-01"]
POOLS = [
    np.array([*WORDS, "é", "\U0001f600", "Ā"]),
    np.array(WORDS, ">U4"),
    np.array([*map(str.encode, WORDS), b"\xff", b"\x80a"]),
    np.array(TIMES, "datetime64[ns]"),
    np.array(TIMES, ">M8[D]"),
    np.array([-(2**63), 2**63 - 1, 1 - 2**63, 0]).view("timedelta64[s]"),
]


@pytest.mark.parametrize("pool", POOLS, ids=lambda pool: pool.dtype.str)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (40,), (30, 2)])
def test_times_and_strings_agree_with_numpy(pool, shape):
    x = pool[np.random.default_rng(0).integers(len(pool), size=(*shape, 2))][..., 0]
    native = x.astype(x.dtype.newbyteorder("="))
    assert_same(phi.unique(x, **ALL), np.unique(native, **ALL))
    assert_same(phi.run("unique", x), np.unique(native, **ALL)[0])
    if shape:  # NumPy's own rows would keep NaT apart
        values, codes = np.unique(native, return_inverse=True)
        rows, *others = numpy_unique(codes, 0)
        assert_same(phi.unique(x, axis=0, **ALL), (values[rows], *others))


def test_lists_of_times_and_strings():
    assert phi.unique(["b", "aa", "b"]).tolist() == ["aa", "b"]
    assert phi.unique(np.ndarray(3, "S0")).tolist() == [b""]
    day = datetime.date(2024, 2, 29)
    assert phi.unique([day, day]).tolist() == [day]
    assert "uint32" in str(phi.explain("unique", np.array(["a"])))
    with pytest.raises(phi.InvalidArgumentError, match=r"unique: x holds \['a', 1\]"):
        phi.unique(["a", 1])
    with pytest.raises(phi.InvalidArgumentError, match="axis is 1, but x has rank 1"):
        phi.unique(["a"], axis=1)
