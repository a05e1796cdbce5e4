"""Runs the ops that only move data on float8, times, strings and records, which no kernel has.

The data is viewed as unsigned words, the op runs on those, and its results are viewed back. An
element that is no single word becomes a last axis of words. Where the op cannot carry such an
axis, it runs once for each word of the element.

A large table that is byte-swapped or misaligned goes the same way, so that a selection converts
only its result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...catalog.options import current_options
from ...model.dtypes import DType, kind_of, raw_kind
from ...model.errors import InvalidArgumentError
from ...model.raw_values import cast_exactly, fill_as, literal_dtype, read_literal
from ...model.schema import ArraySpec, Movement, RawCall, Schema, input_name
from .host_values import plain_array
from .operands import check_list, describe, host_backend, owner_of, spec_of
from .writes import OUT, are_same, require_fit, require_writable, split_out

if TYPE_CHECKING:
    from numpy.typing import NDArray

Run = Callable[..., Any]
_WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)} | {16: np.dtype("complex128")}
_MAX_RANK = 64
#: A smaller table is converted whole, and so gets the kernels of its own dtype.
_LARGE_TABLE_BYTES = 1 << 20


def data_positions(schema: Schema | None, count: int, attrs: dict[str, Any]) -> Sequence[int]:
    """Return the positions of the inputs whose elements a call only moves."""
    if schema is None or (movement := schema.traits.movement) is None:
        return ()
    if count < len(schema.inputs) or not movement.applies(**{**schema.attrs, **attrs}):
        return ()
    positions = [schema.inputs.index(name) for name in movement.data]
    return range(positions[0], count) if schema.traits.is_variadic else positions


def restore_results(
    schema: Schema, result: Any, dtypes: Sequence[DType | None], restore: Callable[..., Any]
) -> Any:
    """Apply `restore(output, dtype)` to each output that holds data of a raw dtype.

    `dtypes` has one entry for each data input. A variadic op gives one output for each.
    """
    assert schema.traits.movement is not None
    outputs = result if isinstance(result, tuple | list) else (result,)
    if not schema.traits.is_variadic:
        counts = schema.traits.movement.counts
        dtypes = [None if name in counts else dtypes[0] for name in schema.outputs]
    restored = tuple(
        output if output is None or dtype is None else restore(output, dtype)
        for output, dtype in zip(outputs, dtypes, strict=True)
    )
    return restored if outputs is result else restored[0]


def is_costly_to_convert(value: object) -> bool:
    """Return whether `value` is a large NumPy array that no kernel can read as it is."""
    if type(value) is not np.ndarray or value.nbytes < _LARGE_TABLE_BYTES:
        return False
    return kind_of(value.dtype) != "?" and not (value.dtype.isnative and value.flags.aligned)


def raw_host_call(
    schema: Schema | None, inputs: Sequence[Any], attrs: dict[str, Any]
) -> RawCall | None:
    """Return the checked call, if it moves a raw dtype and all its arrays are NumPy's."""
    if schema is not None and schema.traits.raw_call:
        return schema.traits.raw_call(inputs, attrs)
    positions = data_positions(schema, len(inputs), attrs)
    found = {position: literal_dtype(inputs[position]) for position in positions}
    dtypes = {position: dtype for position, dtype in found.items() if dtype is not None}
    if schema is None:
        return None
    for position in positions if _is_selection(schema) else ():
        # A pinned kernel may not take words.
        if is_costly_to_convert(inputs[position]) and current_options()["kernel"] is None:
            dtypes[position] = inputs[position].dtype
    if not dtypes:
        return None
    if not all(
        isinstance(owner, str) or owner is host_backend() for owner in map(owner_of, inputs)
    ):
        return None
    return RawHostCall(schema, inputs, attrs, positions, dtypes)


def _is_selection(schema: Schema) -> bool:
    """Return whether each result takes its elements from one input, in any byte order."""
    return schema.traits.movement is not None and len(schema.traits.movement.data) == 1


class RawHostCall:
    def __init__(
        self,
        schema: Schema,
        inputs: Sequence[Any],
        attrs: dict[str, Any],
        positions: Sequence[int],
        dtypes: dict[int, DType],
    ) -> None:
        assert schema.traits.movement is not None and schema.infer is not None
        self._schema, op = schema, schema.name
        self._movement: Movement = schema.traits.movement
        attrs, self._out = split_out(schema, attrs)
        #: The inputs that are viewed as words.
        self._raw = list(dtypes) if schema.traits.is_variadic else positions
        self._inputs, specs = self._read(inputs, dtypes)
        # The check sees the caller's shapes and dtypes, so its messages speak of those.
        checked, self._attrs = schema.normalise(specs, attrs)
        for position in () if _is_selection(schema) else self._raw:
            name, dtype = input_name(op, position), checked[position].dtype
            self._inputs[position] = cast_exactly(op, name, self._inputs[position], dtype)
        self._dtypes = [self._inputs[p].dtype if p in self._raw else None for p in positions]
        self._dtype = self._inputs[self._raw[0]].dtype
        self._word = _word(self._inputs[self._raw[0]])
        self._word_count = self._dtype.itemsize // self._word.itemsize

        result = schema.infer(*checked, **self._attrs)
        results = [result] if isinstance(result, ArraySpec) else list(filter(None, result))
        self._rank = len(results[0].shape) if results else 0
        if isinstance(self._out, np.ndarray):
            out = plain_array(op, OUT, self._out)
            require_fit(op, result.shape, result.dtype, out.shape, out.dtype)
            require_writable(op, out, out.shape, out.dtype)

        self._fill = None
        if (fill := self._movement.fill) is not None:
            value, native = self._attrs[fill], _native(self._dtype)
            value = fill_as(op, fill, value, native) if raw_kind(native) else np.asarray(value)
            self._fill = value.astype(self._dtype, copy=False)
        has_spare_axis = all(len(spec.shape) < _MAX_RANK for spec in [*specs, *results])
        self._is_one_call = self._word_count == 1 or (
            self._movement.takes_word_axis
            and has_spare_axis
            and (self._fill is None or not any(self._fill.tobytes()))
        )

    def first_call(self) -> tuple[list[Any], dict[str, Any]]:
        """Return the inputs and attributes of a call on words, which stands for this one."""
        return self._arguments(0)

    def run(self, run: Run) -> Any:
        out = self._out
        # The padding of a record may hold the fields that a view of it leaves out.
        is_direct = self._is_one_call and not _has_padding(self._dtype)
        is_direct = is_direct and self._dtype == _native(self._dtype)
        if out is not None and (is_direct or not isinstance(out, np.ndarray)):
            is_array = isinstance(out, np.ndarray)
            self._run_once(run, {OUT: _words(np.asarray(out), self._word) if is_array else out})
            return out
        if self._schema.traits.written and self._word_count and are_same(self._inputs[0], out):
            self._update_each_part(run)
            return out
        if self._is_one_call or self._schema.traits.is_variadic:
            words = self._run_once(run, {})
            result = restore_results(self._schema, words, self._dtypes, self._from_words)
        else:
            result = self._run_for_each_word(run)
        if out is None:
            return restore_results(self._schema, result, self._dtypes, _in_native_order)
        np.asarray(out)[...] = result
        return out

    def _update_each_part(self, run: Run) -> None:
        """Serve `out=x` by one call for each field or word. Only the first can meet an error."""
        x, *others = self._inputs
        for at, one in enumerate(others):  # a later call must not see what an earlier one wrote
            if isinstance(one, np.ndarray) and np.may_share_memory(one, x):
                others[at] = one.copy()
        words = [(self._word, at) for at in range(0, x.itemsize, self._word.itemsize)]
        for part in _fields(x.dtype, 0) if _has_padding(x.dtype) else words:
            inputs = [
                one.getfield(*part) if position in self._raw else one
                for position, one in enumerate([x, *others])
            ]
            run(self._schema.name, *inputs, **self._attrs, out=inputs[0])

    def _read(
        self, inputs: Sequence[Any], dtypes: dict[int, DType]
    ) -> tuple[list[Any], list[ArraySpec]]:
        op, is_variadic = self._schema.name, self._schema.traits.is_variadic
        arrays = [dtype for p, dtype in dtypes.items() if isinstance(inputs[p], np.ndarray)]
        like = (arrays or list(dtypes.values()))[0]
        values, origins = list(inputs), {}
        for position in self._raw:
            value, name = values[position], input_name(op, position)
            if not isinstance(value, np.ndarray):
                if isinstance(value, list | tuple) and like.names is None:  # a record is a tuple
                    check_list(op, name, value)
                value = read_literal(op, name, value, dtypes[position] if is_variadic else like)
                origins[position] = "list" if value.ndim else "scalar"
            if not _is_selection(self._schema):
                value = cast_exactly(op, name, value, _native(value.dtype))
            values[position] = value
        specs = list(map(spec_of, describe(op, values, None)[1]))
        for position in self._raw:
            array, origin = values[position], origins.get(position, "array")
            dtype = _word(array) if is_variadic else _native(array.dtype)
            specs[position] = ArraySpec(array.shape, dtype, origin)  # type: ignore[arg-type]
        return values, specs

    def _arguments(self, word: int | None) -> tuple[list[Any], dict[str, Any]]:
        """Return the call on one word of each element, or with `None` on all of them."""
        inputs, attrs = list(self._inputs), dict(self._attrs)
        for position in self._raw:
            array = inputs[position]
            unit = _word(array) if self._schema.traits.is_variadic else self._word
            inputs[position] = _words(array, unit) if word is None else _word_at(array, unit, word)
        if word is None and self._word_count > 1:
            for position in map(self._schema.inputs.index, self._movement.broadcast):
                inputs[position] = np.asarray(inputs[position], bool)[..., None]
        if self._fill is not None and self._movement.fill is not None:
            attrs[self._movement.fill] = _word_at(self._fill, self._word, word or 0)[()]
        return inputs, attrs

    def _call(self, run: Run, word: int | None, **out: Any) -> Any:
        inputs, attrs = self._arguments(word)
        return run(self._schema.name, *inputs, **attrs, **out)

    def _run_once(self, run: Run, out: dict[str, Any]) -> Any:
        try:
            return self._call(run, None, **out)
        except InvalidArgumentError as error:
            failure = error
        self._call(run, 0)  # A kernel's own message then has no axis of words in its shapes.
        raise failure

    def _from_words(self, words: NDArray[Any], dtype: DType) -> NDArray[Any]:
        if words.itemsize == dtype.itemsize:
            return words.view(dtype)
        elements = np.ascontiguousarray(words).view(dtype)
        is_flat = words.ndim == self._rank and not self._schema.traits.is_variadic
        return elements if is_flat else elements[..., 0]

    def _run_for_each_word(self, run: Run) -> Any:
        def allocate(words: NDArray[Any], dtype: DType) -> Any:
            return host_backend().empty(words.shape, dtype, 0)

        result = None
        for word in range(self._word_count):
            part = self._call(run, word)
            if result is None:
                result = restore_results(self._schema, part, self._dtypes, allocate)
            pairs = zip(result, part, strict=True) if type(part) is tuple else [(result, part)]
            for name, (whole, words) in zip(self._schema.outputs, pairs, strict=True):
                if whole is not None and name not in self._movement.counts:
                    _word_at(whole, self._word, word)[...] = words
        return result


def _native(dtype: DType) -> DType:
    # The byte order of its fields is part of a record.
    return dtype if dtype.isnative or raw_kind(dtype) == "V" else dtype.newbyteorder("=")


def _in_native_order(array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    return array.astype(_native(dtype), copy=False)


def _word(array: NDArray[Any]) -> DType:
    """Return the widest word that divides the elements, and at which a large array is aligned."""
    word = _WORDS[math.gcd(array.itemsize, max(_WORDS))]
    if array.nbytes < _LARGE_TABLE_BYTES or array.ndim == _MAX_RANK:
        return word
    if _words(array, word).flags.aligned:
        return word
    return _WORDS[math.gcd(word.itemsize, array.ctypes.data, *array.strides)]


def _words(array: NDArray[Any], word: DType) -> NDArray[Any]:
    # A last axis of length 1 lets NumPy change the size of the elements under any strides.
    return (array if array.itemsize == word.itemsize else array[..., None]).view(word)


def _word_at(array: NDArray[Any], word: DType, position: int) -> NDArray[Any]:
    return array.getfield(word, position * word.itemsize)


def _has_padding(dtype: DType) -> bool:
    fields = [dtype[name] for name in dtype.names or ()]
    is_dense = sum(field.itemsize for field in fields) == dtype.itemsize
    return bool(fields) and (not is_dense or any(_has_padding(field.base) for field in fields))


def _fields(dtype: DType, start: int) -> list[tuple[DType, int]]:
    """Return each stretch of a record that has no padding: a dtype of bytes, and its offset."""
    item = dtype.base
    if not _has_padding(item):
        return [(np.dtype(f"S{dtype.itemsize}"), start)] if dtype.itemsize else []
    assert item.names and item.fields
    return [
        part
        for at in range(start, start + dtype.itemsize, item.itemsize)
        for name in item.names
        for part in _fields(item[name], at + item.fields[name][1])
    ]
