"""Carries out checked calls: traces, conversions, conditions, verification and the fallback.

The native path calls a kernel itself when a call needs none of these.
"""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from math import prod
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy import ndarray

from ..catalog import table
from ..catalog.options import overriding
from ..model.dtypes import kind_of, name_of
from ..model.errors import InvalidArgumentError, OutOfRangeError
from ..model.kernel import Kernel
from ..model.place import HOST, Place
from ..model.schema import Shape
from ..plugin import transfer
from ..plugin.adapter import Adapter
from ..plugin.backend import Context
from ..trace import tracing
from ..tuning import store
from ..tuning.choices import Choice, Choices, Tiers, choices_for, with_kernel_on_trial
from ..tuning.records import CONTIGUOUS, STRIDED, Attrs, SizeClass, attrs_of, bucket_of
from . import selection
from .inputs import conversion, writes
from .inputs.call import Call
from .inputs.containers import pack
from .inputs.operands import describe, first_of, host_backend, map_outputs, owner_of, owners, unwrap
from .inputs.writes import copy_result, writable_view
from .launch import Launchable
from .selection import begin_fallback
from .verification import run_verified

_ROUTE_LIMIT = 1024
_routes: dict[Hashable, Route] = {}
table.on_change(_routes.clear)


class Route:
    """The kernels and conversions for one op, place, set of dtypes and options, for any shape.

    For a tuned op, `tuned` gives the route for each size class, with its `choice`.
    """

    def __init__(
        self,
        call: Call,
        options: Mapping[str, Any],
        adapter: Adapter | None,
        choice: Choice | None = None,
    ) -> None:
        self.call, self.options, self.adapter = call, options, adapter
        self.choice = choice
        self.choices: Choices | None = None
        self.size_class: SizeClass | None = None
        self._tuned: dict[Hashable, Route] = {}
        self._is_trial = False
        if choice is not None:
            self.tiers = choice.tiers
        else:
            tiers = selection.contenders(call, call.backend.name, options)
            self.tiers = with_kernel_on_trial(tiers) or tiers
            self._is_trial = self.tiers is not tiers
            if not self._is_trial:
                self.choices = choices_of(call, tiers, options)
        #: The kernel that wins whatever the data, if there is one.
        self.kernel = selection.certain_winner(self.tiers)
        # `kernel=` pins the caller's call, not the ones that the kernel makes in turn.
        self.is_pinned = options["kernel"] is not None
        inner = MappingProxyType({**options, "kernel": None}) if self.is_pinned else options
        device_adapter = None if call.backend.name == HOST else adapter
        self.ctx = call.backend.context_class(call.backend, call.place, inner, device_adapter)
        self.steps = conversion.steps_for(call, self.ctx)
        self._is_guarded = type(self.ctx).activate is not Context.activate
        self._writes = call.written
        self._is_scatter = call.schema is not None and bool(call.schema.traits.written)
        self._is_flat = call.schema is not None and call.schema.arrangement is not None
        self._library = None if adapter is None else adapter._native_library()

        #: The kernel's function, if `function(ctx, *inputs, **attrs)` is the whole call.
        self.function: Callable[..., Any] | None = None
        #: The launch of a native kernel that can take the caller's inputs as they are.
        self.launch = None
        function = None if self.kernel is None or self.kernel._contiguous else self.kernel._function
        if isinstance(function, Launchable):
            needs_only_numbers = all(call.inputs[step.position].is_number for step in self.steps)
            if needs_only_numbers and (adapter is None or self._library is not None):
                self.launch = function.prepare(self.ctx, self._library, call.dtypes)
                self._try_launch = partial(function.launch, self.launch)
        elif not (self.steps or adapter or self._is_guarded or self.is_pinned or options["verify"]):
            self.function = None if self._writes else function

    def tuned(
        self, arrays: Sequence[Any], shapes: tuple[Shape, ...] | None, attrs: Mapping[str, Any]
    ) -> Route:
        """Return the route for this call. Without `shapes`, no winner is put first."""
        if self.choices is None:
            return self
        size = None if shapes is None else size_key(arrays, shapes)
        values = attrs_of(attrs) if attrs else ()
        route = self._tuned.get((size, values))
        if route is None:
            size_class = None
            if shapes is not None and size is not None:
                size_class = size_class_of(self.call, arrays, shapes, values)
            route = Route(self.call, self.options, self.adapter, self.choices.at(size_class))
            route.choices, route.size_class = self.choices, size_class
            table.remember(self._tuned, (size, values), route, table.generation, _ROUTE_LIMIT)
        return route

    def run(
        self,
        inputs: tuple[Any, ...],
        attrs: dict[str, Any],
        arrays: Sequence[Any] | None = None,
        out: Any = None,
    ) -> Any:
        """Run a checked call on the caller's inputs, and return the caller's kind of array.

        `arrays` are the inputs after `unwrap` and `describe`, if those were needed for the check.
        `out` is a backend's array that takes the result instead.
        """
        if tracing.open_traces.get():
            with tracing.dispatching(self.call.op, self.call.place, self.kernel):
                return self._run(inputs, attrs, arrays, out)
        return self._run(inputs, attrs, arrays, out)

    def run_into(
        self,
        inputs: tuple[Any, ...],
        attrs: dict[str, Any],
        out: Any,
        arrays: Sequence[Any] | None = None,
    ) -> Any:
        """Run a checked call that has `out=`."""
        if self.adapter is not None and self.adapter._has_no_view(out):
            with writes.one_at_a_time(out):
                if arrays is not None and self.adapter._has_no_view(inputs[0]):
                    arrays = self.adapter.unwrap(inputs[0]), *arrays[1:]  # as it is by now
                result = self.run(inputs, attrs, arrays)
                return self.adapter._assign(self.call.op, inputs, result, out)
        self.run(inputs, attrs, arrays, writable_view(self.call, self.adapter, out))
        return self._written(out)

    def copy_into(self, result: Any, out: Any) -> Any:
        """End a call that has `out=`, and whose kernel made a new result."""
        self._copy(result, writable_view(self.call, self.adapter, out))
        return self._written(out)

    def on_host(self, arrays: Sequence[Any], attrs: Mapping[str, Any]) -> tuple[Route, list[Any]]:
        """Return the route of the same call on the host, and the inputs copied there."""
        values, kinds = list(arrays), list(self.call.inputs)
        for position, kind in enumerate(kinds):
            if kind.owner is self.call.backend:
                copy = self.ctx.copy_to_host(values[position])
                if position in self._writes:  # it may be a view, and read-only
                    copy = np.array(copy)
                (values[position],), (description,) = describe("", [copy], None)
                kinds[position] = description.kind
        call = self.call._replace(backend=host_backend(), place=Place(HOST), inputs=tuple(kinds))
        shapes = tuple([np.shape(value) for value in values])
        return route_for(call, self.options, None).tuned(values, shapes, attrs), values

    def _run(
        self, inputs: tuple[Any, ...], attrs: dict[str, Any], arrays: Sequence[Any] | None, out: Any
    ) -> Any:
        if self.launch is not None and not self.options["verify"]:
            result = self._try_launch(inputs, attrs, out)
            if result is not NotImplemented:
                return result if out is None else self._copy(result, out)
        adapter = self.adapter
        if arrays is None:
            arrays = unwrap(self.call.op, adapter, inputs)
        if self._writes:
            copied = [at for at in self._writes if adapter and adapter._has_no_view(inputs[at])]
            with writes.one_at_a_time(*[inputs[at] for at in copied]):
                result = self._execute_writing(inputs, arrays, attrs)
        elif self._is_guarded:
            with self.ctx.activate():
                result = self._execute(inputs, arrays, attrs, out)
        else:
            result = self._execute(inputs, arrays, attrs, out)
        if out is not None:
            return self._copy(result, out)
        if adapter is None:
            return result
        like = first_of(adapter, inputs)
        return map_outputs(lambda output: self._wrapped(output, like), result)

    def _execute_writing(
        self, inputs: tuple[Any, ...], arrays: Sequence[Any], attrs: dict[str, Any]
    ) -> Any:
        arrays = writes.writable_arrays(self.call, self.adapter, inputs, arrays)
        try:
            with self.ctx.activate():
                return self._execute(inputs, arrays, attrs, None)
        finally:  # a kernel that raised may have written too
            for position in self._writes:
                given = inputs[position]
                if self.adapter is not None and self.adapter._has_no_view(given):
                    values = self.adapter.wrap(arrays[position], given)
                    self.adapter._assign(self.call.op, inputs, values, given)
                elif self._is_callers(given):
                    self._written(given)

    def _execute(
        self, inputs: tuple[Any, ...], arrays: Sequence[Any], attrs: dict[str, Any], out: Any
    ) -> Any:
        is_update = out is not None and self._is_scatter and writes.are_same(arrays[0], out)
        kernel, converted = None, list(arrays)
        if is_update and (kernel := self._kernel_for_misaligned(out)):
            converted = conversion.apply([step for step in self.steps if step.position], arrays)
        elif self.tiers:
            converted = conversion.apply(self.steps, arrays)
            declared = self.call.grouped(converted) if self._is_flat else converted
            kernel = self.kernel or selection.choose(self.tiers, declared, attrs)
        if is_update:
            is_direct = not self.options["verify"] and converted[0] is arrays[0]
            function = kernel._function if kernel is not None and is_direct else None
            if getattr(function, "_takes_in_place", False):
                converted[0], attrs = out, {**attrs, "in_place": True}
            elif not isinstance(function, Launchable):
                return self._update_through_copy(arrays, attrs, out)
        if kernel is None:
            return self._fall_back(arrays, attrs)
        try:
            if self._writes:
                return self._run_writing_kernel(kernel, inputs, arrays, converted, attrs)
            return self._run_kernel(kernel, inputs, converted, attrs, out)
        except OutOfRangeError as error:
            conversion.raise_with_unsaturated_value(error, self.call, self.ctx, arrays)
            raise

    def _kernel_for_misaligned(self, x: Any) -> Kernel | None:
        """Return the NumPy kernel for `out=x`, if a built-in one would need an aligned copy."""
        if not isinstance(x, np.ndarray) or x.flags.aligned or x.dtype != self.call.dtypes[0]:
            return None
        if self.kernel is None or self.options["verify"]:
            return None
        for kernel, *_ in self.tiers:
            if getattr(kernel._function, "_takes_in_place", False):
                return kernel
            if not isinstance(kernel._function, Launchable):
                break
        return None

    def _update_through_copy(self, arrays: Sequence[Any], attrs: dict[str, Any], x: Any) -> Any:
        """Serve `out=x` with a kernel that makes a new result."""
        with writes.one_at_a_time(x):
            arrays = writes.snapshot(x), *arrays[1:]
            result = self._unwrapped(self._execute(arrays, arrays, attrs, None))
            copy_result(self.call.op, self.ctx, result, x, before=arrays[0])
        return x

    def _fall_back(self, arrays: Sequence[Any], attrs: dict[str, Any]) -> Any:
        begin_fallback(self.call, self.options)
        with writes.through_copies(self.call, self.ctx, arrays, self._writes) as copies:
            route, copies[:] = self.on_host(copies, attrs)
            return map_outputs(self._from_host, route._run(tuple(copies), attrs, copies, None))

    def _run_writing_kernel(
        self,
        kernel: Kernel,
        inputs: tuple[Any, ...],
        arrays: Sequence[Any],
        converted: list[Any],
        attrs: dict[str, Any],
    ) -> Any:
        call = self.call
        copied = [
            at
            for at in self._writes
            if converted[at] is not arrays[at] or writes.needs_contiguous_copy(kernel, arrays[at])
        ]
        with writes.through_copies(call, self.ctx, arrays, copied) as copies:
            for at in copied:
                copies[at] = converted[at] = writes.working_copy(call, at, copies[at])
            return self._run_kernel(kernel, inputs, converted, attrs, None)

    def _run_kernel(
        self,
        kernel: Kernel,
        inputs: tuple[Any, ...],
        arrays: list[Any],
        attrs: dict[str, Any],
        out: Any,
    ) -> Any:
        call = self.call
        tracing.note_kernel(kernel)
        if kernel._contiguous:
            arrays = [transfer.contiguous(call.backend, call.place, array) for array in arrays]
        if not (self.is_pinned or self.options["verify"]):
            return self._call(kernel, arrays, attrs, out)
        with overriding({"kernel": None}):
            if not self.options["verify"]:
                return self._call(kernel, arrays, attrs, out)
            run_kernel = partial(self._call_for_verification, kernel, inputs, arrays, attrs)
            return run_verified(
                kernel, self.ctx, call, arrays, attrs, run_kernel, self._unwrapped, self._is_trial
            )

    def _call_for_verification(
        self, kernel: Kernel, inputs: tuple[Any, ...], arrays: list[Any], attrs: dict[str, Any]
    ) -> Any:
        """Call the kernel as usual, but without `out`, which a wrong result must not reach."""
        result = NotImplemented if self.launch is None else self._try_launch(inputs, attrs, None)
        return self._call(kernel, arrays, attrs, None) if result is NotImplemented else result

    def _call(self, kernel: Kernel, arrays: list[Any], attrs: dict[str, Any], out: Any) -> Any:
        function: Any = kernel._function
        if Launchable in type(function).__mro__:  # `isinstance` is slow on abstract classes
            return function.run(self.ctx, self._library, arrays, attrs, out)
        declared = self.call.grouped(arrays) if self._is_flat else arrays
        if kernel._arrays is not None:
            is_callers = self.adapter is not None and self.adapter.name == kernel._arrays
            result = function.run(self.ctx, declared, attrs, keeps_results=is_callers)
            if is_callers:  # it has been through `Adapter._unshared`
                return result
        else:
            result = function(self.ctx, *declared, **attrs)
        return self.unshared(result, arrays) if out is None else result

    def unshared(self, result: Any, arrays: Sequence[Any]) -> Any:
        """Return a kernel's result, with a copy of each output that is or views an input."""
        backend = self.call.backend
        owner = owners.get(type(result)) or owner_of(result)
        if owner is backend or owner is self.adapter or (owner, backend.name) == ("subclass", HOST):
            view = result if owner is backend else self._unwrapped(result)
            for array in arrays:
                if array is not None and backend.may_share_memory(view, array):
                    return backend._copy_result(self.ctx, view)
        elif owner == "list" and type(result) is not range:
            outputs = [self.unshared(output, arrays) for output in result]
            return result if all(map(operator.is_, outputs, result)) else pack(result, outputs)
        return result

    def _copy(self, result: Any, out: Any) -> None:
        if result is not out:
            with self.ctx.activate():
                copy_result(self.call.op, self.ctx, self._unwrapped(result), out)

    def _written(self, out: Any) -> Any:
        if self.adapter is not None:
            self.adapter._mark_written(out)
            place = self.call.place
            if place.backend != HOST and self.adapter.stream(place) is None:
                self.call.backend.synchronize(place.device)  # the library reads on another stream
        return out

    def _wrapped(self, output: Any, like: Any) -> Any:
        assert self.adapter is not None
        return output if self._is_callers(output) else self.adapter.wrap(output, like)

    def _unwrapped(self, output: Any) -> Any:
        return self.adapter.unwrap(output) if self.adapter and self._is_callers(output) else output

    def _is_callers(self, output: Any) -> bool:
        """Return whether the kernel has made `output` in the caller's library."""
        return self.adapter is not None and owner_of(output) is self.adapter

    def _from_host(self, output: Any) -> Any:
        array = np.asarray(output)
        if kind_of(array.dtype) == "?":
            raise InvalidArgumentError(
                f"{self.call.op}: the {HOST} kernel returned {reprlib.repr(output)}, which cannot "
                f"go to {self.call.place}. Return an array of numbers, or a tuple of them."
            )
        return self.ctx.copy_from_host(array)


def route_for(call: Call, options: Mapping[str, Any], adapter: Adapter | None) -> Route:
    # By identity where a value need not be hashable. The route keeps those values alive.
    words: list[object] = [call.op, id(call.backend), call.place.device, id(options), id(adapter)]
    words += call.key_dtype, call.dtypes, id(call.schema)
    for kind in call.inputs:
        words += id(kind.owner), kind.dtype, kind.needs_copy
    key = tuple(words)
    route = _routes.get(key)
    if route is None:
        generation = table.generation
        route = Route(call, options, adapter)
        table.remember(_routes, key, route, generation, _ROUTE_LIMIT)
    return route


#: native/size_classes.hpp packs a size class into 64 bits.
MOST_NATIVE_INPUTS = 9


def choices_of(call: Call, tiers: Tiers, options: Mapping[str, Any]) -> Choices | None:
    return choices_for(
        *(call.op, call.backend.name, call.dtype_name, tuple(map(name_of, call.dtypes))),
        *(tiers, options),
        lambda: store.environment_of(call.backend, call.place, options["threads"]),
    )


def size_key(arrays: Sequence[Any], shapes: Sequence[Shape]) -> int | None:
    """Return a number that tells size classes apart, or `None` if some size is not known yet.

    This is on the path of each call, where making a `SizeClass` would cost three times as much.
    """
    key = 0
    try:
        for shape in shapes:
            size = prod(shape)  # type: ignore[arg-type]
            key = key << 7 | (size + (size >> 1)).bit_length()
    except TypeError:
        return None
    for array in arrays:
        if not array.flags.c_contiguous if type(array) is ndarray else _is_strided(array):
            return ~key
    return key


def size_class_of(
    call: Call, arrays: Sequence[Any], shapes: Sequence[Shape], attrs: Attrs
) -> SizeClass:
    buckets = tuple([bucket_of(prod(shape)) for shape in shapes])  # type: ignore[arg-type]
    # The native path sees no strides of a backend that is written in Python.
    is_strided = any(
        call.backend.name == HOST or call.backend._native_library(type(array)) is not None
        for array in filter(_is_strided, arrays)
    )
    return SizeClass(buckets, STRIDED if is_strided else CONTIGUOUS, None, attrs)


def _is_strided(array: Any) -> bool:
    return not getattr(getattr(array, "flags", None), "c_contiguous", True)
