"""Calls on tensors beside the same calls in plain PyTorch, for the tests in tests/frameworks."""

import pytest

import phi_lite as phi

torch = pytest.importorskip("torch", reason="needs PyTorch")

MASK = [[True, False, True, True], [False, False, True, False], [True, False, False, True]]


def on(like, values):
    return torch.tensor(values, device=like.device)


def mask(like):
    return on(like, MASK)


def padded(values, size, fill):
    return torch.cat([values, values.new_full((size,), fill)])[:size]


def written(x, cells, updates, *, add=False):
    """One write after the other, so that the last of duplicates wins."""
    out = x.clone()
    for cell, update in zip(cells, updates, strict=True):
        if cell is not None:
            out[cell] = out[cell] + update if add else update
    return out


SOURCES, TARGETS = [0, -1, 1, 7, 2, 1], [2, 0, 2, 2, 0, -1]


def messages_reduced(x, weight, name):
    """The fourth source is out of range, the last edge is padding, and two edges tie."""
    messages = torch.cat([x, x[:1] * 0])[on(x, [0, 2, 1, 3, 2])]
    if weight is not None:
        messages = messages * weight[(slice(5), ..., *[None] * (3 - weight.ndim))]
    slots = on(x, TARGETS[:5])[:, None, None].expand(5, 2, 2)
    return x.new_zeros(4, 2, 2).scatter_reduce(0, slots, messages, name, include_self=False)


def short_scatter(x, source):
    return written(x, [(0, 0), (0, 2), (0, 3), (1, 2)], source.flatten())


#: name: (shapes of the differentiable inputs, our call, the same in plain PyTorch)
CALLS = {
    "where": (
        [(3, 4), (4,)],
        lambda x, y: phi.where(mask(x), x, y),
        lambda x, y: torch.where(mask(x), x, y),
    ),
    "where-number": (
        [(3, 1)],
        lambda y: phi.where(mask(y), 2, y),
        lambda y: torch.where(mask(y), 2, y),
    ),
    "where_grad": (
        [(3, 4)],
        lambda d: phi.where_grad(mask(d), d),
        lambda d: (torch.where(mask(d), d, 0), torch.where(mask(d), 0, d)),
    ),
    "where_grad-one": (
        [(3, 4)],
        lambda d: phi.where_grad(mask(d)[0], d, needs=(False, True))[1],
        lambda d: torch.where(mask(d)[0], 0, d),
    ),
    "masked_select": (
        [(2, 1, 4)],
        lambda x: phi.masked_select(x, mask(x)),
        lambda x: torch.masked_select(x, mask(x)),
    ),
    "masked_select_static-cut": (
        [(3, 4)],
        lambda x: phi.masked_select_static(x, mask(x), size=4)[0],
        lambda x: x[mask(x)][:4],
    ),
    "masked_select_static-padded": (
        [(3, 4)],
        lambda x: phi.masked_select_static(x, mask(x), size=9, fill_value=7)[0],
        lambda x: padded(x[mask(x)], 9, 7),
    ),
    "boolean_mask": (
        [(2, 3, 4, 2)],
        lambda x: phi.boolean_mask(x, mask(x), axis=-3),
        lambda x: x[:, mask(x)],
    ),
    "boolean_mask-none": (
        [(2, 3)],
        lambda x: phi.boolean_mask(x, [False, False]),
        lambda x: x[:0],
    ),
    "take": (
        [(2, 4, 3)],
        lambda x: phi.take(x, on(x, [[3, -1], [0, 1]]), axis=1),
        lambda x: x[:, on(x, [[3, -1], [0, 1]])],
    ),
    "take-0-d": ([(4, 3)], lambda x: phi.take(x, -2, axis=-1), lambda x: x[:, 1]),
    "take-clip": (
        [(4,)],
        lambda x: phi.take(x, on(x, [-9, 9, -1]).to(torch.int8), mode="clip"),
        lambda x: x[on(x, [0, 3, 3])],
    ),
    "take-fill": (
        [(4,)],
        lambda x: phi.take(x, on(x, [-4, 4, -5]), mode="fill", fill_value=7),
        lambda x: padded(x[:1], 3, 7),
    ),
    "compress": (
        [(4, 2), (3, 4)],
        lambda x, y: phi.compress(mask(x)[0], (x, y), axis=(0, 1)),
        lambda x, y: (x[mask(x)[0]], y[:, mask(x)[0]]),
    ),
    "compress-dict": (
        [(3, 4)],
        lambda x: phi.compress(mask(x), {"flags": mask(x), "x": x})["x"],
        lambda x: x[mask(x)],
    ),
    "compress-one": ([(3, 4)], lambda x: phi.compress(mask(x), x), lambda x: x[mask(x)]),
    "nonzero": ([(3, 4)], lambda x: x[phi.nonzero(mask(x))], lambda x: x[mask(x)]),
    "boolean_scatter": (
        [(3, 4, 2), (6, 2)],
        lambda x, s: phi.boolean_scatter(x, mask(x), s),
        lambda x, s: x.index_put((mask(x),), s),
    ),
    "boolean_scatter-row": (
        [(3, 4, 2), (2,)],
        lambda x, s: phi.boolean_scatter(x, mask(x), s),
        lambda x, s: x.index_put((mask(x),), s),
    ),
    "boolean_scatter-columns": (
        [(2, 4), (3,)],
        lambda x, s: phi.boolean_scatter(x, mask(x)[0], s, axis=1),
        lambda x, s: x.index_copy(1, on(x, [0, 2, 3]), s.expand(2, 3)),
    ),
    **{
        f"segment_reduce-{reduce}": (
            [(2, 5, 3)],
            lambda x, reduce=reduce: phi.segment_reduce(
                x, on(x, [2, 0, 2, 2, -1]), size=4, reduce=reduce, axis=1, mode="fill"
            ),
            lambda x, name=name: x.new_zeros(2, 4, 3).scatter_reduce(
                1, on(x, [2, 0, 2, 2])[:, None].expand(2, 4, 3), x[:, :4], name, include_self=False
            ),
        )
        for reduce, name in {"add": "sum", "mean": "mean", "min": "amin", "max": "amax"}.items()
    },
    **{
        f"gather_reduce-{reduce}-{rank}": (
            [(3, 2, 2), (6, 2, 2)[:rank]][: 1 + bool(rank)],
            lambda x, w=None, reduce=reduce: phi.gather_reduce(
                x, on(x, SOURCES), on(x, TARGETS), w, size=4, reduce=reduce, mode="fill"
            ),
            lambda x, w=None, name=name: messages_reduced(x, w, name),
        )
        for reduce, name, rank in [
            *[("add", "sum", rank) for rank in range(4)],
            *[("mean", "mean", 1), ("min", "amin", 0), ("max", "amax", 2)],
        ]
    },
    "gather_reduce-clip": (
        [(3,), (3,)],
        lambda x, w: phi.gather_reduce(
            x, on(x, [-9, 9, -2]), on(x, [-1, 5, 1]), w, size=2, mode="clip"
        ),
        lambda x, w: x.new_zeros(2).index_add(0, on(x, [0, 1, 1]), x[on(x, [0, 2, 1])] * w),
    ),
    "gather_dot": (
        [(3, 2, 2), (2, 2, 2)],
        lambda a, b: phi.gather_dot(a, on(a, [0, -1, 0]), b, on(a, [1, 1, -2])),
        lambda a, b: (a[on(a, [0, 2, 0])] * b[on(a, [1, 1, 0])]).sum(-1),
    ),
    "segment_softmax": (
        [(5, 2)],
        lambda x: phi.segment_softmax(x, on(x, [2, 2, -1, 0, 0]), size=3, mode="fill"),
        lambda x: torch.cat([x[:2].softmax(0), x[2:3] * 0, x[3:].softmax(0)]),
    ),
    "segment_reduce-clip": (
        [(3,)],
        lambda x: phi.segment_reduce(x, on(x, [-1, 5, 1]), size=2, mode="clip"),
        lambda x: x.new_zeros(2).index_add(0, on(x, [0, 1, 1]), x),
    ),
    **{
        f"scatter_nd-{reduce}": (
            [(4, 3), (5, 3)],
            lambda x, u, reduce=reduce: phi.scatter_nd(
                x, on(x, [[2], [0], [-2], [9], [2]]), u, reduce=reduce, mode="fill"
            ),
            lambda x, u, reduce=reduce: x.scatter_reduce(
                0, on(x, [2, 0, 2, 2])[:, None].expand(4, 3), u[on(x, [0, 1, 2, 4])], f"a{reduce}"
            ),
        )
        for reduce in ("min", "max")
    },
    "masked_scatter": (
        [(4,), (2, 3)],
        lambda x, s: phi.masked_scatter(x, mask(x), s),
        lambda x, s: x.expand(3, 4).masked_scatter(mask(x), s),
    ),
    "masked_scatter-long": (
        [(3, 4), (8,)],
        lambda x, s: phi.masked_scatter(x, mask(x), s, exact=False),
        lambda x, s: x.masked_scatter(mask(x), s),
    ),
    "masked_scatter-short": (
        [(3, 4), (2, 2)],
        lambda x, s: phi.masked_scatter(x, mask(x), s, exact=False),
        short_scatter,
    ),
    "masked_scatter-rows": (
        [(2, 4, 2), (7, 2)],
        lambda x, s: phi.masked_scatter(x, mask(x)[:1, :, None], s, exact=False),
        lambda x, s: x.masked_scatter(mask(x)[:1, :, None], s),
    ),
    "gather_nd": (
        [(3, 4, 2)],
        lambda x: phi.gather_nd(x, [[0, 1], [-1, 2], [0, 1]]),
        lambda x: torch.stack([x[0, 1], x[2, 2], x[0, 1]]),
    ),
    "gather_nd-fill": (
        [(2, 3)],
        lambda x: phi.gather_nd(x, on(x, [[0, 4], [1, 2]]), mode="fill", fill_value=5),
        lambda x: torch.stack([x.new_tensor(5), x[1, 2]]),
    ),
    "gather_nd-clip-batched": (
        [(2, 3)],
        lambda x: phi.gather_nd(x, on(x, [[9], [-9]]), batch_dims=1, mode="clip"),
        lambda x: torch.stack([x[0, 2], x[1, 0]]),
    ),
    "gather_nd-all": (
        [(3,)],
        lambda x: phi.gather_nd(x, on(x, [[0], [0]])[:, :0]),
        lambda x: torch.stack([x, x]),
    ),
    "scatter_nd-set": (
        [(3, 2), (4, 2)],
        lambda x, u: phi.scatter_nd(x, on(x, [[2], [0], [-1], [7]]), u, mode="fill"),
        lambda x, u: written(x, [2, 0, 2, None], u),
    ),
    "scatter_nd-set-clip-batched": (
        [(2, 3), (2,)],
        lambda x, u: phi.scatter_nd(
            x, on(x, [[[2], [5]], [[0], [1]]]), u, batch_dims=1, mode="clip"
        ),
        lambda x, u: written(x, [(0, 2), (0, 2), (1, 0), (1, 1)], u.repeat(2)),
    ),
    "scatter_nd-add": (
        [(3, 2), (3, 1)],
        lambda x, u: phi.scatter_nd(x, on(x, [[1], [0], [1]]), u, reduce="add"),
        lambda x, u: written(x, [1, 0, 1], u, add=True),
    ),
}


def leaves(shapes, device, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(shape, dtype=dtype, generator=generator).to(device).requires_grad_()
        for shape in shapes
    ]


def results_and_gradients(function, inputs):
    """The outputs, and the gradients of a loss that weighs each of their elements differently."""
    outputs = function(*inputs)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    loss = sum(
        (out.flatten() * torch.arange(first, first + out.numel(), device=out.device)).sum()
        for first, out in enumerate(outputs, 1)
        if out.requires_grad
    )
    return outputs, torch.autograd.grad(loss, [one for one in inputs if one.requires_grad])


def define_scale():
    """A third party's op, `x * y * factor`, with a gradient. Use it inside a sandbox."""

    def gradient(call):
        def backward(dout, *, x, y):
            return phi.run("scale", dout, y, **call.attrs), phi.run("scale", dout, x, **call.attrs)

        return backward

    phi.define_op(
        "scale",
        inputs=["x", "y"],
        attrs={"factor": 1.0},
        infer=lambda x, y, *, factor: phi.ArraySpec(x.shape, x.dtype),
        gradient=gradient,
    )
    for backend in "cpu", "cuda":
        phi.register_kernel("scale", backend, "float64")(
            lambda ctx, x, y, *, factor: x * y * factor
        )
