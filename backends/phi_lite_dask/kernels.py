"""The kernel table. Each kernel builds a graph with `ops/`, which imports Dask."""

from __future__ import annotations

import importlib
from typing import Any

import phi_lite as phi

#: By module of `ops/`, the ops for which it has a function `op(options, *inputs, **attrs)`.
_OPS = {
    "count_nonzero": ["count_nonzero"],
    "edges": ["gather_reduce", "gather_dot", "segment_softmax"],
    "gather": ["gather_nd", "take"],
    "mask": ["masked_select", "boolean_mask", "compress"],
    "segment_reduce": ["segment_reduce"],
    "unique": ["unique"],
    "where": ["where", "where_grad"],
    "where_index": ["where_index", "nonzero"],
}


def _register(module: str, op: str) -> None:
    def kernel(ctx: phi.Context, *inputs: Any, **attrs: Any) -> Any:
        build = getattr(importlib.import_module(f".ops.{module}", __package__), op)
        return build(ctx.options, *inputs, **attrs)

    kernel.__name__ = kernel.__qualname__ = op
    phi.register_kernel(op, "dask", "all", variant="native", priority=-10)(kernel)


for _module, _ops in _OPS.items():
    for _op in _ops:
        _register(_module, _op)
