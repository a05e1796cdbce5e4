"""PyTorch's type promotion, done before a kernel of a pointwise op sees its arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ..aten.operators import NUMBERS
from .ops import DeviceCall
from .results import TensorSpec

_HALVES = torch.float16, torch.bfloat16


class Promotion(NamedTuple):
    #: By position, the dtype in which the kernel gets each tensor, or number in a tensor's place.
    dtypes: Mapping[int, Any]
    #: If the call must run in float32, the half-precision dtype of its result.
    narrowed: Any = None

    def on_meta(self, call: DeviceCall) -> DeviceCall:
        """Return a call with the dtypes that the kernel gets, by which it is chosen."""
        args = list(call.args)
        for position, dtype in self.dtypes.items():
            args[position] = torch.empty((), dtype=dtype, device="meta")
        return call._replace(args=tuple(args))


def promotion_of(call: DeviceCall, expected: Any) -> Promotion:
    op, args = call.op, call.args
    given = [at for at in op.tensor_positions if args[at] is not None]
    typed = op.with_numbers_as_tensors(args) if not op.operands else args
    dtypes = {at: getattr(typed[at], "dtype", call.dtype) for at in given}
    operands = [args[at] for at in op.operands if args[at] is not None]
    if not any(isinstance(one, torch.Tensor) for one in operands):
        return Promotion(dtypes)
    common, narrowed = _common_dtype(operands), None
    result = expected.dtype if isinstance(expected, TensorSpec) and not op.changed else None
    if result is not None and _category(result) > max(_category(common), 1):
        common = result  # such as the sine or the true quotient of integers
    half = common if op.changed else result
    # PyTorch does not round the number in `x * 1e-8` to half precision, and neither may we.
    if half in _HALVES and any(_may_round(args[at], half) for at in given if at in op.operands):
        common, narrowed = torch.float32, half
    return Promotion({at: common if at in op.operands else dtypes[at] for at in given}, narrowed)


def _common_dtype(operands: list[Any]) -> Any:
    """Tensors with axes decide, then those without, then numbers, unless of a higher category."""
    tensors = [one for one in operands if isinstance(one, torch.Tensor)]
    ordered = sorted(tensors, key=lambda tensor: tensor.dim() == 0)
    so_far = torch.empty(ordered[0].shape[:1], dtype=ordered[0].dtype, device="meta")
    for one in [*ordered[1:], *(one for one in operands if isinstance(one, NUMBERS))]:
        so_far = so_far.new_empty(so_far.shape, dtype=torch.result_type(so_far, one))
    return so_far.dtype


def _category(dtype: Any) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype is not torch.bool)


def _may_round(value: Any, dtype: Any) -> bool:
    if isinstance(value, torch.Tensor):  # one with no axes counts as a number
        return not value.dim() and value.dtype is not dtype
    return bool(torch.tensor(value, dtype=torch.float64, device="cpu").to(dtype).item() != value)
