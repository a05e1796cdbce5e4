"""Runs one call of `propagate` or `edge_updater` fused, or says why not.

The layer's own method runs, with a stand-in for `self`. So the arguments, the direction of flow,
the sizes and their errors are torch_geometric's. The stand-in only notes what would be gathered,
and does all the work in `aggregate` or `edge_update`. Nothing with a side effect runs before the
last check, so a call that is declined starts again on the layer itself.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

from phi_lite_registry.catalog.options import overriding
from phi_lite_registry.dispatch.comparison import first_difference, largest
from phi_lite_registry.dispatch.selection import kernels_on
from phi_lite_registry.model.errors import BackendUnavailableError, DeviceError, VerificationError
from phi_lite_registry.tuning.trials import generators_restored

from ..adapter.native import is_compiling, is_tracing_before_dispatch
from ..aten.operators import left_to_pytorch
from ..aten.translations import TOO_SMALL, UNAVAILABLE, DeclinedError, failures, is_unavailable
from ..aten.verification import on_host
from . import attention, messages
from .edges import HOOKS, UNUSUAL, Rows, is_plain, refuse_hooks
from .recognition import KNOWN, is_generated, method_of, name_of, templates_digest

#: By device, the least edges, and the least edges times the width of a row, that are fused. The
#: CPU's are from `benchmarks.programs.layer_crossover` on 2 cores of an AMD EPYC. On an H200 a
#: fused step is bound by the host. With rows of 64 floats it took 1.4 to 1.8 times as long as an
#: unfused one at 1M edges, and about half as long at 10M.
_LEAST = {"cpu": (512, 1 << 18), "cuda": (1 << 16, 160_000_000)}
#: On the EPYC, training lost a quarter with rows of 1 float, and gained with rows of 4. It also
#: lost with 8 nodes for each edge, and gained with 1.
_LEAST_WIDTH, _MOST_NODES_PER_EDGE = 4, 2
#: Attention scores are narrow, but their softmax is ten ops, so they count as rows of this width.
_WIDTH_OF_SCORES = 64
_OPS = "gather_reduce", "gather_dot", "segment_softmax"
_REDUCTIONS: dict[str | None, str] = {
    "SumAggregation.forward": "add",
    "MeanAggregation.forward": "mean",
    "MinAggregation.forward": "min",
    "MaxAggregation.forward": "max",
}
#: The methods of the layer that run on the stand-in, or that it replaces.
_HELPERS = "_collect", "_lift", "_index_select", "_index_select_safe"
_STEP_HOOKS = [
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
]
#: Verify mode holds each op to its reference, element by element. So the comparison with the layer
#: need only find a different computation: it allows this share of the largest value.
_SHARES = {torch.float32: 1e-3, torch.float64: 1e-9}


def run_step(
    step: FunctionType,
    layer: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    always: bool,
    verify: bool,
) -> tuple[str, Any]:
    """Return "" and the result, or the reason for leaving the call to the layer."""
    edge_index: Any = args[0] if args else kwargs.get("edge_index")
    reason = (
        _objection_to_graph(step, edge_index, (*args[1:], *kwargs.values()), always)
        or _objection_to_context(edge_index.device.type, always)
        or _objection_to_layer(step, layer)
    )
    if reason:
        return reason, None
    try:
        return "", step(_StandIn(layer, step.__name__, verify), *args, **kwargs)
    except DeclinedError as error:
        return str(error), None


def ops_of(kind: Any) -> tuple[str, ...]:
    """Return the ops that a class of layers calls when it is fused, for the table in the docs."""
    message = name_of(kind.message)
    if name_of(kind.aggregate) != "MessagePassing.aggregate":
        return ()
    if message == "TransformerConv.message" or name_of(kind.edge_update) == "GATv2Conv.edge_update":
        return _OPS
    if message == "RGCNConv.message" or messages.simple_body(kind.message.__code__):
        return _OPS[::2] if name_of(kind.edge_update) == "GATConv.edge_update" else _OPS[:1]
    return ()


def _objection_to_graph(
    step: FunctionType, edge_index: Any, arguments: tuple[Any, ...], always: bool
) -> str | None:
    """Look only at what is quick to read, since most small calls end here."""
    if not (is_plain(edge_index) or type(edge_index) is sys.modules["torch_geometric"].EdgeIndex):
        return "a sparse adjacency or a tensor subclass"
    if torch._C._is_tracing():  # which would record the sizes that are read
        return "tracing or a transform"
    if not (edge_index.is_cpu or edge_index.is_cuda):
        return "no kernel for the device"
    if len(shape := edge_index.shape) != 2 or not shape[1]:
        return "no edges"
    if not (always or _is_large(step, shape[1], edge_index.is_cuda, arguments)):
        return TOO_SMALL
    return None if edge_index.dtype in (torch.int64, torch.int32) else UNUSUAL


def _is_large(step: FunctionType, edges: int, is_cuda: bool, arguments: tuple[Any, ...]) -> bool:
    least_edges, least_elements = _LEAST["cuda" if is_cuda else "cpu"]
    if edges < least_edges:
        return False
    nodes, width = 1, 1 if step.__name__ == "propagate" else _WIDTH_OF_SCORES
    for argument in arguments:
        tensor = argument[0] if type(argument) is tuple and argument else argument
        if isinstance(tensor, Tensor) and not tensor.is_nested and len(shape := tensor.shape) > 1:
            length = max(*shape[:-1], 1)  # the nodes need not lie along the first axis
            nodes, width = max(nodes, length), max(width, shape.numel() // length)
    is_dense = nodes <= _MOST_NODES_PER_EDGE * edges
    return is_dense and width >= _LEAST_WIDTH and edges * width >= least_elements


def _objection_to_context(device: str, always: bool) -> str | None:
    if (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or is_tracing_before_dispatch()
        or is_compiling()
        or any(
            type(mode) is not DeviceContext
            for mode in torch.overrides._get_current_function_mode_stack()
        )
    ):
        return "tracing or a transform"
    # A checkpoint runs the layer again and matches the saved tensors by their order. Ours are not
    # the layer's, and `accelerate` may start or stop between the two runs.
    if torch.is_grad_enabled() and torch._C._autograd._top_saved_tensors_default_hooks(True):
        return "a checkpoint or other saved-tensor hooks"
    if device in failures:
        return UNAVAILABLE
    for op in _OPS:  # the NumPy kernels are slower than the layer
        if not any(always or kernel.variant != "reference" for kernel in kernels_on(op, device)):
            return "no kernel for the device"
    return None


def _objection_to_layer(step: FunctionType, layer: Any) -> str | None:
    if is_generated(step):
        collect = method_of(layer, "collect" if step.__name__ == "propagate" else "edge_collect")
        is_known = KNOWN.get(templates_digest()) == "templates"
        is_known &= collect is not None and collect.__globals__ is step.__globals__
    else:
        is_known = name_of(step) == f"MessagePassing.{step.__name__}"
    if not (is_known and all(_is_inherited(layer, name) for name in _HELPERS)):
        return f"its {step.__name__} is not a known one"
    if layer.explain or layer.decomposed_layers != 1:
        return "explain mode or decomposed layers"
    return HOOKS if any(getattr(layer, name) for name in _STEP_HOOKS) else None


def _is_inherited(layer: Any, name: str) -> bool:
    return name_of(method_of(layer, name)) == f"MessagePassing.{name}"


def _reduction_of(layer: Any) -> str:
    module = layer.aggr_module
    reduce = _REDUCTIONS.get(name_of(method_of(module, "forward")))
    helper = method_of(module, "reduce")
    if not (
        reduce
        and helper
        and _is_inherited(layer, "aggregate")
        and name_of(type(module).__call__) == "Aggregation.__call__"
        and name_of(helper) == "Aggregation.reduce"
        and name_of(helper.__globals__.get("scatter")) == "scatter"
    ):
        raise DeclinedError("it does not aggregate by sum, mean, min or max")
    refuse_hooks(module)
    return reduce


class _StandIn:
    """Replaces `self` in one call, and forwards every attribute that it lacks to the layer."""

    def __init__(self, layer: Any, step: str, verify: bool) -> None:
        self._layer, self._verify = layer, verify
        method = method_of(layer, "message" if step == "propagate" else "edge_update")
        self._method: Any = method
        self._name = name_of(method)
        is_attention = self._name == "TransformerConv.message" or self._name in attention.SCORES
        self._body = method and messages.simple_body(method.__code__)
        if is_attention:
            is_known = method is not None and attention.uses_known_names(method)
            attention.refuse_other_projection(layer)
        else:
            is_known = step == "propagate" and bool(self._body or self._name == "RGCNConv.message")
        if not is_known and step == "propagate":
            raise DeclinedError(messages.OTHER_MESSAGE)
        if not is_known:
            raise DeclinedError("its edge_update is not a known one")
        self._reduce = _reduction_of(layer) if step == "propagate" else ""

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._layer, name)
        gathers = name in ("collect", "edge_collect", "_collect", "_lift")
        return MethodType(found.__func__, self) if gathers else found

    def _index_select(self, table: Tensor, index: Tensor) -> Rows:
        if not is_plain(table):
            raise DeclinedError("a sparse adjacency or a tensor subclass")
        return Rows(table, index)

    def message(self, /, **arguments: Any) -> dict[str, Any]:
        return arguments

    def message_and_aggregate(self, *args: Any, **kwargs: Any) -> Any:
        raise DeclinedError("the layer has a sparse product of its own")

    def aggregate(self, arguments: dict[str, Any], index: Tensor, ptr: Any, dim_size: Any) -> Any:
        layer, reduce = self._layer, self._reduce
        is_sum = reduce in ("add", "mean")
        if type(dim_size) is not int or not (ptr is None or (is_sum and len(ptr) == dim_size + 1)):
            raise DeclinedError(UNUSUAL)

        def own() -> Any:
            return layer.aggregate(layer.message(**self._gathered(arguments)), index, ptr, dim_size)

        if self._name == "TransformerConv.message":
            fused = partial(attention.transformer, layer, arguments, dim_size, reduce)
        else:
            rows = self._messages(arguments)
            axis = layer.node_dim % rows.table.dim()
            fused = partial(messages.aggregate, rows, index, dim_size, reduce, axis)
        return self._run(fused, own, index.device)

    def edge_update(self, **arguments: Any) -> Any:
        layer, ptr, size = self._layer, arguments["ptr"], arguments["dim_size"]
        if type(size) is not int or not (ptr is None or len(ptr) == size + 1):
            raise DeclinedError(UNUSUAL)
        return self._run(
            partial(attention.SCORES[self._name], layer, self._method, arguments),
            lambda: layer.edge_update(**self._gathered(arguments)),
            arguments["index"].device,
        )

    def update(self, out: Tensor, /, **arguments: Any) -> Any:
        return self._layer.update(out, **self._gathered(arguments))

    def _messages(self, arguments: dict[str, Any]) -> Rows:
        gathers = [one for one in arguments.values() if isinstance(one, Rows)]
        if len(gathers) == 1 and self._body:
            return messages.evaluate(self._body, arguments)
        if len(gathers) == 1 and arguments["edge_type_ptr"] is None:  # so RGCNConv returns x_j
            return gathers[0]
        raise DeclinedError(messages.OTHER_MESSAGE)

    def _gathered(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments with the rows that the layer would have gathered."""
        return {
            name: self._layer._index_select(one.table, one.index) if isinstance(one, Rows) else one
            for name, one in arguments.items()
        }

    def _run(self, fused: Callable[[], Tensor], own: Callable[[], Tensor], device: Any) -> Tensor:
        try:
            is_captured = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
            if self._verify and not is_captured:  # a comparison would wait for the device
                return _verified(type(self._layer).__name__, fused, own)
            return fused()
        except (BackendUnavailableError, DeviceError) as error:
            is_unavailable(error, device)  # which warns, once
            raise DeclinedError(UNAVAILABLE) from error


def _verified(name: str, fused: Callable[[], Tensor], own: Callable[[], Tensor]) -> Tensor:
    """Return `fused()`, or raise `VerificationError` if the layer's own code disagrees."""
    with generators_restored():
        expected = on_host(left_to_pytorch(own))
    with overriding({"verify": True}):  # which the backward pass inherits
        result = fused()
    tolerance = 0.0, _SHARES[result.dtype] * largest(expected)
    wording = "holds {found} at {at}, where the layer's own code gives {wanted}"
    if difference := first_difference(on_host(result), expected, tolerance, wording=wording):
        raise VerificationError(f"{name}: the fused result {difference}.")
    return result
