"""Reads a `message` that returns `x_j`, or a weight times `x_j`, however it is written.

Its syntax tree is evaluated with `Rows` in the place of `x_j`. The tree may hold only what cannot
have a side effect, so a call can be declined at any point.
"""

from __future__ import annotations

import ast
import functools
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from ..aten.translations import DeclinedError
from .edges import NARROW, UNUSUAL, WIDE_FLOATS, Rows, checked, is_plain, reduced
from .recognition import syntax_of

OTHER_MESSAGE = "its message is not a weight times x_j"
_RESHAPES = "view", "reshape", "unsqueeze"


@functools.lru_cache(maxsize=1024)
def simple_body(code: CodeType) -> list[ast.stmt] | None:
    """Return the statements of a `message`, if `evaluate` can run them."""
    tree = syntax_of(code)
    return tree.body if tree and all(map(_is_simple, tree.body)) else None


def _is_simple(node: ast.AST) -> bool:
    match node:
        case ast.Name():
            return True
        case ast.Return(ast.expr() as value) | ast.Assign([ast.Name()], value):
            return _is_simple(value)
        case ast.BinOp(left, ast.Mult(), right):
            return _is_simple(left) and _is_simple(right)
        case ast.Call(ast.Attribute(value, name), sizes, []) if name in _RESHAPES:
            return _is_simple(value) and all(_integer(size) is not None for size in sizes)
        case ast.Compare(ast.Name(), [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
            return True
        case ast.IfExp(ast.Compare() as test, body, other):
            return all(map(_is_simple, [test, body, other]))
        case ast.If(ast.Compare() as test, body, other):
            # One branch is enough, since the other may be for edge features that are not given.
            branches = [all(map(_is_simple, branch)) for branch in (body, other)]
            return _is_simple(test) and any(branches)
    return False


def _integer(node: ast.expr) -> int | None:
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
            return -value
    return None


def evaluate(body: list[ast.stmt], arguments: dict[str, Any]) -> Rows:
    """Return the messages that `body` makes of its arguments."""
    names, pending = dict(arguments), body[::-1]
    while pending:
        match pending.pop():
            case ast.If(test, first, other) if _is_simple(test):
                pending += (first if _value(test, names) else other)[::-1]
            case ast.Assign([ast.Name(name)], value) if _is_simple(value):
                names[name] = _value(value, names)
            case ast.Return(ast.expr() as value) if _is_simple(value):
                if isinstance(rows := _value(value, names), Rows):
                    return rows
                break
            case _:
                break
    raise DeclinedError(OTHER_MESSAGE)


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    match node:
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Compare(left, [operator], _):
            return (_value(left, names) is None) == isinstance(operator, ast.Is)
        case ast.IfExp(test, first, other):
            return _value(first if _value(test, names) else other, names)
        case ast.Call(ast.Attribute(owner, name), sizes) if is_plain(
            weight := _value(owner, names)
        ):
            return getattr(weight, name)(*map(_integer, sizes))
        case ast.BinOp(left, _, right):
            factors = _value(left, names), _value(right, names)
            rows, weight = factors if isinstance(factors[0], Rows) else factors[::-1]
            if is_plain(rows) and is_plain(weight):
                return rows * weight
            if isinstance(rows, Rows) and rows.weight is None and is_plain(weight):
                return rows._replace(weight=weight)
    raise DeclinedError(OTHER_MESSAGE)


def aggregate(rows: Rows, targets: Tensor, size: int, reduce: str, axis: int) -> Tensor:
    """Return what the layer's aggregation makes of the messages, whose edges lie along `axis`."""
    x, sources, weight = rows
    inputs = [x] if weight is None else [x, weight]
    dtype = torch.promote_types(x.dtype, inputs[-1].dtype)
    has_gradients = torch.is_grad_enabled()
    if not all(one.is_floating_point() and one.device == targets.device for one in inputs):
        raise DeclinedError(UNUSUAL)
    # The gradient of x is a sum too, and in the dtype of x.
    if dtype not in WIDE_FLOATS or (x.itemsize < 4 and x.requires_grad and has_gradients):
        raise DeclinedError(NARROW)
    # Our gradient is no faster, and is shared evenly among the edges that tie. Where the result is
    # 0, PyTorch also gives a share to its initial zero, and torch_scatter always picks one edge.
    if reduce in ("min", "max") and has_gradients and any(one.requires_grad for one in inputs):
        raise DeclinedError("min and max are fused only with no gradient")
    if weight is not None:
        weight = _as_prefix(weight, x.shape, len(sources), axis).to(dtype)
    sources, targets = checked(sources, x.shape[axis]), checked(targets, size)
    out = reduced(Rows(_axis_first(x, axis).to(dtype), sources, weight), targets, size, reduce)
    # The layer's result is never a view, even where moving the axis back leaves it contiguous.
    return out.movedim(0, axis).clone(memory_format=torch.contiguous_format) if axis else out


def _as_prefix(weight: Tensor, shape: torch.Size, edges: int, axis: int) -> Tensor:
    """Turn a weight that broadcasts with the messages into one that `gather_reduce` takes."""
    padded = [*[1] * (len(shape) - weight.dim()), *weight.shape]
    if not 0 < weight.dim() <= len(shape) or padded[axis] != edges:
        raise DeclinedError(UNUSUAL)
    own, wanted = ([*sizes[:axis], *sizes[axis + 1 :]] for sizes in (padded, shape))
    while own and own[-1] == 1:
        own.pop()
    if own != wanted[: len(own)]:
        raise DeclinedError(UNUSUAL)
    return _axis_first(weight.view(padded) if axis else weight, axis).reshape(edges, *own)


def _axis_first(tensor: Tensor, axis: int) -> Tensor:
    """Move `axis` to the front. The flattening makes the gradient contiguous, as the layer's is."""
    return tensor.flatten().view(tensor.shape).movedim(axis, 0) if axis else tensor
