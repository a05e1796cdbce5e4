"""The list of programs. Reading it imports no library."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple

from ..results import one_line
from . import Step

#: The calls in one step of a program that times a single small call.
SMALL_CALLS = 500
_LIBRARIES = {
    ".detection": "torchvision",
    ".equivariant": "e3nn",
    ".filters": "kornia",
    ".gaussian": "gpytorch",
    ".graphs": "torch_geometric",
    ".language": "transformers",
    ".metrics": "torchmetrics",
    ".recommender": "torchfm",
    ".replay": "torchrl",
    ".triplets": "pytorch_metric_learning",
}


class Program(NamedTuple):
    module: str
    function: str
    description: str
    variant: str = ""
    args: tuple[int, ...] = ()
    is_deterministic: bool = False
    needs_gpu: bool = False

    @property
    def name(self) -> str:
        return self.function + self.variant

    @property
    def is_one_call(self) -> bool:
        """Whether its figure is the time that `accelerate` adds to a call, and not a ratio."""
        return self.module == ".declined"

    def missing(self) -> str | None:
        """Why its library cannot be used here, if so."""
        return _import_failure(_LIBRARIES.get(self.module, "torch"))

    def load(self) -> Callable[..., Step]:
        return getattr(importlib.import_module(self.module, __package__), self.function)


@functools.cache
def _import_failure(library: str) -> str | None:
    try:
        importlib.import_module(library)
    except Exception as error:  # a library that is older than PyTorch may raise anything
        return f"cannot import {library} ({one_line(error)})"
    return None


_large = functools.partial(Program, ".graphs", args=(500_000, 10_000_000), needs_gpu=True)
_exact = functools.partial(_large, variant="_10m_deterministic", is_deterministic=True)
PROGRAMS = (
    Program(".graphs", "gnn_sage", "GraphSAGE training, 1M edges"),
    Program(".graphs", "gnn_gcn", "GCN training, 1M edges"),
    Program(".graphs", "gnn_gat", "GAT training, 500k edges"),
    Program(".graphs", "gnn_gat", "GAT with 4 heads, 1M edges", "_1m", (100_000, 1_000_000, 4)),
    _large("gnn_sage", "GraphSAGE training, 10M edges", "_10m"),
    _large("gnn_gcn", "GCN training, 10M edges", "_10m"),
    _large("gnn_gat", "GAT with 4 heads, 10M edges", "_10m", args=(500_000, 10_000_000, 4)),
    _exact("gnn_sage", "the same GraphSAGE, in deterministic mode"),
    _exact("gnn_gcn", "the same GCN, in deterministic mode"),
    Program(".graphs", "gnn_new_graphs", "GraphSAGE training on a new graph at each step"),
    Program(".graphs", "pyg_attention", "GATv2 and graph transformer training"),
    Program(".graphs", "pyg_lightgcn", "LightGCN training"),
    Program(".graphs", "pyg_pna", "PNA training"),
    Program(".graphs", "pyg_molecules_gine", "GINE training on batches of molecules"),
    Program(".graphs", "graph_subgraph", "subgraph sampling, 4M edges"),
    Program(".graphs", "pyg_preprocess", "graph preprocessing, 600k edges"),
    Program(".graphs", "sparse_voxels", "sparse convolution training"),
    Program(".vision", "nerf_compact", "NeRF training"),
    Program(".vision", "detection_post", "RetinaNet post-processing"),
    Program(".vision", "lidar_pillars", "pooling of lidar points"),
    Program(".detection", "tv_ssdlite", "SSDlite inference"),
    Program(".tables", "molecule_forces", "forces over a neighbour list"),
    Program(".equivariant", "e3nn_forces", "forces from an equivariant network"),
    Program(".tables", "photon_transport", "Monte Carlo transport"),
    Program(".tables", "table_lookup", "`table[ids]` and its gradient, skewed ids"),
    Program(".tables", "pair_interactions", "a short training step with `z[:, i, j]`"),
    Program(".recommender", "rec_deepfm", "DeepFM training"),
    Program(".replay", "rl_replay", "sampling from replay buffers"),
    Program(".metrics", "metrics_eval", "IoU, AUROC and NDCG"),
    Program(".triplets", "triplet_mining", "training with mined triplets"),
    Program(".gaussian", "gp_interpolation", "a Gaussian process on a grid"),
    Program(".filters", "kornia_edges", "equalisation and edge detection"),
    Program(".language", "moe_mixtral", "Mixtral training"),
    Program(".language", "gpt2_generate", "GPT-2 beam search"),
    Program(".language", "hf_vl_moe", "LLaVA generation with 32 experts"),
    Program(".declined", "declined_mask", "`x[mask]`, which only a CPU declines"),
    Program(".declined", "declined_ids", "a declined `x[ids]`"),
    Program(".declined", "declined_write", "a declined `x[ids] = v`"),
    Program(".declined", "declined_index_select", "a declined `index_select`"),
)
