"""One call of each op and mode on arrays of a given length, for tests of how they run on a GPU."""

import numpy as np

import phi_lite as phi

#: These never wait for the host.
ASYNCHRONOUS = {
    "where": lambda m, x, i: phi.where(m, x, x[::-1]),
    "where_scalar": lambda m, x, i: phi.where(m, x, 2.5),
    "where_promoted": lambda m, x, i: phi.where(m, x.view("int32"), i[:, 0]),
    "where_grad": lambda m, x, i: phi.where_grad(m, x),
    "count_nonzero": lambda m, x, i: phi.count_nonzero(m),
    "where_index_static": lambda m, x, i: phi.where_index_static(m, size=len(m) // 2),
    "masked_select_static": lambda m, x, i: phi.masked_select_static(x, m, size=len(m) // 2),
    "masked_scatter_inexact": lambda m, x, i: phi.masked_scatter(x, m, x[::-1], exact=False),
    "gather_fill": lambda m, x, i: phi.gather_nd(x, i, mode="fill"),
    "gather_clip": lambda m, x, i: phi.gather_nd(x, i, mode="clip"),
    "scatter_set_fill": lambda m, x, i: phi.scatter_nd(x, i, x, mode="fill"),
    "scatter_add_clip": lambda m, x, i: phi.scatter_nd(x, i, x, reduce="add", mode="clip"),
    "scatter_max_fill": lambda m, x, i: phi.scatter_nd(x, i, x, reduce="max", mode="fill"),
    "take_fill": lambda m, x, i: phi.take(x, i, mode="fill"),
    "boolean_scatter_scalar": lambda m, x, i: phi.boolean_scatter(x, m, 2.5),
    "segment_add_fill": lambda m, x, i: phi.segment_reduce(x, i[:, 0], size=99, mode="fill"),
    "segment_max_fill": lambda m, x, i: phi.segment_reduce(
        x, i[:, 0], size=99, reduce="max", mode="fill"
    ),
    "gather_reduce_fill": lambda m, x, i: phi.gather_reduce(
        x, i[::-1, 0], i[:, 0], size=len(x) // 2, weight=x, mode="fill"
    ),
    "gather_dot_clip": lambda m, x, i: phi.gather_dot(
        x.reshape(-1, 4), i[:, 0], x.reshape(-1, 4), i[::-1, 0], mode="clip"
    ),
    # The exponential of zero is exact.
    "softmax_fill": lambda m, x, i: phi.segment_softmax(x * 0, i[:, 0], size=99, mode="fill"),
}
WAITING = {
    "where_index": lambda m, x, i: phi.where_index(m),
    "masked_select": lambda m, x, i: phi.masked_select(x, m),
    "boolean_mask": lambda m, x, i: phi.boolean_mask(i, m),
    "masked_scatter": lambda m, x, i: phi.masked_scatter(x, m, x[: len(m) // 2]),
    "gather": lambda m, x, i: phi.gather_nd(x, i),
    "scatter": lambda m, x, i: phi.scatter_nd(x, i, x),
    "take": lambda m, x, i: phi.take(x, i),
    "nonzero": lambda m, x, i: phi.nonzero(m),
    "compress": lambda m, x, i: phi.compress(m, (x, i)),
    "boolean_scatter": lambda m, x, i: phi.boolean_scatter(x, m, x[: len(m) // 2]),
    "segment": lambda m, x, i: phi.segment_reduce(x, i[:, 0], size=len(x)),
    "gather_reduce": lambda m, x, i: phi.gather_reduce(x, i[::-1, 0], i[:, 0], size=len(x)),
    "unique": lambda m, x, i: phi.unique(x, return_inverse=True),
}
CALLS = ASYNCHRONOUS | WAITING
#: For one block, and for several launches.
LENGTHS = [200, 300_000]


def host_inputs(length, seed=0):
    """A half-true mask, whole numbers as float32, and an index that is in range."""
    rng = np.random.default_rng(seed)
    return (
        rng.permutation(length) < length // 2,
        rng.integers(1, 100, length).astype("float32"),
        rng.integers(0, length, (length, 1)),
    )


def on_gpu(arrays):
    return [phi.to_tensor(array, "cuda") for array in arrays]


def as_bytes(result):
    arrays = map(phi.to_numpy, result if isinstance(result, tuple) else (result,))
    return [(array.shape, array.tobytes()) for array in arrays]


def expected(name, arrays):
    with phi.options(variant="reference"):
        return as_bytes(CALLS[name](*arrays))
