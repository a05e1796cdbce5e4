"""Each conv class of torch_geometric with a small input, and a comparison with `accelerate` off."""

import copy
import os
from collections import Counter

import pytest

import phi_lite as phi
from phi_lite._torch import tally

torch = pytest.importorskip("torch", reason="needs PyTorch")
if not hasattr(torch.jit, "script"):
    pytest.skip("torch_geometric needs torch.jit.script, now removed", allow_module_level=True)
gnn = pytest.importorskip("torch_geometric.nn", reason="needs torch_geometric")

NODES, EDGES, WIDTH = 11, 40, 4
FUSED = tally.TAKEN
ATTENTION = ["GATConv", "GATv2Conv", "TransformerConv"]


def graph(device="cpu", dtype=torch.float64, targets=NODES):
    """Features and edges. Some edges repeat or are loops, and the last node is isolated."""
    torch.manual_seed(0)
    edges = torch.stack([torch.randint(count - 1, (EDGES,)) for count in (NODES, targets)])
    return torch.randn(NODES, WIDTH, dtype=dtype).to(device).requires_grad_(), edges.to(device)


def make(name, device="cpu", dtype=torch.float64, **options):
    torch.manual_seed(2)
    heads = {"heads": 2} if name in ATTENTION else {}
    return getattr(gnn, name)(WIDTH, 6, **heads, **options).to(device, dtype)


def doubled(method):
    def replacement(*args, **kwargs):
        return 2 * method(*args, **kwargs)

    return replacement


def linear(inputs=WIDTH, outputs=WIDTH):
    return torch.nn.Linear(inputs, outputs)


_IN_OUT = WIDTH, 6
_KINDS = ["a"], [("a", "to", "a")]
#: By class: the arguments of its constructor, and the names of those of its call. The default
#: is `_IN_OUT` and "x edges".
_SPECIAL = {
    "AGNNConv": (lambda: (), "x edges"),
    "APPNP": (lambda: (2, 0.1), "x edges weights"),
    "ARMAConv": (lambda: (*_IN_OUT, 2, 2), "x edges weights"),
    "AntiSymmetricConv": (lambda: (WIDTH,), "x edges"),
    "CGConv": (lambda: (WIDTH,), "x edges"),
    "ChebConv": (lambda: (*_IN_OUT, 3), "x edges"),
    "DNAConv": (lambda: (WIDTH,), "history edges"),
    "DirGNNConv": (lambda: (gnn.SAGEConv(*_IN_OUT),), "x edges"),
    "EGConv": (lambda: (WIDTH, 8), "x edges"),
    "EdgeConv": (lambda: (linear(2 * WIDTH),), "x edges"),
    "FAConv": (lambda: (WIDTH,), "x x edges"),
    "FastRGCNConv": (lambda: (*_IN_OUT, 2), "x edges types"),
    "GATConv": (lambda: (*_IN_OUT, 2), "x edges"),
    "GATv2Conv": (lambda: (*_IN_OUT, 2), "x edges"),
    "GCN2Conv": (lambda: (WIDTH, 0.1), "x x edges weights"),
    "GCNConv": (lambda: _IN_OUT, "x edges weights"),
    "GINConv": (lambda: (linear(),), "x edges"),
    "GINEConv": (lambda: (linear(),), "x edges features"),
    "GMMConv": (lambda: (*_IN_OUT, WIDTH, 2), "x edges features"),
    "GPSConv": (lambda: (WIDTH, gnn.GCNConv(WIDTH, WIDTH)), "x edges"),
    "GatedGraphConv": (lambda: (WIDTH, 2), "x edges weights"),
    "GraphConv": (lambda: _IN_OUT, "x edges weights"),
    "HANConv": (lambda: (*_IN_OUT, _KINDS), "x_by_kind edges_by_kind"),
    "HEATConv": (lambda: (*_IN_OUT, 2, 2, 3, WIDTH, 3), "x edges node_types types features"),
    "HGTConv": (lambda: (*_IN_OUT, _KINDS), "x_by_kind edges_by_kind"),
    "HeteroConv": (lambda: ({_KINDS[1][0]: gnn.SAGEConv(*_IN_OUT)},), "x_by_kind edges_by_kind"),
    "LGConv": (lambda: (), "x edges"),
    "MeshCNNConv": (lambda: _IN_OUT, "x mesh"),
    "NNConv": (lambda: (*_IN_OUT, linear(WIDTH, WIDTH * 6)), "x edges features"),
    "PDNConv": (lambda: (*_IN_OUT, WIDTH, 3), "x edges features"),
    "PNAConv": (lambda: (*_IN_OUT, ["mean", "max"], ["identity"], torch.ones(4)), "x edges"),
    "PPFConv": (lambda: (), "x points points edges"),
    "PointGNNConv": (lambda: (linear(WIDTH, 3), linear(WIDTH + 3), linear()), "x points edges"),
    "PointNetConv": (lambda: (), "x points edges"),
    "PointTransformerConv": (lambda: _IN_OUT, "x points edges"),
    "RGATConv": (lambda: (*_IN_OUT, 2), "x edges types"),
    "RGCNConv": (lambda: (*_IN_OUT, 2), "x edges types"),
    "SSGConv": (lambda: (*_IN_OUT, 0.1, 2), "x edges"),
    "SignedConv": (lambda: (2, 6, False), "x edges edges"),
    "SimpleConv": (lambda: (), "x edges weights"),
    "SplineConv": (lambda: (*_IN_OUT, WIDTH, 2), "x edges features"),
    "TransformerConv": (lambda: (*_IN_OUT, 2), "x edges"),
    "WLConv": (lambda: (), "node_types edges"),
    "WLConvContinuous": (lambda: (), "x edges weights"),
    "DynamicEdgeConv": (lambda: (linear(2 * WIDTH), 3), "x"),
    "GravNetConv": (lambda: (*_IN_OUT, 2, 3, 3), "x"),
    "XConv": (lambda: (WIDTH, 8, 3, 2), "x points"),
}
#: These call the kernels of other packages, and never `propagate` with an `edge_index`.
_FOREIGN = {"CuGraphGATConv", "CuGraphRGCNConv", "CuGraphSAGEConv", "FusedGATConv", "PANConv"}
CONVS = sorted(set(gnn.conv.classes) - {"MessagePassing", *_FOREIGN})


def conv_with_inputs(name, device):
    if (name, device) == ("MeshCNNConv", "cuda"):
        pytest.skip("MeshCNNConv makes its messages on the CPU, and fails on a GPU by itself")
    x, edges = graph(device)
    if name == "MeshCNNConv" and os.environ.get("TEST_WITHOUT_EXTENSIONS"):
        # Its messages are always float32, and the NumPy kernels round their sums differently.
        x = x.detach().float().requires_grad_()
    constructor, names = _SPECIAL.get(name, (lambda: _IN_OUT, "x edges"))
    try:
        layer = getattr(gnn.conv, name)(*constructor()).to(device, x.dtype)
    except ImportError as error:
        pytest.skip(f"{name} needs another package: {error}")
    inputs = {
        "x": x,
        "edges": edges,
        "weights": torch.rand(EDGES).to(x).requires_grad_(),
        "features": torch.rand(EDGES, WIDTH).to(x).requires_grad_(),
        "points": torch.randn(NODES, 3).to(x),
        "history": torch.randn(NODES, 2, WIDTH).to(x).requires_grad_(),
        "types": torch.randint(2, (EDGES,)).to(device),
        "node_types": torch.randint(2, (NODES,)).to(device),
        "mesh": torch.stack([torch.arange(4 * NODES) // 4, torch.arange(4 * NODES) % 7]).to(device),
        "x_by_kind": {"a": x},
        "edges_by_kind": {_KINDS[1][0]: edges},
    }
    return layer, [inputs[one] for one in names.split()]


def tensors_in(value):
    return [one for one in torch.utils._pytree.tree_leaves(value) if torch.is_tensor(one)]


def results_of(layer, *args, **kwargs):
    """The outputs, their layouts, the next random number, and gradients of both orders."""
    torch.manual_seed(1)
    outputs = [one.to_dense() for one in tensors_in(layer(*args, **kwargs))]
    strides = [torch.tensor([*one.stride(), one._is_view()]) for one in outputs if one.numel()]
    found = [outputs, strides, torch.rand(1, device=outputs[0].device)]
    leaves = [
        one for one in [*layer.parameters(), *tensors_in([args, kwargs])] if one.requires_grad
    ]
    for _ in range(2):
        if terms := [one.sin().sum() for one in outputs if one.requires_grad]:
            outputs = torch.autograd.grad(
                sum(terms), leaves, create_graph=True, materialize_grads=True
            )
            found.append(outputs)
    return found


def reasons_in(call, **settings):
    """What `call` returns under `accelerate`, and how often each reason was counted."""
    before = tally.totals()
    with phi.accelerate(**{"always": True, **settings}):
        result = call()
    reasons = Counter()
    for (kind, _, reason), count in (tally.totals() - before).items():
        reasons.update({reason: count} if kind == tally.LAYERS else {})
    return result, reasons


def compare(layer, *args, **kwargs):
    """Hold the accelerated layer to the plain one, and return the reasons that were counted."""
    expected = results_of(copy.deepcopy(layer), *args, **kwargs)
    found, reasons = reasons_in(lambda: results_of(layer, *args, **kwargs))
    is_wide = expected[0][0].dtype == torch.float64
    tolerance = 1e-9 if is_wide else 2e-3
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return set(reasons)
