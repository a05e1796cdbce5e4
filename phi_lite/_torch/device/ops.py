"""What a device needs to know of an op, beyond its schema, and one call of it."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch._C import _dispatch_has_kernel_for_dispatch_key as has_torch_kernel

from ..aten.operators import PREFIX, Operator, key_dtype, tensors_in
from .devices import Device

#: The keys under which PyTorch writes an op in terms of other ops.
EXPLICIT_KEYS = "CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd"
IMPLICIT_KEY = "CompositeImplicitAutograd"

#: PyTorch has one definition of these for all devices, which ours cannot use. Those in the first
#: line pick their code by the device, and the others reach a tensor's memory by its address.
_TAKEN_WHOLE = re.compile(
    r"aten::(_?convolution|convolution_backward|conj_physical_|mode\.values"
    r"|_reshape_from_tensor|_saturate_weight_to_fp16|_sobol_engine_\w+|choose_qparams_optimized"
    r"|fbgemm_.+|range\.out_)"
)

#: These write `self` without reading it.
_OVERWRITE = {"fill_", "zero_", "bernoulli_", "cauchy_", "exponential_", "geometric_"}
_OVERWRITE |= {"log_normal_", "normal_", "random_", "uniform_"}
#: The arguments of a pointwise op that take no part in type promotion.
_UNPROMOTED = "condition", "mask"
#: Of the arguments that a schema calls Scalar, those that do.
_PROMOTED_SCALARS = "self", "other", "exponent", "min", "max", "x", "n"


class _Serving(threading.local):
    def __init__(self) -> None:
        #: The ops whose kernels this thread is in. Their own calls of these ops pass them over.
        self.ops: set[str] = set()
        #: How many of this thread's calls have fallen back.
        self.fallbacks = 0


serving = _Serving()


def is_whole(name: str) -> bool:
    """Return whether a device serves the op as one call, and not as PyTorch's pieces of it."""
    return bool(has_torch_kernel(name, "CPU") or _TAKEN_WHOLE.fullmatch(name))


class Op(Operator):
    """One overload, of ATen or of any other library of PyTorch."""

    def __init__(self, overload: Any) -> None:
        super().__init__(overload.name(), overload)
        self._arguments = overload._schema.arguments
        self.is_pointwise = torch.Tag.pointwise in overload.tags
        self.is_in_place = self.base.endswith("_") and self.written == ["self"]
        self.outs = [argument.name for argument in self._arguments if argument.is_out]
        self.has_tensor_keywords = any(
            argument.kwarg_only and "Tensor" in str(argument.type) for argument in self._arguments
        )
        self.unread = [*self.outs, "self"] if self.base in _OVERWRITE else self.outs
        #: The positions of the arguments that PyTorch promotes to one dtype.
        self.operands = [
            position
            for position, name in enumerate(self.positional)
            if self.is_pointwise
            and name not in _UNPROMOTED
            and (position in self.tensor_positions or name in _PROMOTED_SCALARS)
        ]

    @cached_property
    def composite_key(self) -> str | None:
        """The key of PyTorch's definition in terms of other ops, if the CPU runs that too."""
        if is_whole(self.name):
            return None
        keys = *EXPLICIT_KEYS, IMPLICIT_KEY
        return next((key for key in keys if has_torch_kernel(self.name, key)), None)

    @cached_property
    def functional(self) -> Op | None:
        """For an in-place or `out` form, the op that returns the same values."""
        if not self.outs and not self.is_in_place:
            return None
        inputs = _types_of(argument for argument in self._arguments if not argument.is_out)
        base = self.base.removesuffix("_") if self.is_in_place else self.base
        return next(
            (op for op in self._overloads(base) if _types_of(op._arguments) == inputs), None
        )

    @cached_property
    def with_tensors(self) -> Op | None:
        """For an op such as `eq.Scalar`, the overload that takes tensors for its numbers."""
        if self.changed or set(self.operands) <= set(self.tensor_positions):
            return None
        wanted = [
            (name, kind.replace("number", "Tensor") if position in self.operands else kind)
            for position, (name, kind) in enumerate(_types_of(self._arguments))
        ]
        found = (op for op in self._overloads(self.base) if _types_of(op._arguments) == wanted)
        return next((op for op in found if op is not self), None)

    def _overloads(self, base: str) -> list[Op]:
        packet = getattr(torch.ops.aten, base, None) if self.name.startswith(PREFIX) else None
        overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
        ops = [op_of(one) for one in overloads if torch._C._dispatch_has_kernel(one.name())]
        return [op for op in ops if not op.changed]

    def with_numbers_as_tensors(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return arguments for a call from Python, where few ops take a number for a tensor."""
        numbers = self.numbers_for_tensors(args)
        is_primitive = self.name.startswith("prims::")
        if not numbers or is_primitive or torch._C._should_allow_numbers_as_tensors(self.base):
            return args
        first, converted = next(tensors_in(args), None), list(args)
        for at in numbers:
            if first is None:
                converted[at] = torch.tensor(args[at], device="cpu")
            else:
                dtype = torch.result_type(first, args[at])
                converted[at] = torch.scalar_tensor(args[at], dtype=dtype, device=first.device)
        return tuple(converted)


def _types_of(arguments: Iterable[Any]) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in arguments]


@cache
def op_of(overload: Any) -> Op:
    return Op(overload)


class DeviceCall(NamedTuple):
    """The arguments are in their places, with defaults filled in."""

    op: Op
    device: Device
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def tensors(self) -> list[Any]:
        return list(tensors_in((*self.args, *self.kwargs.values())))

    def written(self) -> list[Any]:
        if self.op.is_in_place and isinstance(self.args[0], torch.Tensor):
            return [self.args[0]]
        arguments = self.op.by_name(self.args, self.kwargs)
        return list(tensors_in([arguments[name] for name in self.op.changed]))

    def read(self) -> list[Any]:
        arguments = self.op.by_name(self.args, self.kwargs).items()
        return list(tensors_in([value for name, value in arguments if name not in self.op.unread]))

    def as_functional(self) -> DeviceCall:
        """Return the call that computes what this in-place or `out` form writes."""
        op = self.op.functional
        assert op is not None
        kwargs = {name: self.kwargs[name] for name in op.keywords} if self.op.outs else self.kwargs
        return DeviceCall(op, self.device, self.args, kwargs)

    def is_upload(self) -> bool:
        """Return whether the op only makes up values, like `fill_` and `arange`.

        To compute those on the host costs no more than `.to(device)`, so it is no fallback.
        """
        return not self.op.is_random and all(tensor.is_cpu for tensor in self.read())

    @property
    def dtype(self) -> Any:
        return key_dtype(self.args, self.kwargs)


class _Declined:
    def __repr__(self) -> str:
        return "DECLINED"


#: What a way of serving a call returns when it leaves the call to the next way.
DECLINED: Any = _Declined()
