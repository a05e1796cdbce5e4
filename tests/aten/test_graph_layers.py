"""torch_geometric's layers give their own results under `accelerate`, fused or not."""

import copy
import importlib.util
import pickle
import re
from functools import partial
from pathlib import Path

import pytest
from support.graph_layers import (
    ATTENTION,
    CONVS,
    EDGES,
    FUSED,
    NODES,
    WIDTH,
    compare,
    conv_with_inputs,
    doubled,
    gnn,
    graph,
    make,
    reasons_in,
    results_of,
    torch,
)
from support.processes import run_python
from torch.autograd import forward_ad
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric import EdgeIndex
from torch_geometric.utils import to_torch_csr_tensor

import phi_lite as phi
from phi_lite._torch.aten import translations
from phi_lite._torch.graph_layers import attention, recognition
from phi_lite._torch.graph_layers import edges as edge_ops

PAGE = (Path(__file__).parents[2] / "docs/graphs.md").read_text()
LISTED = set(re.findall(r"`(\w+)`", PAGE.split("<!-- layers:")[1])) & set(CONVS)
#: These have no message of their own, and are given a layer that is fused.
WRAPPERS = {"AntiSymmetricConv", "DirGNNConv", "GPSConv", "HeteroConv"}
MAIN = ["SAGEConv", "GraphConv", *ATTENTION]
NARROW, HOOKS = "PyTorch sums in 16 bits", "it has hooks"
TRANSFORM = "tracing or a transform"

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch-scatter|Sparse|torch.jit).*")


@pytest.mark.parametrize("name", CONVS)
def test_each_conv_gives_its_own_results_and_the_docs_list_those_fused(device, name):
    layer, inputs = conv_with_inputs(name, device)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # for GPSConv
        reasons = compare(layer, *inputs)
    assert (reasons == {FUSED}) if name in LISTED | WRAPPERS else (FUSED not in reasons)


def test_the_installed_release_is_known():
    found = {recognition.templates_digest(): "templates"}
    for name in set(recognition.KNOWN.values()) - {"templates"}:
        owner, _, attribute = name.rpartition(".")
        holder = getattr(gnn, owner) if owner else importlib.import_module("torch_geometric.utils")
        found[recognition.digest(getattr(holder, attribute))] = name
    assert dict(found.items() - recognition.KNOWN.items()) == {}


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize("aggr", ["add", "mean"])
def test_bipartite_graphs(device, name, aggr):
    x, edges = graph(device, targets=7)
    others = torch.randn(7, WIDTH).to(x).requires_grad_()
    assert compare(make(name, device, aggr=aggr), (x, others), edges) == {FUSED}


@pytest.mark.parametrize("name", ["SAGEConv", "GATConv"])
def test_targets_without_features(device, name):
    x, edges = graph(device, targets=7)
    assert compare(make(name, device), (x, None), edges, size=(NODES, 7)) == {FUSED}


@pytest.mark.parametrize("name", [*MAIN, "GCNConv"])
def test_reversed_flow(device, name):
    assert compare(make(name, device, flow="target_to_source"), *graph(device)) == {FUSED}


@pytest.mark.parametrize("name", MAIN)
def test_no_edges(device, name):
    x, edges = graph(device)
    options = {"add_self_loops": False} if name.startswith("GAT") else {}
    assert compare(make(name, device, **options), x, edges[:, :0]) == {"no edges"}


@pytest.mark.parametrize("name", ["SAGEConv", *ATTENTION])
@pytest.mark.parametrize("kind", ["int32", "transposed", "EdgeIndex", "sorted EdgeIndex"])
def test_kinds_of_edge_index(device, name, kind):
    x, edges = graph(device)
    index = EdgeIndex(edges, sparse_size=(NODES, NODES))
    given = {
        "int32": edges.int(),  # with which PyTorch's own gradient is wrong on a CPU
        "transposed": edges.T.contiguous().T,
        "EdgeIndex": index,
        "sorted EdgeIndex": index.sort_by("col")[0],
    }[kind]
    layer = make(name, device)
    found, reasons = reasons_in(lambda: results_of(layer, x, given))
    torch.testing.assert_close(found, results_of(layer, x, edges))
    assert set(reasons) == {FUSED}


def test_a_layers_own_sparse_product_is_left_to_it():
    x, edges = graph(dtype=torch.float32)
    index = EdgeIndex(edges, sparse_size=(NODES, NODES)).sort_by("col")[0]
    layer = make("GraphConv", dtype=x.dtype).requires_grad_(False)
    assert compare(layer, x.detach(), index) == {"the layer has a sparse product of its own"}


def test_a_sparse_adjacency_and_a_subclass_are_declined():
    class Tagged(torch.Tensor):
        pass

    x, edges = graph(dtype=torch.float32)
    layer = make("SAGEConv", dtype=x.dtype).requires_grad_(False)
    reason = {"a sparse adjacency or a tensor subclass"}
    assert compare(layer, x.detach(), to_torch_csr_tensor(edges, size=NODES)) == reason
    assert compare(layer, x.detach().as_subclass(Tagged), edges) == reason


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv"])
def test_a_batch_of_signals_on_one_graph(device, name):
    x, edges = graph(device)
    signals = torch.randn(2, 3, NODES, WIDTH).to(x).requires_grad_()
    assert compare(make(name, device), signals, edges) == {FUSED}


@pytest.mark.parametrize("batch", [1, 3])
def test_a_batch_gives_no_view_and_gets_a_contiguous_gradient(device, batch):
    x, edges = graph(device)
    signals = torch.randn(batch, NODES, WIDTH).to(x).requires_grad_()

    def call():
        out = gnn.SimpleConv()(signals, edges)
        (gradient,) = torch.autograd.grad(out.sin().sum(), signals)
        return out.detach_(), gradient

    found, reasons = reasons_in(call)
    torch.testing.assert_close(found, call(), check_stride=True)
    assert set(reasons) == {FUSED}


@pytest.mark.parametrize("name", [*MAIN, "GCNConv"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_features_that_are_not_finite(device, name, value):
    x, edges = graph(device)
    x.detach()[0, 0] = value
    layer = make(name, device)
    found, reasons = reasons_in(lambda: results_of(layer, x, edges)[:4])
    torch.testing.assert_close(found, results_of(layer, x, edges)[:4], equal_nan=True)
    assert set(reasons) == {FUSED}


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize("kind", ["lazy", "random", "hooked"])
def test_a_projection_with_side_effects_runs_once(name, kind):
    x, edges = graph()
    features = torch.randn(EDGES, 3).to(x)

    def call():
        layer, calls = make(name, edge_dim=-1 if kind == "lazy" else 3), []
        if kind == "random":
            layer.lin_edge = torch.nn.Sequential(layer.lin_edge, torch.nn.Dropout())
        if kind != "lazy":
            layer.lin_edge.register_forward_hook(lambda *_: calls.append(1))
        return layer(x, edges, features), torch.rand(1), len(calls)

    found, reasons = reasons_in(call, verify=True)
    torch.testing.assert_close(found, call())
    assert ("its lin_edge is not a Linear" if kind == "random" else HOOKS) in reasons


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize("edge_dim", [None, 3])
def test_dropout_edge_features_and_returned_attention(device, name, edge_dim):
    x, edges = graph(device)
    features = edge_dim and torch.randn(EDGES, edge_dim).to(x).requires_grad_()
    layer = make(name, device, dropout=0.4, edge_dim=edge_dim, concat=False)
    assert compare(layer, x, edges, features, return_attention_weights=True) == {FUSED}


@pytest.mark.parametrize("edge_dim", [None, 3])
def test_gatv2_in_chunks_keeps_no_row_for_each_edge(monkeypatch, device, edge_dim):
    monkeypatch.setitem(attention._LEAST_CHUNK, device, 1)
    x, edges = graph(device)
    features = edge_dim and torch.randn(EDGES, edge_dim).to(x).requires_grad_()
    layer = make("GATv2Conv", device, dropout=0.4, edge_dim=edge_dim)
    assert compare(layer, x, edges, features) == {FUSED}
    rows, activate = [], torch.nn.functional.leaky_relu_

    def watched(hidden, slope):
        rows.append(StorageWeakRef(hidden.untyped_storage()))
        return activate(hidden, slope)

    monkeypatch.setattr(torch.nn.functional, "leaky_relu_", watched)
    out, _ = reasons_in(lambda: layer(x, edges, features))
    assert out.requires_grad and [one.expired() for one in rows] == [True] * 3


@pytest.mark.parametrize("aggr", ["min", "max"])
def test_extremes_are_fused_only_with_no_gradient(device, aggr):
    x, edges = graph(device)
    x = x.detach().round().requires_grad_()  # so that edges tie, also at 0
    layer = make("SAGEConv", device, aggr=aggr)
    assert compare(layer, x, edges) == {"min and max are fused only with no gradient"}
    x = x.detach()
    x[0, 0], x[1, 1], x[2, 2] = torch.nan, torch.inf, -torch.inf
    assert compare(gnn.SimpleConv(aggr), x, edges) == {FUSED}


@pytest.mark.parametrize("name", [*MAIN, "GCNConv"])
@pytest.mark.parametrize("is_training", [False, True])
def test_autocast(device, name, is_training):
    x, edges = graph(device, torch.float32)
    layer = make(name, device, x.dtype)

    def call():
        with torch.autocast(device, torch.bfloat16), torch.set_grad_enabled(is_training):
            out = layer(x, edges)
        return out, torch.autograd.grad(out.sum(), x) if is_training else ()

    found, reasons = reasons_in(call)
    torch.testing.assert_close(found, call(), rtol=0.05, atol=0.05)
    # The first two aggregate their float32 input. The others project it to 16 bits first, and all
    # but TransformerConv then weight it in float32.
    expected = {FUSED} if name in MAIN[:2] else {NARROW}
    if name == "GATConv" or (name in ("GCNConv", "GATv2Conv") and not is_training):
        expected = {FUSED, NARROW} if is_training or name == "GATv2Conv" else {FUSED}
    assert set(reasons) == expected


@pytest.mark.parametrize("name", ["GCNConv", "TransformerConv"])
@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("accelerated", ["forward", "backward", "both"])
def test_checkpointing_while_accelerate_starts_or_stops(device, name, is_reentrant, accelerated):
    x, edges = graph(device)
    layer = make(name, device)
    (expected,) = torch.autograd.grad(layer(x, edges).sin().sum(), x)

    def run(part, call):
        return reasons_in(call)[0] if accelerated in (part, "both") else call()

    out = run("forward", lambda: checkpoint(layer, x, edges, use_reentrant=is_reentrant))
    run("backward", out.sin().sum().backward)
    torch.testing.assert_close(x.grad, expected)


def test_the_input_and_the_output_may_change_in_place(device):
    x, edges = graph(device)
    weights = torch.rand(EDGES).to(x).requires_grad_()

    def call():
        hidden = x * 2
        hidden += gnn.SimpleConv()(hidden, edges, weights).mul_(3)
        return torch.autograd.grad(hidden.sin().sum(), [x, weights])

    found, reasons = reasons_in(call)
    torch.testing.assert_close(found, call())
    assert set(reasons) == {FUSED}


def test_weights_that_the_layer_does_not_save_may_change_in_place(device):
    x, edges = graph(device)
    leaf = torch.rand(EDGES).to(x).requires_grad_()
    layer = make("TransformerConv", device, dropout=0.3)

    def call():
        torch.manual_seed(0)
        weights = leaf * 2
        hidden = gnn.SimpleConv()(x.detach(), edges, weights)
        out, (_, scores) = layer(hidden, edges, return_attention_weights=True)
        weights.zero_(), scores.zero_()
        return torch.autograd.grad(out.sin().sum(), leaf)

    found, reasons = reasons_in(call)
    torch.testing.assert_close(found, call())
    assert set(reasons) == {FUSED}


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize("row", [0, 1])
@pytest.mark.parametrize("value", [-1, NODES])
def test_a_bad_index_gives_the_layers_own_error(name, row, value):
    x, edges = graph()
    edges[row, 5] = value
    layer = make(name)
    with pytest.raises((IndexError, ValueError, RuntimeError)) as own:
        layer(x, edges)
    with phi.accelerate(always=True), pytest.raises(own.type) as accelerated:
        layer(x, edges)
    assert str(accelerated.value) == str(own.value)


@pytest.mark.parametrize(
    "wrong",
    [{"size": (3, NODES)}, {"edge_weight": torch.ones(3)}, {"edge_index": torch.ones(2, 3)}],
)
def test_other_mistakes_give_the_layers_own_error(wrong):
    x, edges = graph()
    layer, arguments = make("GraphConv"), {"edge_index": edges, **wrong}
    with pytest.raises((ValueError, RuntimeError)) as own:
        layer(x, **arguments)
    with phi.accelerate(always=True), pytest.raises(own.type, match=re.escape(str(own.value))):
        layer(x, **arguments)


def test_stop_restores_every_class_and_pickles_are_the_layers_own():
    layer, inputs = make("GATConv"), graph()
    kinds = gnn.MessagePassing, gnn.GATConv
    before, stored = [dict(vars(kind)) for kind in kinds], pickle.dumps(layer)
    with phi.accelerate(always=True) as run:

        class Late(gnn.GCNConv):
            pass

        late = Late(WIDTH, 6).double()
        for one in layer, late, copy.deepcopy(layer), pickle.loads(stored):
            one(*inputs)
        assert pickle.dumps(layer) == stored
        patch = vars(gnn.MessagePassing)["propagate"]  # which cloudpickle would meet
        assert pickle.loads(pickle.dumps(patch)) is before[0]["propagate"]
    assert re.search(r"GATConv +6 +0", str(run)) and re.search(r"Late +1 +0", str(run))
    for kind, attributes in zip(kinds, before, strict=True):
        assert attributes.items() <= vars(kind).items()
    assert vars(Late)["propagate"] is Late._jinja_propagate


def test_a_program_that_imports_torch_geometric_later():
    run_python(
        "import sys, torch, phi_lite as phi\n"
        "run = phi.accelerate(always=True)\n"
        "assert 'torch_geometric' not in sys.modules\n"
        "from torch_geometric.nn import SAGEConv\n"
        "SAGEConv(2, 2)(torch.ones(3, 2), torch.tensor([[0], [1]]))\n"
        "assert 'SAGEConv 1 0' in ' '.join(str(run).split()), run"
    )


@pytest.mark.filterwarnings("ignore:.*without its C.. extensions")
def test_small_graphs_are_declined_and_large_ones_fused():
    layer, (x, edges) = gnn.SimpleConv(), graph()
    large = torch.randn(NODES, 64), edges.repeat(1, 1000)
    narrow, sparse = (x[:, :1], edges.repeat(1, 10_000)), (torch.zeros(10**5, 8), large[1])
    for small in (x, edges), narrow, sparse:
        _, reasons = reasons_in(partial(layer, *small), always=False)
        assert reasons == {"PyTorch is faster at this size": 1}
    is_native = any(one.variant == "native" for one in phi.kernels("gather_reduce", "cpu"))
    _, reasons = reasons_in(lambda: layer(*large), always=False)
    assert reasons == {FUSED if is_native else "no kernel for the device": 1}
    assert not reasons_in(lambda: layer(*large), ops="index_select")[1]


@pytest.mark.parametrize("name", ["GCNConv", *ATTENTION])
def test_verify_checks_each_fused_call(monkeypatch, device, name):
    options = {"dropout": 0.3} if name in ATTENTION else {}
    layer, inputs = make(name, device, **options), graph(device)
    found, reasons = reasons_in(lambda: results_of(layer, *inputs), verify=True)
    torch.testing.assert_close(found, results_of(layer, *inputs))
    assert set(reasons) == {FUSED}
    monkeypatch.setattr(edge_ops, "gather_reduce", doubled(edge_ops.gather_reduce))
    with pytest.raises(phi.VerificationError, match=f"{name}: the fused result holds"):
        reasons_in(lambda: layer(*inputs), verify=True)


def test_compilers_and_transforms_see_the_layers_own_code():
    layer, (x, edges) = make("SAGEConv"), graph()
    expected, slope = torch.func.jvp(lambda x: layer(x, edges), (x,), (x,))
    with phi.accelerate(always=True):
        compiled = torch.compile(layer, backend="eager", fullgraph=True)
        traced = torch.jit.trace(layer, (x, edges), check_trace=False)
        for model in compiled, torch.jit.script(layer), traced:
            torch.testing.assert_close(model(x, edges), expected)
        assert "scatter_add" in str(traced.inlined_graph)
    found, reasons = reasons_in(lambda: torch.func.jvp(lambda x: layer(x, edges), (x,), (x,)))
    torch.testing.assert_close(found, (expected, slope))
    assert set(reasons) == {TRANSFORM}


@pytest.mark.parametrize("mode", [forward_ad.dual_level, partial(FlopCounterMode, display=False)])
def test_forward_mode_and_dispatch_modes_are_declined(mode):
    layer, inputs = make("SAGEConv"), graph()
    with mode(), torch.no_grad():
        assert set(reasons_in(lambda: layer(*inputs))[1]) == {TRANSFORM}


@pytest.mark.parametrize("name", ["GCNConv", *ATTENTION])
def test_a_vectorized_hessian(monkeypatch, device, name):
    monkeypatch.setitem(attention._LEAST_CHUNK, device, 1)
    layer, (x, edges) = make(name, device), graph(device)

    def call():
        return torch.autograd.functional.hessian(
            lambda x: layer(x, edges).sin().sum(), x, vectorize=True
        )

    found, reasons = reasons_in(call)
    torch.testing.assert_close(found, call())
    assert set(reasons) == {FUSED}


def test_a_heterogeneous_model(device):
    x, edges = graph(device)
    kinds = [("a", "to", "a"), ("a", "from", "a")]
    model = gnn.to_hetero(gnn.GraphSAGE(WIDTH, 6, 2), (["a"], kinds)).to(x)
    assert compare(model, {"a": x}, {kinds[0]: edges, kinds[1]: edges.flip(0)}) == {FUSED}


def test_inference_mode_and_a_default_device(device):
    layer, inputs = make("TransformerConv", device), graph(device)
    with torch.inference_mode(), torch.device(device):
        found, reasons = reasons_in(lambda: layer(*inputs))
    torch.testing.assert_close(found, layer(*inputs))
    assert set(reasons) == {FUSED}


def without_waits(name):
    """A layer on the GPU that leaves its edges as they are, since removing loops waits."""
    options = {"add_self_loops": False} if name.startswith("GAT") else {}
    return make(name, "cuda", **options)


@pytest.mark.cuda
@pytest.mark.parametrize("name", MAIN)
def test_cuda_graphs_replay_a_step_on_new_edges(name):
    layer, (x, edges) = without_waits(name), graph("cuda")

    def step():
        out = layer(x, edges)
        return out.detach(), torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()])

    def capture():  # which fails on any wait
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(recorded, stream=side):
            return step()

    recorded = torch.cuda.CUDAGraph()
    found, reasons = reasons_in(capture)
    edges.copy_(torch.randint(NODES, edges.shape))
    recorded.replay()
    torch.testing.assert_close(found, step())
    assert set(reasons) == {FUSED}


@pytest.mark.cuda
@pytest.mark.parametrize("edges", [[[0, -1], [1, 2]], [[0, 1], [1, 3]]])
def test_cuda_asserts_on_a_bad_index(edges):
    done = run_python(
        "import torch, phi_lite as phi\n"
        "from torch_geometric.nn import SimpleConv\n"
        "run, layer, x = phi.accelerate(always=True), SimpleConv(), torch.ones(3, 2).cuda()\n"
        "layer(x, torch.tensor([[0], [1]]).cuda())\n"
        "print(' '.join(str(run).split()), flush=True)\n"
        f"layer(x, torch.tensor({edges}).cuda())\n"
        "torch.cuda.synchronize()",
        check=False,
    )
    assert "SimpleConv 1 0" in done.stdout
    assert done.returncode != 0
    assert "assert" in (done.stdout + done.stderr).lower()


def test_kernels_that_cannot_be_loaded_leave_the_call_to_the_layer(monkeypatch):
    def unavailable(*args, **kwargs):
        raise phi.BackendUnavailableError("No compiler.")

    monkeypatch.setattr(edge_ops, "gather_reduce", unavailable)
    try:
        with pytest.warns(RuntimeWarning, match="leaves cpu calls to PyTorch, because: No comp"):
            reasons = compare(make("GCNConv"), *graph())
    finally:
        translations.failures.discard("cpu")
    assert reasons == {"the kernel cannot be compiled or loaded"}
