"""Dtype names, in every spelling that the array libraries use."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .errors import InvalidArgumentError, did_you_mean

if TYPE_CHECKING:
    from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]

ALL_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
#: What NumPy makes of a Python number, by kind.
DEFAULT_DTYPES: dict[str, DType] = {
    "b": np.dtype("bool"),
    "i": np.dtype("int64"),
    "f": np.dtype("float64"),
    "c": np.dtype("complex128"),
}
#: The raw kind of every float8 dtype.
FLOAT8 = "8"
_UNSIZED = {
    "int": "'int32' or 'int64'",
    "long": "'int32' or 'int64'",
    "uint": "'uint32' or 'uint64'",
    "float": "'float32' or 'float64'",
    "complex": "'complex64' or 'complex128'",
}


@lru_cache(maxsize=256)
def name_of(dtype: DType) -> str:
    """Return `dtype.name`, which NumPy takes microseconds to build."""
    return dtype.name


@lru_cache(maxsize=256)
def kind_of(dtype: DType) -> str:
    """Return `b`, `i`, `u`, `f` or `c` for the supported dtypes, and `?` for the rest."""
    name = name_of(dtype)
    return kind_named(name) if name in ALL_DTYPES else "?"


def kind_named(name: str) -> str:
    """Return the kind of a name in `ALL_DTYPES`."""
    return "f" if name == "bfloat16" else name[0]


@lru_cache(maxsize=256)
def raw_kind(dtype: DType) -> str:
    """Return the kind of a dtype that no kernel has but whose bytes are its whole value, or "".

    That is `FLOAT8`, or NumPy's letter: `M` and `m` for times, `U` and `S` for strings of a fixed
    width, and `V` for records.
    """
    if name_of(dtype).startswith("float8_"):
        return FLOAT8
    if dtype.kind == "V":
        return (
            "V"
            if issubclass(dtype.type, np.void) and dtype.itemsize and not dtype.hasobject
            else ""
        )
    return dtype.kind if dtype.kind in "MmUS" else ""


def advice_for(dtype: DType) -> str | None:
    """Return what to do with an array of a dtype that no kernel can be registered for."""
    if kind_of(dtype) != "?":
        return None
    if kind := raw_kind(dtype):
        ways = {FLOAT8: "Cast it to float32", "M": "View it as int64", "m": "View it as int64"}
        arrays = "NumPy, PyTorch, JAX or CuPy" if kind == FLOAT8 else "NumPy"
        return (
            f"Only the ops that just move data take {dtype}, and only among {arrays} arrays: "
            f"none counts or reduces it. {ways.get(kind, 'Pass a field or a comparison of it')}."
        )
    if dtype.hasobject:
        return (
            "Its elements are references, which phi-lite does not move. Pass an array of numbers "
            "or of strings of a fixed width, as np.array(x.tolist()) makes."
        )
    return "Cast the input to one of those dtypes."


def canonical_name(dtype: Any) -> str:
    """Return the name in `ALL_DTYPES` of a string or of a NumPy, CuPy or torch dtype."""
    if dtype is int or dtype is float or dtype is complex:
        dtype = dtype.__name__
    if isinstance(dtype, str) and dtype in _UNSIZED:
        raise InvalidArgumentError(
            f"dtype {dtype!r} has no size that C++ and NumPy agree on. Write {_UNSIZED[dtype]}."
        )
    name = dtype if isinstance(dtype, str) and dtype in ALL_DTYPES else _spelled_name(dtype)
    if name not in ALL_DTYPES:
        raise InvalidArgumentError(
            f"dtype {dtype!r} is not supported.{did_you_mean(name, ALL_DTYPES)} "
            f"The dtypes are: {', '.join(ALL_DTYPES)}."
        )
    return name


def _spelled_name(dtype: Any) -> str:
    if dtype is None:  # NumPy would read it as float64
        return "None"
    try:
        return name_of(np.dtype(dtype))
    except (TypeError, ValueError, SyntaxError):
        return str(dtype).rpartition(".")[2]  # "torch.float32"


def canonical_names(dtypes: Any) -> tuple[str, ...]:
    """Return one dtype, several or `"all"` as names in the order of `ALL_DTYPES`."""
    if isinstance(dtypes, str) and dtypes == "all":
        return ALL_DTYPES
    several = isinstance(dtypes, Iterable) and not isinstance(dtypes, str | type)
    names = {canonical_name(dtype) for dtype in (dtypes if several else [dtypes])}
    return tuple(name for name in ALL_DTYPES if name in names)


def as_dtype(dtype: Any) -> DType:
    """Return the native-endian NumPy dtype for any spelling of a supported one."""
    return _dtype_named(name_of(dtype) if isinstance(dtype, np.dtype) else canonical_name(dtype))


@lru_cache(maxsize=64)
def _dtype_named(name: str) -> DType:
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(canonical_name(name))


def stored_index(array: NDArray[Any]) -> tuple[Any, ...]:
    """Return the index that keeps one element of each broadcast axis."""
    return (*(slice(None) if stride else slice(1) for stride in array.strides), ...)


def cast_host_array(array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Return an aligned copy as `dtype`, in which broadcast axes stay broadcast."""
    stored = array[stored_index(array)]
    with np.errstate(all="ignore"):
        values = stored.astype(dtype)
    if name_of(array.dtype) == "uint64" and name_of(dtype) == "int64":
        # Wrapped around, a huge index would pass for one that counts from the end.
        np.copyto(values, np.iinfo(np.int64).max, where=values < 0)
    return values if values.shape == array.shape else np.broadcast_to(values, array.shape)
