"""What an op takes and gives, checked once for every backend."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from .arrangement import Arrangement
from .dtypes import DType, as_dtype
from .errors import InvalidArgumentError, RegistrationError, did_you_mean

Shape = tuple[int | None, ...]
#: `(rtol, atol)`, or the tolerance of `dispatch.comparison`.
Tolerance = tuple[float, float] | Literal["rounding"]


class ArraySpec(NamedTuple):
    """What checks and shape rules see of an array. A size of `None` is not known yet."""

    shape: Shape
    dtype: DType
    #: What the caller passed.
    origin: Literal["array", "scalar", "list"] = "array"
    #: For a scalar, the dtype that the caller's library gives a number of its kind.
    default_dtype: DType | None = None


class Movement(NamedTuple):
    """How an op copies elements as raw bytes, which lets it take dtypes that no kernel has."""

    #: The inputs whose elements are moved. They meet in one dtype, unless the op is variadic.
    data: tuple[str, ...]
    #: The attribute that holds one more element.
    fill: str | None = None
    #: The outputs that hold no data.
    counts: tuple[str, ...] = ()
    #: Whether a last axis that is added to the data comes through whole and in order.
    takes_word_axis: bool = True
    #: The masks that broadcast with the data, and so need that axis too.
    broadcast: tuple[str, ...] = ()
    #: `applies(**attrs)` is false for a call that computes.
    applies: Callable[..., bool] = lambda **_: True


class RawCall(Protocol):
    """A call on a dtype that no kernel has, which calls on other dtypes stand for."""

    def first_call(self) -> tuple[list[Any], dict[str, Any]]:
        """Return the inputs and attributes of the first of those."""

    def run(self, run: Callable[..., Any]) -> Any: ...


class Traits(NamedTuple):
    """The facts about a built-in op that `define_op` has no public argument for."""

    is_built_in: bool = False
    #: The kinds of key dtype that the op takes, which is what `dtypes="all"` then means.
    kinds: str = "biufc"
    #: `default_size(op, inputs)` reads the attribute `size` from the data, where it is `None`.
    default_size: Callable[[str, Sequence[Any]], int] | None = None
    #: The capsule of the C++ version of `check`, which lets a new shape skip Python.
    native_check: object | None = None
    #: `largest_integer(*shapes, **attrs)` bounds the indices and counts that a call gives.
    largest_integer: Callable[..., int] | None = None
    #: `waits_by_shape(*shapes, **attrs)` refines `waits`.
    waits_by_shape: Callable[..., bool] | None = None
    #: Whether a call takes `out=`.
    takes_out: bool = False
    #: Whether the last input is any number of arrays, which may come in a container.
    is_variadic: bool = False
    #: Whether the number of results follows from the inputs. Their unknown sizes are then equal.
    has_variable_outputs: bool = False
    #: `output_names(**attrs)` names the results, if flags choose them. A lone one is no tuple.
    output_names: Callable[..., tuple[str, ...]] | None = None
    #: Set for an op that only moves data.
    movement: Movement | None = None
    #: For an op that computes on raw dtypes: `raw_call(inputs, attrs)` gives a `RawCall` or `None`.
    raw_call: Callable[..., RawCall | None] | None = None
    #: The input whose values are written into the key input, and so take its dtype.
    written: str = ""
    #: The index that may come as a tuple of arrays, one for each axis.
    coordinates: str = ""
    #: Pairs of an input and what to write for a tuple of arrays there.
    tuple_advice: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Schema:
    """The arguments of `define_op`, which documents them."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any]
    key: str
    check: Callable[..., Mapping[str, Any] | None] | None
    infer: Callable[..., Any] | None
    tolerance: Tolerance | Callable[..., Tolerance | None] | None
    gradient: Callable[..., Any] | None
    cases: Callable[..., Any] | None
    doc: str
    module: str
    source: str
    waits: bool | Callable[..., bool]
    symbolic: tuple[str, ...]
    traits: Traits
    optional: tuple[str, ...] = ()
    mutates: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    #: For the schema of a `FlatOp`: how its inputs are grouped, and the schema that it came from.
    arrangement: Arrangement | None = None
    declared: Schema | None = None

    @property
    def signature(self) -> str:
        """The op's signature as text, such as `count_nonzero(x, *, axis=None)`."""
        if self.declared is not None:
            return self.declared.signature
        inputs = [f"{name}=None" if name in self.optional else name for name in self.inputs]
        attrs = [
            name if value is ... else f"{name}={value!r}" for name, value in self.attrs.items()
        ]
        attrs += ["out=None"] if self.traits.takes_out else []
        return f"{self.name}({', '.join([*inputs, *(['*', *attrs] if attrs else [])])})"

    def bind(
        self, inputs: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Move the inputs that were passed by name to their positions."""
        attrs = dict(keywords)
        for name in self.inputs[: len(inputs)]:
            if name in attrs:
                raise self._misuse(f"{name} was passed twice, by position and by name.")
        for name in self.inputs[len(inputs) :]:
            if name not in attrs and name not in self.optional:
                raise self._misuse(f"the input {name} is missing.")
            inputs += (attrs.pop(name, None),)
        return inputs, attrs

    def require_inputs(self, count: int) -> None:
        if count < len(self.inputs):
            raise self._misuse(f"the input {self.inputs[count]} is missing.")
        if count > len(self.inputs) and not self.traits.is_variadic:
            raise self._misuse(f"got {count} inputs by position, but takes {len(self.inputs)}.")

    def normalise(
        self, specs: Sequence[ArraySpec], given: Mapping[str, Any]
    ) -> tuple[tuple[ArraySpec, ...], dict[str, Any]]:
        """Check a call, and return the inputs and attributes as a kernel is to get them."""
        attrs = {**self.attrs, **given}
        for name, value in attrs.items():
            if name not in self.attrs:
                hint = did_you_mean(name, [*self.attrs, *self.inputs])
                raise self._misuse(f"there is no argument {name!r}.{hint}")
            if value is ...:
                raise self._misuse(f"the attribute {name} is missing.")
        self.require_inputs(len(specs))
        checked = list(specs)
        changes = self.check(*specs, **attrs) if self.check else None
        if changes is None:
            return tuple(specs), attrs
        if type(changes) is not dict and not isinstance(changes, Mapping):
            raise self._bad_check(f"{changes!r}. It must raise, or return None or a dict.")
        for name, value in changes.items():
            if name in attrs:
                attrs[name] = value
            elif name in self.inputs:
                position = self.inputs.index(name)
                shape, dtype, origin, default_dtype = specs[position]
                if value is not dtype:
                    dtype = value if isinstance(value, np.dtype) else as_dtype(value)
                    checked[position] = ArraySpec(shape, dtype, origin, default_dtype)
            else:
                raise self._bad_check(f"{name!r}, which is no argument of {self.signature}.")
        return tuple(checked), attrs

    def may_wait(self, attrs: Mapping[str, Any]) -> bool:
        """Return whether a call may make the host wait for the device."""
        return bool(self.waits(**{**self.attrs, **attrs}) if callable(self.waits) else self.waits)

    def tolerance_for(self, dtype: DType, attrs: Mapping[str, Any]) -> Tolerance | None:
        """Return the tolerance of a checked call with this key dtype, or `None` for equal bits."""
        found = self.tolerance(dtype, **attrs) if callable(self.tolerance) else self.tolerance
        if isinstance(found, str | numbers.Number) and found != "rounding":
            raise RegistrationError(
                f"{self.name}: the tolerance of the schema at {self.source} returned {found!r}. "
                'It must return (rtol, atol), "rounding" or None.'
            )
        return found

    def _bad_check(self, returned: str) -> RegistrationError:
        return RegistrationError(
            f"{self.name}: the check of the schema at {self.source} returned {returned}"
        )

    def _misuse(self, problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self.name}: {problem} Call it as {self.signature}.")


#: The schemas by op. Only `catalog.table` changes this.
schemas: dict[str, Schema] = {}


class FlatOp(str):
    """An op's name, in a call whose inputs `dispatch.inputs.containers` has flattened.

    It is a string so that it passes through `Adapter.call`, and it brings the schema that fits.
    """

    schema: Schema

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (self.schema.name,)


def table_name(op: str) -> str:
    """Return the name under which the table holds `op`: `phi::take` is a spelling of `take`."""
    if isinstance(op, str) and op.startswith("phi::"):
        schema = schemas.get(op.removeprefix("phi::"))
        if schema is not None and schema.traits.is_built_in:
            return schema.name
    return op


def schema_named(op: str) -> Schema | None:
    """Return the schema for a call of `op`, which is a name as the table holds it."""
    return op.schema if type(op) is FlatOp else schemas.get(op)


def input_name(op: str, position: int) -> str:
    """Return the name by which a message calls an input of `op`."""
    return input_name_in(schema_named(op), position)


def input_name_in(schema: Schema | None, position: int) -> str:
    names = schema.inputs if schema else ()
    if schema and schema.traits.is_variadic and position >= len(names) - 1:
        return f"{names[-1]}[{position - len(names) + 1}]"
    return names[position] if position < len(names) else f"input {position}"
