"""The functions that register things. Each validates first and changes the table last."""

from __future__ import annotations

import dataclasses
import inspect
import math
import numbers
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

from ..model.dtypes import canonical_names, kind_named
from ..model.errors import InvalidArgumentError, RegistrationError
from ..model.kernel import (
    Kernel,
    call_problem,
    input_names,
    is_conditional,
    mismatch,
    replaces,
    signature_of,
)
from ..model.origin import origin_of
from ..model.schema import Schema, Tolerance, Traits, table_name
from ..plugin.adapter import Adapter
from ..plugin.backend import INTERFACE_VERSION, Backend
from . import discovery, table
from .functions import OpFunction
from .library_kernels import LibraryKernel, library_condition
from .namespaces import namespace_of

Function = TypeVar("Function", bound=Callable[..., Any])


def register_kernel(
    name: str,
    backend: str,
    dtypes: Any,
    *,
    arg_dtypes: Mapping[str, Any] | None = None,
    when: Callable[..., object] | None = None,
    min_size: int = 0,
    contiguous: bool = False,
    variant: str | None = None,
    priority: int = 0,
    arrays: Literal["torch"] | None = None,
) -> Callable[[Function], Function]:
    """Decorate `f(ctx, *inputs, **attrs)` as a kernel of the op `name`, new or not.

    Args:
        dtypes: one, several or `"all"`: those of the op's key input.
        arg_dtypes: such as `{"index": "int32"}`. Other calls pass the kernel over.
        when: `when(*inputs, **attrs)` is asked on each call. If false, the kernel is passed over.
        min_size: the kernel is passed over unless some input has this many elements. Under
            `accelerate`, smaller calls then cost no Python, which a `when` would.
        contiguous: if true, the inputs are put in C order first.
        variant: a label that `options(variant=...)` can prefer.
        priority: of the kernels that accept a call, the highest wins. Built-in ones are below 0.
        arrays: with `"torch"`, the kernel and its `when` get tensors that view the caller's
            memory, and it returns tensors.

    Kernels may share a name, as those from one factory do. For the dtypes that they share, a
    kernel replaces an earlier one of the same module and qualified name only in these cases:

    - The earlier one came from an earlier run of the module or the notebook cell.
    - It came from another cell, or from this one before an edit, and the function was defined
      again. A lambda, a partial, a callable object or a function called `_` must instead have the
      same condition, and the same priority or `variant`.
    - The two would clash, and are functions. Other callables raise `RegistrationError`.
    """
    who = f"register_kernel({name!r})"
    _require(who, "name", name, isinstance(name, str) and bool(name), "an op's name")
    _require(who, "backend", backend, _is_identifier(backend), "a name such as 'cpu' or 'cuda'")
    _require(who, "when", when, when is None or callable(when), "a function or None")
    _require(who, "min_size", min_size, type(min_size) is int and min_size >= 0, "0 or more")
    _require(who, "contiguous", contiguous, isinstance(contiguous, bool), "True or False")
    _require(who, "variant", variant, isinstance(variant, str | None), "a string or None")
    _require(who, "priority", priority, type(priority) is int, "an integer")
    _require(who, "arg_dtypes", arg_dtypes, isinstance(arg_dtypes, Mapping | None), "a dict")
    _require(who, "arrays", arrays, arrays is None or arrays == "torch", '"torch" or None')
    key_dtypes = _dtype_names(who, dtypes)
    conditions = {arg: _dtype_names(who, value) for arg, value in (arg_dtypes or {}).items()}
    condition = _from_size(min_size, when) if min_size else when

    def decorate(function: Function) -> Function:
        _require(who, "the kernel", function, callable(function), "a function")
        discovery.load_builtins()
        code = getattr(inspect.unwrap(function), "__code__", None)
        source = f"{code.co_filename}:{code.co_firstlineno}" if code else _caller()[1]
        op, is_all = table_name(name), isinstance(dtypes, str) and dtypes == "all"
        traits = table.schemas[op].traits if is_all and op in table.schemas else Traits()
        kernel = Kernel(
            op=op,
            backend=backend_name(backend),
            dtypes=tuple(one for one in key_dtypes if kind_named(one) in traits.kinds),
            variant=variant,
            priority=priority,
            source=source,
            _function=function if arrays is None else LibraryKernel(function, arrays),
            _arg_dtypes=conditions,
            _when=library_condition(condition, arrays) if arrays and condition else condition,
            _contiguous=contiguous,
            _signature=signature_of(function),
            _when_signature=None if when is None else signature_of(when),
            _origin=origin_of(function, sys._getframe(1)),
            _arrays=arrays,
            _min_size=min_size,
        )
        with table.lock:
            _require_fit(kernel, table.schemas.get(kernel.op))
            table.put(table.kernels, kernel.op, (*_without_replaced(kernel), kernel))
        return function

    return decorate


def _from_size(least: int, when: Callable[..., object] | None) -> Callable[..., object]:
    def condition(*inputs: Any, **attrs: Any) -> object:
        arrays = [one for value in inputs for one in (value if type(value) is list else [value])]
        shapes = [one.shape for one in arrays if hasattr(one, "shape")]
        is_small = all(math.prod(shape) < least for shape in shapes)
        return not is_small and (when is None or when(*inputs, **attrs))

    return condition


def define_op(
    name: str,
    *,
    inputs: Sequence[str],
    outputs: Sequence[str] = ("out",),
    attrs: Mapping[str, Any] | None = None,
    key: str | None = None,
    check: Callable[..., Mapping[str, Any] | None] | None = None,
    infer: Callable[..., Any] | None = None,
    tolerance: Tolerance | Callable[..., Tolerance | None] | None = None,
    gradient: Callable[..., Any] | None = None,
    cases: Callable[..., Any] | None = None,
    doc: str = "",
    waits: bool | Callable[..., bool] = True,
    symbolic: Sequence[str] | None = None,
    optional: Sequence[str] = (),
    mutates: Sequence[str] = (),
    lists: Sequence[str] = (),
) -> Callable[..., Any]:
    """Give the op `name` a schema, which every backend shares, and return the op's function.

    A name such as `"mylib::rms_norm"` cannot clash with another library's.

    Args:
        inputs, outputs: their names, in order. Several outputs are returned as a tuple, and none
            as `None`.
        attrs: each attribute's default, or `...` if it must be given. An array that needs a
            gradient is refused as an attribute.
        key: the input whose dtype picks the kernel; by default, the first that is not optional.
        check: `check(*specs, **attrs)` sees an `ArraySpec` per input and raises on a bad call.
            It may return a dict that gives inputs the dtype they must arrive in, and attributes
            their normalised values. Its answer is cached for each shape, so it must depend on
            nothing else.
        infer: `infer(*specs, **attrs)` gives an `ArraySpec` for each output of a checked call.
        tolerance: `(rtol, atol)` if kernels may differ; `"rounding"` for sums, where a kernel's
            error against a float64 run may be a few times the reference's; or `f(dtype, **attrs)`
            giving one of those or `None`. By default results agree bit for bit.
        gradient: `gradient(call)` gives `backward`, or `None` if this call has no gradient.
            `call` has `needs` and `shapes` (one for each input; under `torch.compile`, sizes may be
            symbols), the normalised `attrs`, and `xp`, the module of the caller's arrays.
            `backward` takes each output's gradient by position: `None` for an integer or absent
            output, zeros for an unused one. Its keyword-only parameters name the inputs and
            outputs to keep for it. It gives each input's gradient or `None`, which may have the
            broadcast shape and the promoted dtype. For a list input, each of these is a list.
            Complex gradients follow PyTorch's convention, under JAX too.
        cases: `cases(dtype, rng)` yields the op's `phi_lite.testing.Case`s for one key dtype.
        doc: the meaning, for `phi-lite show`.
        waits: whether a call may make the host wait for the device, or `f(**attrs)` giving that.
            `torch.compile` keeps a call that may wait out of its CUDA graphs.
        symbolic: the attributes that `check` and `infer` only pass on, so that `torch.compile`
            need not compile again for each value.
        optional: the inputs that may be `None`, which is their default.
        mutates: the inputs that the kernel writes to.
        lists: the inputs that are lists or tuples of arrays. Kernels and rules get a list.
    """
    who = f"define_op({name!r})"
    _require(who, "name", name, isinstance(name, str) and bool(name), "an op's name")
    is_free = not namespace_of(name)
    _require(who, "name", name, is_free, "in a namespace of your own, as in 'mylib::add'")
    _require(who, "attrs", attrs, isinstance(attrs, Mapping | None), "a dict of defaults")
    for label, given in ("inputs", inputs), ("outputs", outputs):
        is_list = isinstance(given, list | tuple) and all(map(_is_identifier, given))
        expected = "a list of one or more names" if label == "inputs" else "a list of names"
        _require(who, label, given, is_list and (bool(given) or label == "outputs"), expected)
    for label, given in ("optional", optional), ("mutates", mutates), ("lists", lists):
        are_inputs = isinstance(given, list | tuple) and all(name in inputs for name in given)
        _require(who, label, given, are_inputs, f"a list of names from {list(inputs)}")
    required = [name for name in inputs if name not in optional]
    _require(who, "optional", optional, bool(required), "without the input that picks the kernel")
    arguments = [*inputs, *(attrs or ())]
    are_distinct = len(set(arguments)) == len(arguments) and all(map(_is_identifier, arguments))
    _require(who, "inputs and attrs", arguments, are_distinct, "distinct names")
    _require(who, "outputs", outputs, len(set(outputs)) == len(outputs), "distinct names")
    _require(who, "doc", doc, isinstance(doc, str), "a string")
    _require(who, "key", key, key is None or key in required, f"one of {required}")
    for label, rule in dict(check=check, infer=infer, gradient=gradient, cases=cases).items():
        _require(who, label, rule, rule is None or callable(rule), "a function or None")
    for label, rule in ("check", check), ("infer", infer):
        if rule and (problem := mismatch(signature_of(rule), len(inputs), attrs or ())):
            raise RegistrationError(
                f"{who}: {label} gets a spec for each of {list(inputs)} and the attributes "
                f"{list(attrs or ())} by keyword, but {problem}."
            )
    bounds = tolerance if isinstance(tolerance, tuple) else ()
    is_pair = len(bounds) == 2 and all(
        isinstance(b, numbers.Real) and float(b) >= 0 for b in bounds
    )
    is_named = isinstance(tolerance, str) and tolerance == "rounding"
    is_tolerance = tolerance is None or is_pair or is_named or callable(tolerance)
    expected = '(rtol, atol), "rounding", a function or None'
    _require(who, "tolerance", tolerance, is_tolerance, expected)
    is_rule = isinstance(waits, bool) or callable(waits)
    _require(who, "waits", waits, is_rule, "True, False or a function")
    symbolic = () if symbolic is None else symbolic
    are_attrs = isinstance(symbolic, list | tuple) and all(n in [*(attrs or ())] for n in symbolic)
    _require(who, "symbolic", symbolic, are_attrs, f"a list of names from {list(attrs or ())}")
    module, source = _caller()
    schema = Schema(
        name=name,
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        attrs=dict(attrs or {}),
        key=key or required[0],
        check=check,
        infer=infer,
        tolerance=tolerance,
        gradient=gradient,
        cases=cases,
        doc=inspect.cleandoc(doc),
        module=module,
        source=source,
        waits=waits,
        symbolic=tuple(symbolic),
        traits=Traits(),
        optional=tuple(name for name in inputs if name in optional),
        mutates=tuple(name for name in inputs if name in mutates),
        lists=tuple(name for name in inputs if name in lists),
    )
    with table.lock:
        earlier = table.schemas.get(table_name(name))
        if earlier is not None and earlier.module != schema.module:
            if earlier.traits.is_built_in:
                raise RegistrationError(
                    f"{who} at {schema.source}: {earlier.name} is a built-in op. Give yours a "
                    f"namespace, as in 'mylib::{earlier.name}', or register only a kernel for it."
                )
            raise RegistrationError(
                f"{who} at {schema.source}: the op is already defined at {earlier.source}. "
                "Choose another name, or register only a kernel for it."
            )
        if earlier is None:  # on a reload, the kernels are about to be replaced too
            for kernel in table.kernels.get(name, ()):
                _require_fit(kernel, schema)
        table.put(table.schemas, name, schema)
        function: Callable[..., Any] = OpFunction(schema)
        table.put(table.functions, name, function)
    return function


def set_traits(op: str, traits: Traits) -> None:
    """Set the private traits of a built-in op."""
    table.put(table.schemas, op, dataclasses.replace(table.schemas[op], traits=traits))


def register_backend(backend: Backend) -> None:
    """Add a kind of device. Every op then runs on it, at first through the CPU fallback."""
    _require_interface("register_backend", backend, Backend)
    discovery.load_builtins()
    with table.lock:
        for other in table.backends.values():
            if {backend.name, *backend.aliases} & {other.name, *other.aliases}:
                _require_same_class("backend", backend, other)
        table.put(table.backends, backend.name, backend)


def register_adapter(adapter: Adapter) -> None:
    """Let another library's arrays go into every op, and come back as the same kind."""
    _require_interface("register_adapter", adapter, Adapter)
    discovery.load_builtins()
    with table.lock:
        if adapter.name in table.adapters:
            _require_same_class("adapter", adapter, table.adapters[adapter.name])
        table.put(table.adapters, adapter.name, adapter)


@contextmanager
def sandbox() -> Iterator[None]:
    """Undo on exit whatever any thread registers inside. For tests and notebooks."""
    discovery.load()
    with table.restored_on_exit():
        yield


def backend_name(spelling: str) -> str:
    """Return a backend's registered name, given an alias or the name in any letter case."""
    spelling = spelling.lower()
    return next((b.name for b in [*table.backends.values()] if spelling in b.aliases), spelling)


def _without_replaced(new: Kernel) -> Iterator[Kernel]:
    """Yield the op's kernels that `new` does not replace, or raise if one clashes with `new`."""
    for old in table.kernels.get(new.op, ()):
        shared = [d for d in old.dtypes if d in new.dtypes] if old.backend == new.backend else []
        if not shared:
            yield old
        elif replaces(new, old):
            if rest := tuple(dtype for dtype in old.dtypes if dtype not in shared):
                yield dataclasses.replace(old, dtypes=rest)
        elif old.priority != new.priority or is_conditional(old) or is_conditional(new):
            yield old
        else:
            raise RegistrationError(
                f"{new.op} already has a {new.backend} kernel for {', '.join(shared)} at priority "
                f"{new.priority}.\n  first:  {old.source}\n  second: {new.source}\n"
                "  Give one a higher priority, other dtypes or a `when`."
            )


def _require_fit(kernel: Kernel, schema: Schema | None) -> None:
    if schema is not None and (problem := call_problem(kernel, len(schema.inputs), schema.attrs)):
        raise RegistrationError(f"{schema.signature} passes ctx and each argument, but {problem}.")
    if kernel._signature is not None and not kernel._signature.parameters:
        raise RegistrationError(
            f"{kernel.op}: the kernel at {kernel.source} must take (ctx, *inputs, **attrs)."
        )
    known = schema.inputs if schema else input_names(kernel)
    for argument in kernel._arg_dtypes:
        if argument not in known:
            raise RegistrationError(
                f"{kernel.op}: arg_dtypes of the kernel at {kernel.source} names {argument!r}, "
                f"which is no input. The inputs are: {', '.join(known)}."
            )


def _require_interface(who: str, plugin: Any, base: type) -> None:
    expected = f"an instance of a subclass of phi_lite.{base.__name__}"
    _require(who, "the argument", plugin, isinstance(plugin, base), expected)
    aliases = getattr(plugin, "aliases", ())
    _require(who, "aliases", aliases, isinstance(aliases, tuple | list), "a tuple of names")
    for name in getattr(plugin, "name", None), *aliases:
        is_name = isinstance(name, str) and name.isidentifier() and name == name.lower()
        _require(who, "name", name, is_name, "a lower-case identifier")
    version: Any = getattr(plugin, "interface_version", None)
    is_version = type(version) is int and version >= 1
    _require(who, "interface_version", version, is_version, f"set, today to {INTERFACE_VERSION}")
    if version != INTERFACE_VERSION:
        raise RegistrationError(
            f"{plugin.name} needs version {version} of the plugin interface, and this phi-lite "
            f"has version {INTERFACE_VERSION}. Upgrade phi-lite or the plugin, whichever is older."
        )


def _require_same_class(what: str, new: Backend | Adapter, old: Backend | Adapter) -> None:
    """Raise unless `new` is a reload of the class that already has the name."""
    new_class, old_class = (f"{type(p).__module__}.{type(p).__qualname__}" for p in (new, old))
    if new_class != old_class or new.name != old.name:
        raise RegistrationError(
            f"The {what} {new.name!r} ({new_class}) shares a name with the {what} "
            f"{old.name!r} ({old_class}). Rename one, or uninstall one."
        )


def _require(who: str, argument: str, value: object, is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise RegistrationError(f"{who}: {argument} must be {expected}, not {value!r}.")


def _is_identifier(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier()


def _dtype_names(who: str, dtypes: Any) -> tuple[str, ...]:
    try:
        found = canonical_names(dtypes)
    except InvalidArgumentError as error:
        raise RegistrationError(f"{who}: {error}") from None
    _require(who, "dtypes", dtypes, bool(found), "one dtype, several or 'all'")
    return found


def _caller() -> tuple[str, str]:
    """Return the module and the `file:line` of the caller's caller."""
    frame = sys._getframe(2)
    return frame.f_globals.get("__name__", ""), f"{frame.f_code.co_filename}:{frame.f_lineno}"
