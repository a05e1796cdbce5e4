"""Graph networks and graph utilities from torch_geometric."""

from __future__ import annotations

import torch
from torch.nn import BatchNorm1d, Embedding, Linear, ReLU, Sequential
from torch.nn.functional import cross_entropy
from torch_geometric import nn, utils
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn.pool.consecutive import consecutive_cluster

from . import Step
from .training import RATE, training


def _skewed_edges(nodes: int, count: int) -> torch.Tensor:
    return torch.stack([torch.randint(nodes, (count,)), (torch.rand(count) ** 2 * nodes).long()])


def _graph(device: str, nodes: int, edges: int, classes: int) -> list[torch.Tensor]:
    """Edges, features and labels."""
    made = _skewed_edges(nodes, edges), torch.randn(nodes, 64), torch.randint(classes, (nodes,))
    return [one.to(device) for one in made]


def _full_batch(model: torch.nn.Module, device: str, nodes: int, edge_count: int) -> Step:
    """A training step on the whole graph, with labels for half of its nodes."""
    edges, x, y = _graph(device, nodes, edge_count, classes=16)
    train = (torch.rand(nodes) < 0.5).to(device)
    return training(model.to(device), lambda: cross_entropy(model(x, edges)[train], y[train]))


def gnn_sage(device: str, shrink: int, nodes: int = 100_000, edges: int = 1_000_000) -> Step:
    model = nn.GraphSAGE(64, 64, num_layers=2, out_channels=16)
    return _full_batch(model, device, nodes // shrink, edges // shrink)


def gnn_gcn(device: str, shrink: int, nodes: int = 100_000, edges: int = 1_000_000) -> Step:
    model = nn.GCN(64, 64, num_layers=2, out_channels=16)
    return _full_batch(model, device, nodes // shrink, edges // shrink)


def gnn_gat(
    device: str, shrink: int, nodes: int = 50_000, edges: int = 500_000, heads: int = 2
) -> Step:
    model = nn.GAT(64, 16 * heads, num_layers=2, out_channels=16, heads=heads)
    return _full_batch(model, device, nodes // shrink, edges // shrink)


def gnn_new_graphs(device: str, shrink: int) -> Step:
    """Training of GraphSAGE on six graphs of 2k to 200k edges, each drawn anew in the step."""
    counts = [count // shrink for count in (2_000, 200_000, 5_000, 30_000, 80_000, 12_000)]
    _, x, y = _graph(device, max(counts) // 4, 0, classes=16)
    model = nn.GraphSAGE(64, 64, num_layers=2, out_channels=16).to(device)

    def loss() -> torch.Tensor:
        torch.manual_seed(1)
        graphs = (torch.randint(count // 4, (2, count), device=device) for count in counts)
        sizes = (count // 4 for count in counts)
        pairs = zip(graphs, sizes, strict=True)
        return torch.stack([cross_entropy(model(x[:n], edges), y[:n]) for edges, n in pairs]).sum()

    return training(model, loss)


def graph_subgraph(device: str, shrink: int) -> Step:
    """The utilities that a loader calls, on 200k nodes and 4M edges with features."""
    count = 200_000 // shrink
    edges = torch.randint(count, (2, 4_000_000 // shrink)).to(device)
    features = torch.randn(edges.shape[1], 8).to(device)
    nodes, seeds = torch.randperm(count)[: count // 2].to(device), torch.arange(256, device=device)

    def step() -> float:
        torch.manual_seed(1)
        e, a = utils.remove_self_loops(edges, features)
        e, a = utils.subgraph(nodes, e, a, relabel_nodes=True, num_nodes=count)
        e, kept = utils.dropout_edge(e, p=0.2)
        near, links, _, _ = utils.k_hop_subgraph(
            seeds, 2, edges, relabel_nodes=True, num_nodes=count
        )
        return e.sum().item() / 1e6 + a[kept].sum().item() + len(near) + links.shape[1]

    return step


def pyg_attention(device: str, shrink: int) -> Step:
    """Training of GATv2Conv and then TransformerConv: 15k nodes, 150k edges, 4 heads of 16."""
    edges, x, y = _graph(device, 15_000 // shrink, 150_000 // shrink, classes=64)
    first, second = nn.GATv2Conv(64, 16, heads=4), nn.TransformerConv(64, 16, heads=4)
    model = torch.nn.ModuleList([first, second]).to(device)
    return training(model, lambda: cross_entropy(second(first(x, edges).relu(), edges), y))


def pyg_pna(device: str, shrink: int) -> Step:
    """Training of PNAConv with four aggregations: 10k nodes, 80k edges, width 64."""
    edges, x, y = _graph(device, 10_000 // shrink, 80_000 // shrink, classes=64)
    degrees = torch.bincount(torch.bincount(edges[1], minlength=len(x))).cpu()
    aggregators = ["mean", "min", "max", "std"]
    scalers = ["identity", "amplification", "attenuation"]
    model = nn.PNAConv(64, 64, aggregators, scalers, degrees, towers=4, divide_input=True)
    return training(model.to(device), lambda: cross_entropy(model(x, edges), y))


def pyg_lightgcn(device: str, shrink: int) -> Step:
    """Training of LightGCN with its BPR loss: 10k users and items, 200k edges, width 64."""
    users, items, count, batch = (size // shrink for size in (6_000, 4_000, 100_000, 8192))
    pairs = torch.stack([torch.randint(users, (count,)), (torch.rand(count) ** 3 * items).long()])
    pairs[1] += users
    edges = torch.cat([pairs, pairs.flip(0)], 1).to(device)
    unliked = torch.stack([pairs[0, :batch], torch.randint(users, users + items, (batch,))])
    asked = torch.cat([pairs[:, :batch], unliked], 1).to(device)
    model = nn.LightGCN(users + items, 64, num_layers=2).to(device)

    def loss() -> torch.Tensor:
        return model.recommendation_loss(*model(edges, asked).chunk(2), node_id=asked.unique())

    return training(model, loss)


def _molecule() -> Data:
    atoms = int(torch.randint(12, 41, ()))
    parents = (torch.arange(atoms - 1) - torch.randint(3, (atoms - 1,))).clamp(min=0)
    chain = torch.stack([torch.arange(1, atoms), parents])
    bonds = torch.cat([chain, torch.randint(atoms, (2, 3))], 1)
    bonds = torch.cat([bonds, bonds.flip(0)], 1)
    x, kinds = torch.randint(28, (atoms,)), torch.randint(4, (bonds.shape[1],))
    return Data(x=x, edge_index=bonds, edge_attr=kinds, y=torch.randn(1))


class _Gine(torch.nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.atom, self.bond = Embedding(28, width), Embedding(4, width)
        self.head = Linear(2 * width, 1)
        self.convs = torch.nn.ModuleList(
            nn.GINEConv(
                Sequential(Linear(width, width), BatchNorm1d(width), ReLU(), Linear(width, width))
            )
            for _ in range(4)
        )

    def forward(self, data: Data) -> torch.Tensor:
        x, bond = self.atom(data.x), self.bond(data.edge_attr)
        for conv in self.convs:
            x = x + conv(x, data.edge_index, bond).relu()
        pooled = [nn.global_mean_pool(x, data.batch), nn.global_max_pool(x, data.batch)]
        return self.head(torch.cat(pooled, 1))[:, 0]


def pyg_molecules_gine(device: str, shrink: int) -> Step:
    """Training of GINE on 4 batches of 128 molecules of 12 to 40 atoms, collated in the step."""
    loader = DataLoader([_molecule() for _ in range(512 // shrink)], batch_size=128)
    model = _Gine().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE)

    def step() -> float:
        total = 0.0
        for data in loader:
            data = data.to(device)
            optimizer.zero_grad()
            loss = torch.nn.functional.l1_loss(model(data), data.y)
            loss.backward()
            optimizer.step()
            total += loss.item()
        return total + model.atom.weight.grad.norm().item()

    return step


def pyg_preprocess(device: str, shrink: int) -> Step:
    """The utilities that prepare a graph of 100k nodes and 600k edges."""
    nodes, count = 100_000 // shrink, 600_000 // shrink
    edges = _skewed_edges(nodes, count).to(device)
    weights, x = torch.rand(count).to(device), torch.randn(nodes, 32).to(device)
    seeds = torch.randint(nodes, (64,)).to(device)
    batch = torch.randint(512, (nodes,)).sort().values.to(device)

    def step() -> float:
        index, weight = utils.remove_self_loops(edges, weights)
        index, weight = utils.to_undirected(index, weight, nodes)
        near, part, _, kept = utils.k_hop_subgraph(
            seeds, 2, index, relabel_nodes=True, num_nodes=nodes
        )
        part, part_weight = utils.coalesce(part, weight[kept], len(near), sort_by_row=False)
        index, weight, _ = utils.remove_isolated_nodes(index, weight, nodes)
        dense, mask = utils.to_dense_batch(x, batch)
        of_edges = weight.mean() + part_weight.mean() + utils.degree(part[0]).max()
        return float(of_edges + dense[mask].std() + x[near].mean())

    return step


def sparse_voxels(device: str, shrink: int) -> Step:
    """Training of a submanifold sparse convolution: 120k lidar points, 27 offsets, width 32."""
    count, width, side = 120_000 // shrink, 32, 1024
    angle, radius = torch.rand(count) * 6.283, 3 + torch.rand(count) ** 2 * 40
    height = torch.randn(count) * 0.05 + (angle * 9).sin()
    points = torch.stack([radius * angle.cos(), radius * angle.sin(), height], 1).to(device)
    labels = torch.randint(width, (count,)).to(device)
    batch = torch.zeros_like(labels)
    strides = torch.tensor([side * side, side, 1])
    offsets = (torch.cartesian_prod(*[torch.arange(-1, 2)] * 3) * strides).sum(1).tolist()
    strides = strides.to(device)
    model = torch.nn.ParameterDict(
        {"lift": torch.randn(3, width) / 20, "kernel": torch.randn(27, width, width) / 20}
    ).to(device)

    def loss() -> torch.Tensor:
        keys = (((points / 0.2).floor().long() + side // 2) * strides).sum(1)
        voxel, first = consecutive_cluster(keys)
        keys = keys[first]
        x, _ = nn.max_pool_x(voxel, points @ model["lift"], batch, batch_size=1, size=len(keys))
        out = torch.zeros_like(x)
        for offset, weight in zip(offsets, model["kernel"], strict=True):
            found = torch.searchsorted(keys, keys + offset).clamp(max=len(keys) - 1)
            (target,) = torch.where(keys[found] == keys + offset)
            out.index_add_(0, target, x[found[target]] @ weight)
        return cross_entropy(out[voxel], labels)

    return training(model, loss)
