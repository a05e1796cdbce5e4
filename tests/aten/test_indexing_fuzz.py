"""Seeded random `x[...]`, `x[...] = v` and calls by `dim`, with and without `accelerate`."""

import random
from functools import partial

import pytest
import torch
from support.aten_differences import assert_indistinguishable, same_layout

DTYPES = torch.float32, torch.float64, torch.int16, torch.bool, torch.complex64, torch.float16


def laid_out(rng, tensor):
    way = rng.choice(["plain"] * 4 + ["permuted", "strided", "offset"])
    if way == "permuted":
        order = rng.sample(range(tensor.ndim), tensor.ndim)
        return (
            tensor.permute(order).contiguous().permute([order.index(a) for a in range(tensor.ndim)])
        )
    if way == "strided":
        return torch.stack([tensor, tensor], -1)[..., 1]
    return torch.stack([tensor, tensor])[1] if way == "offset" else tensor


def values(rng, shape, dtype, device):
    return laid_out(rng, torch.randint(0, 5, shape).to(dtype).to(device))


def integers(rng, size, shape, device, lowest):
    # On a GPU a bad index ends the process, in PyTorch as with us.
    margin = device == "cpu" and rng.random() < 0.08
    index = torch.randint(lowest - margin, max(size + margin, 1), shape)
    return laid_out(rng, index.to(rng.choice([torch.int64, torch.int64, torch.int32])).to(device))


def random_key(rng, shape, device):
    key, axis = [], 0
    common = [rng.randint(1, 3) for _ in range(rng.randint(1, 2))]
    while axis < len(shape) and (not key or rng.random() < 0.6):
        kind = rng.choice(["slice", "slice", "mask", "mask", "index", "index", "index", "other"])
        rank = rng.randint(1, len(shape) - axis) if kind == "mask" else 1
        if kind == "mask":
            mask = torch.rand(shape[axis : axis + rank]) < rng.choice([0, 0.5, 0.5, 1])
            key.append(laid_out(rng, mask.to(rng.choice([device] * 5 + ["cpu"]))))
        elif kind == "index" and shape[axis]:
            key.append(integers(rng, shape[axis], common, device, -shape[axis]))
        elif kind == "other" and shape[axis]:
            key += rng.choice([[0], [None, slice(None, None, 2)], [[0, -1]], [torch.tensor(0)]])
        else:
            key.append(slice(None))
        axis += rank
    return tuple(key)


def read(x, key):
    x = same_layout(x)
    if not x.is_floating_point():
        return [x[key]]
    result = x.requires_grad_()[key]
    return result, *torch.autograd.grad(result.sum() * 2, x)


def write(x, key, value):
    x = same_layout(x)
    x[key] = x if value is None else value
    return [x]


def by_dim(name, x, *args, **kwargs):
    return [getattr(same_layout(x), name)(*args, **kwargs)]


def embedding_gradient(*args):
    return [torch.ops.aten.embedding_dense_backward(*args)]


def describe(value):
    if isinstance(value, partial):
        return f"{value.func.__name__}{describe(value.args)} {value.keywords}"
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{list(value.shape)} with strides {value.stride()}"
    return repr(value)


def random_calls(rng, device):
    shape = tuple(rng.choice([0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5]) for _ in range(rng.randint(1, 4)))
    dtype = rng.choice(DTYPES)
    x, key = values(rng, shape, dtype, device), random_key(rng, shape, device)
    yield partial(read, x, key)
    try:
        selected = x[key].shape
    except IndexError:
        selected = ()
    narrowed = [rng.choice([size, size, size, 1, 2]) for size in selected[rng.choice([0, 0, 1]) :]]
    value = rng.choice(
        [1, None, values(rng, narrowed, dtype, device), values(rng, selected, dtype, device)]
    )
    yield partial(write, x, key, value)

    dim = rng.randrange(-len(shape), len(shape))
    if shape[dim]:
        line = integers(rng, shape[dim], (rng.randint(1, 6),), device, 0)
        sizes = [len(line) if axis == dim % len(shape) else n for axis, n in enumerate(shape)]
        index = line.view([-1 if a == dim % len(shape) else 1 for a in range(len(shape))]).expand(
            sizes
        )
        source, suffix = values(rng, sizes, dtype, device), rng.choice(["", "_"])
        yield partial(by_dim, "index_select", x, dim, line)
        yield partial(by_dim, "gather", x, dim, index)
        yield partial(by_dim, f"index_add{suffix}", x, dim, line, source)
        yield partial(by_dim, f"scatter_add{suffix}", x, dim, index, source)
        yield partial(by_dim, f"scatter{suffix}", x, dim, index, source)
        number = rng.choice([0, True, -3, 2.5, -0.0, 1e10, 1 + 2j, float("nan")])
        yield partial(by_dim, f"scatter{suffix}", x, dim, index, number)
        reduce, include_self = rng.choice(["sum", "mean", "amax", "amin"]), rng.random() < 0.5
        name = f"scatter_reduce{suffix}"
        yield partial(by_dim, name, x, dim, index, source, reduce, include_self=include_self)

    count = rng.randint(1, 6)
    ids = integers(rng, count, shape[:-1], device, 0)
    scales = rng.random() < 0.1
    ids = ids.clamp(0, count - 1) if scales else ids  # PyTorch would write out of bounds
    if x.numel() or device == "cpu":  # PyTorch's CUDA kernel can fault on an empty gradient
        yield partial(embedding_gradient, x, ids, count, rng.randrange(-1, count), scales)

    keys = laid_out(rng, (torch.randint(-2, 2, shape) * rng.choice([1, 2**62])).to(device))
    keys = keys.to(rng.choice([torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool]))
    flags = [rng.random() < 0.5 for _ in range(3)]
    yield partial(torch.ops.aten._unique2, keys, *flags)
    yield partial(torch.ops.aten.unique_dim, keys, rng.choice([0, 0, dim]), *flags)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_random_calls_agree_with_pytorch(device, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    calls = [(describe(call), call) for _ in range(1000) for call in random_calls(rng, device)]
    counts = assert_indistinguishable(calls)
    taken = {op for op, count in counts.items() if count["taken"] > 100}
    totals = [sum(one[key] for one in counts.values()) for key in ("taken", "declined")]
    print(f"\nFuzz {device}: {len(calls)} cases, {totals[0]} taken, {totals[1]} declined")
    assert len(taken) >= 17, counts
