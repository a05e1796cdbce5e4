"""The attention of GATConv, GATv2Conv and TransformerConv, made of the ops on edges."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from itertools import repeat
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ..aten.translations import DeclinedError
from . import edges
from .edges import NARROW, UNUSUAL, WIDE_FLOATS, Rows, checked, is_plain
from .recognition import name_of

#: By device, the elements that a chunk of GATv2's rows may always have. The CPU's was measured with
#: `pyg_attention` on 2 cores. That of a GPU was not: it is 256 MiB, so that launches do not count.
_LEAST_CHUNK = {"cpu": 1 << 20, "cuda": 1 << 26}


def uses_known_names(method: FunctionType) -> bool:
    """Return whether the program has left the method's `softmax`, `F` and `math` unpatched."""
    names = method.__globals__
    is_softmax = name_of(names.get("softmax")) == "softmax"
    return is_softmax and names.get("F") is functional and names.get("math", math) is math


def refuse_other_projection(layer: Any) -> None:
    """Decline the call unless `lin_edge` is free of side effects.

    It runs twice in verify mode, and in a call that is declined after it has run. A lazy `Linear`
    has a hook until its first call, in which it draws its weights.
    """
    if (projection := getattr(layer, "lin_edge", None)) is None:
        return
    if type(projection) is not sys.modules["torch_geometric.nn.dense.linear"].Linear:
        raise DeclinedError("its lin_edge is not a Linear")
    edges.refuse_hooks(projection)


def gat_scores(layer: Any, method: FunctionType, arguments: dict[str, Any]) -> Tensor:
    """Run the layer's own `edge_update`, with our gathers and our softmax.

    It has one number for each edge and head, so there are no rows to avoid.
    """
    size = arguments["dim_size"]
    given = {name: rows for name, rows in arguments.items() if isinstance(rows, Rows)}
    *all_rows, targets = _checked(layer, [*given.values()], arguments["index"], size, rank=2)
    gathered = dict(zip(given, map(edges.gathered, all_rows), strict=True))

    def softmax(scores: Tensor, *rest: Any) -> Any:
        if is_plain(scores) and scores.dtype in WIDE_FLOATS and len(scores) == len(targets):
            return edges.softmax(scores, targets, size)
        return method.__globals__["softmax"](scores, *rest)

    own = FunctionType(method.__code__, method.__globals__ | {"softmax": softmax})
    return own(layer, **arguments | gathered)


def gatv2_scores(layer: Any, method: FunctionType, arguments: dict[str, Any]) -> Tensor:
    """Return the attention weights. They need a row for each edge, so those come in chunks."""
    size, vector, slope = arguments["dim_size"], layer.att, layer.negative_slope
    given = [arguments["x_j"], arguments["x_i"]]
    left, right, targets = _checked(layer, given, arguments["index"], size, rank=3)
    if not _is_like(vector, left.table, 1) or slope < 0:
        raise DeclinedError(UNUSUAL)
    features = _edge_features(layer, arguments["edge_attr"], left, may_be_flat=True)
    table = torch.cat([left.table, right.table])
    ends = torch.stack([left.index, right.index + len(left.table)], 1)
    # Each chunk gives a gradient of the whole table, so with fewer edges time would not be linear.
    step = max(len(table), _LEAST_CHUNK[table.device.type] // max(vector.numel(), 1))
    score = partial(_gatv2_chunk, slope)
    if len(ends) > step:  # and then the backward pass makes the rows of each chunk again
        score = partial(checkpoint, score, use_reentrant=False, preserve_rng_state=False)
    extras = repeat(None) if features is None else features.table.split(step)
    chunks = zip(ends.split(step), extras, strict=False)
    scores = torch.cat([score(table, vector, *chunk) for chunk in chunks])
    return _dropped(layer, edges.softmax(scores, targets, size))


def _gatv2_chunk(
    slope: float, table: Tensor, vector: Tensor, ends: Tensor, features: Tensor | None
) -> Tensor:
    """Return the scores of some edges. A row of `ends` names an edge's two rows of `table`."""
    each = torch.arange(len(ends), device=ends.device)
    twice = torch.stack([each, each], 1).view(-1)
    hidden = edges.reduced(Rows(table, ends.view(-1)), twice, len(ends), "add")
    if features is not None:
        hidden += features
    hidden = functional.leaky_relu_(hidden, slope)
    return edges.dot(Rows(hidden, each), Rows(vector, torch.zeros_like(each)), copy=False)


def transformer(layer: Any, arguments: dict[str, Any], size: int, reduce: str) -> Tensor:
    """Return the aggregated messages. Edge features give a second term of each dot and sum."""
    given = [arguments[name] for name in ("query_i", "key_j", "value_j")]
    query, key, value, targets = _checked(layer, given, arguments["index"], size, rank=3)
    has_features = arguments["edge_attr"] is not None
    if reduce not in ("add", "mean") or has_features != (layer.lin_edge is not None):
        raise DeclinedError(UNUSUAL)
    features = _edge_features(layer, arguments["edge_attr"], key, may_be_flat=False)
    scores = edges.dot(query, key)
    if features is not None:
        scores = scores + edges.dot(query, features)
    layer._alpha = edges.softmax(scores / math.sqrt(layer.out_channels), targets, size)
    weight = _dropped(layer, layer._alpha)
    out = edges.reduced(value._replace(weight=weight), targets, size, reduce)
    if features is not None:
        out = out + edges.reduced(features._replace(weight=weight), targets, size, reduce)
    return out


#: By the known name of an `edge_update`, what runs in its place.
SCORES: dict[str | None, Callable[[Any, FunctionType, dict[str, Any]], Tensor]] = {
    "GATConv.edge_update": gat_scores,
    "GATv2Conv.edge_update": gatv2_scores,
}


def _checked(layer: Any, given: list[Any], targets: Tensor, size: int, rank: int) -> list[Any]:
    """Return the rows and then the targets, with their indices checked."""
    if not given or layer.node_dim != 0 or not all(isinstance(rows, Rows) for rows in given):
        raise DeclinedError(UNUSUAL)
    first = given[0].table
    if first.dtype not in WIDE_FLOATS:
        raise DeclinedError(NARROW)
    is_usual = first.shape[1:] == (layer.heads, layer.out_channels)[: rank - 1]
    if not (is_usual and first.device == targets.device):
        raise DeclinedError(UNUSUAL)
    if not all(_is_like(rows.table, first, len(rows.table)) for rows in given):
        raise DeclinedError(UNUSUAL)
    # Rows share their index with each other or with the targets, so there are only two to check.
    pairs = [*[(rows.index, len(rows.table)) for rows in given], (targets, size)]
    distinct = {(id(index), limit): index for index, limit in pairs}
    done = {key: checked(index, key[1]) for key, index in distinct.items()}
    *indices, targets = (done[id(index), limit] for index, limit in pairs)
    return [*map(Rows, [rows.table for rows in given], indices), targets]


def _is_like(tensor: Any, table: Tensor, length: int) -> bool:
    wanted = table.dtype, table.device, (length, *table.shape[1:])
    return is_plain(tensor) and (tensor.dtype, tensor.device, tensor.shape) == wanted


def _edge_features(layer: Any, given: Any, like: Rows, may_be_flat: bool) -> Rows | None:
    """Return the layer's projection of the edge features, with a row for each edge."""
    if given is None:
        return None
    if layer.lin_edge is None or not is_plain(given):
        raise DeclinedError(UNUSUAL)
    projected = layer.lin_edge(given[:, None] if may_be_flat and given.dim() == 1 else given)
    table, count = projected.view(-1, *like.table.shape[1:]), len(like.index)
    if not _is_like(table, like.table, count):
        raise DeclinedError(UNUSUAL)
    return Rows(table, torch.arange(count, device=table.device))


def _dropped(layer: Any, weights: Tensor) -> Tensor:
    return functional.dropout(weights, layer.dropout, layer.training)
