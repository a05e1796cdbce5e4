"""A graph layer is fused only where its code is known to compute what the fused ops do."""

import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.graph_layers import (
    EDGES,
    FUSED,
    NODES,
    WIDTH,
    compare,
    doubled,
    gnn,
    graph,
    make,
    reasons_in,
    torch,
)
from torch_geometric.nn.conv import gat_conv

import phi_lite as phi
from phi_lite._torch.graph_layers import recognition

HOOKS = "it has hooks"
OTHER_MESSAGE = "its message is not a weight times x_j"
OTHER_AGGREGATION = "it does not aggregate by sum, mean, min or max"

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch-scatter|Sparse|torch.jit).*")


class OwnMessage(gnn.SAGEConv):
    def message(self, x_j):
        return x_j.tanh()


class OwnAggregate(gnn.SAGEConv):
    def aggregate(self, inputs, index, ptr=None, dim_size=None):
        return 2 * super().aggregate(inputs, index, ptr, dim_size)


class OwnGather(gnn.SAGEConv):
    def _index_select(self, src, index):
        return 2 * src[index]


class OwnUpdate(gnn.SAGEConv):
    def update(self, inputs, x_j, out=2):
        return inputs.square() + x_j.mean() * out


class OwnPropagate(gnn.SAGEConv):
    def propagate(self, edge_index, size=None, **kwargs):
        return 2 * super().propagate(edge_index.flip(0), size=size, **kwargs)


class OwnScores(gnn.GATConv):
    def edge_update(self, alpha_j, alpha_i):
        return (alpha_j - alpha_i).sigmoid()


class OwnMean(gnn.MeanAggregation):
    def reduce(self, *args, **kwargs):
        return 2 * super().reduce(*args, **kwargs)


@pytest.mark.parametrize(
    ("kind", "options", "reasons"),
    [
        (OwnMessage, {}, {OTHER_MESSAGE}),
        (OwnAggregate, {}, {OTHER_AGGREGATION}),
        (OwnGather, {}, {"its propagate is not a known one"}),
        (OwnUpdate, {}, {FUSED}),
        (OwnPropagate, {}, {FUSED}),
        (OwnScores, {}, {FUSED, "its edge_update is not a known one"}),
        (gnn.SAGEConv, {"aggr": OwnMean()}, {OTHER_AGGREGATION}),
        (gnn.SAGEConv, {"aggr": ["sum", "mean"]}, {OTHER_AGGREGATION}),
    ],
)
def test_a_subclass_that_overrides_a_step(kind, options, reasons):
    assert compare(kind(WIDTH, 6, **options).double(), *graph()) == reasons


@pytest.mark.parametrize("name", ["message", "aggregate", "update", "propagate", "_index_select"])
@pytest.mark.parametrize("where", ["layer", "class"])
def test_a_replaced_method_runs(monkeypatch, name, where):
    layer, inputs = make("SAGEConv"), graph()
    before = layer(*inputs)
    owner = layer if where == "layer" else type(layer)
    monkeypatch.setattr(owner, name, doubled(getattr(owner, name)))
    found, _ = reasons_in(lambda: layer(*inputs))
    torch.testing.assert_close(found, layer(*inputs))
    assert not torch.allclose(found, before)


@pytest.mark.parametrize("name", ["_collect", "_lift", "_index_select_safe", "collect"])
def test_a_replaced_helper_is_declined(name):
    layer = make("SAGEConv")
    own = getattr(layer, name)
    setattr(layer, name, (lambda _, *args: own(*args)).__get__(layer))
    assert compare(layer, *graph()) == {"its propagate is not a known one"}


def test_a_replaced_softmax_runs(monkeypatch):
    monkeypatch.setattr(gat_conv, "softmax", doubled(gat_conv.softmax))
    assert compare(make("GATConv"), *graph()) == {FUSED, "its edge_update is not a known one"}


class Filter(gnn.MessagePassing):
    def forward(self, x, edges, gain, extra=None):
        return self.propagate(edges, signal=x, gain=gain, extra=extra)

    def message(self, signal_j, gain, extra):
        """Neither the names nor the form are those of any built-in layer."""
        if extra is not None:
            return signal_j + extra
        if gain is None:
            return signal_j
        scaled = signal_j * (gain * gain)
        return scaled


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        (None, FUSED),
        ((EDGES, 1, 1), FUSED),
        ((EDGES, 2, 1), FUSED),
        ((EDGES, 2, 2), FUSED),
        ((EDGES, 1, 2), "unusual arguments"),
        ((2,), "unusual arguments"),
        ((), "unusual arguments"),
    ],
)
def test_a_layer_of_ones_own(device, shape, reason):
    x, edges = graph(device)
    x = x.detach().view(NODES, 2, 2).requires_grad_()
    gain = None if shape is None else torch.rand(shape).to(x).requires_grad_()
    assert compare(Filter(node_dim=0), x, edges, gain) == {reason}
    assert compare(Filter(node_dim=0), x, edges, gain, x[:1]) == {OTHER_MESSAGE}


def test_source_that_was_edited_after_its_import_is_not_trusted(tmp_path):
    path = tmp_path / "edited.py"
    text = "def message(self, x_j):\n    return {}\n"
    path.write_text(text.format("x_j"))
    layer, names = make("SAGEConv"), {}
    for running, reason in ("-x_j", OTHER_MESSAGE), ("x_j", FUSED):
        exec(compile(text.format(running), path, "exec"), names)
        layer.message = names["message"].__get__(layer)
        assert compare(layer, *graph()) == {reason}


def test_a_message_with_no_source_is_declined():
    layer, names = make("SAGEConv"), {}
    exec("def message(self, x_j): return x_j", names)
    layer.message = names["message"].__get__(layer)
    assert compare(layer, *graph()) == {OTHER_MESSAGE}


def test_threads_that_read_source_at_once_leave_warnings_on(monkeypatch):
    entered, has_left = [threading.Event(), threading.Event()], threading.Event()

    def overlapping(module):  # the first thread to enter is also the first to leave
        is_second = entered[0].is_set()
        entered[is_second].set()
        (has_left if is_second else entered[1]).wait(0.2)
        return []

    def read(source):
        recognition._parsed.__wrapped__(source)
        has_left.set()

    monkeypatch.setattr(recognition, "_codes_in", overlapping)
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(read, ["first", "second"]))
    assert warnings.filters == before


def test_a_changed_release_is_declined(monkeypatch):
    known = {key: name for key, name in recognition.KNOWN.items() if name != "scatter"}
    monkeypatch.setattr(recognition, "KNOWN", known)
    assert compare(make("SAGEConv"), *graph()) == {OTHER_AGGREGATION}


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "edge_update", "module"])
@pytest.mark.parametrize("kind", ["hook", "pre_hook"])
def test_hooks_run(step, kind):
    layer, seen = make("GATConv"), []
    if step == "module":
        register = getattr(layer.aggr_module, f"register_forward_{kind}")
    else:
        register = getattr(layer, f"register_{step}_forward_{kind}")
    handle = register(lambda module, *_: seen.append(module))
    assert HOOKS in reasons_in(lambda: layer(*graph()))[1]
    assert seen == [layer.aggr_module if step == "module" else layer]
    handle.remove()
    assert compare(layer, *graph()) == {FUSED}


def test_explain_mode_and_decomposed_layers():
    layer, inputs = make("GCNConv", add_self_loops=False), graph()
    with phi.accelerate(always=True):
        layer.explain = True
    layer._edge_mask = torch.randn(EDGES, dtype=torch.float64)
    assert FUSED not in compare(layer, *inputs)
    loaded, _ = reasons_in(lambda: pickle.loads(pickle.dumps(layer)))
    assert compare(loaded, *inputs) == {"explain mode or decomposed layers"}
    assert FUSED not in compare(make("GCNConv", decomposed_layers=2), *inputs)
