"""Every op, with each kind of scalar in each argument that takes one, eagerly and compiled."""

import numpy as np
import pytest

import phi_lite as phi

torch = pytest.importorskip("torch", reason="needs PyTorch")

X = torch.tensor([[1, 0], [3, -4]], dtype=torch.float16)
INDEX = torch.tensor([[1], [7]])
#: By op, calls in which `v` is a value, `n` the integer 1, and `t` the flag True.
CALLS = {
    "where": "where(m, x, v), where(t, v, x), where(m, v, v), where(m, v, x, out=x * 0)",
    "where_grad": "where_grad(t, x), where_grad(t, v), where_grad(m, x, needs=(t, t))",
    "where_index": "where_index(v)",
    "nonzero": "nonzero(where(m, v, x))",  # it takes no scalar itself
    "count_nonzero": "count_nonzero(x, axis=n), count_nonzero(x, axis=(n,)), count_nonzero(v)",
    "where_index_static": "where_index_static(x * 0, size=n, fill_value=n)",
    "masked_select": "masked_select(v, m), masked_select(x, t)",
    "masked_select_static": """masked_select_static(x, x > 9, size=n, fill_value=v),
        masked_select_static(v, m, size=3), masked_select_static(x, t, size=3)""",
    "masked_scatter": """masked_scatter(x, x > 2, v, exact=t), masked_scatter(x, t, x + 1),
        masked_scatter(v, m, [7, 8])""",
    "boolean_mask": "boolean_mask(x, m[0], axis=n), boolean_mask(x, t)",
    "compress": "compress(m[0], (x, x), axis=(n, 0)), compress(t, {'x': x})",
    "boolean_scatter": "boolean_scatter(x, m[0], v, axis=n), boolean_scatter(x, t, v, out=x * 0)",
    "take": "take(x, n), take(x, INDEX, axis=n, mode='fill', fill_value=v)",
    "gather_nd": "gather_nd(x, INDEX, batch_dims=n, mode='fill', fill_value=v)",
    "scatter_nd": """scatter_nd(x, INDEX, v, batch_dims=n, mode='fill'),
        scatter_nd(x, [[0]], v, reduce='add', out=x * 1)""",
    "segment_reduce": "segment_reduce(x, INDEX[:, 0], size=n, axis=n, mode='clip')",
    "gather_reduce": "gather_reduce(x * 0.5, INDEX[:, 0], INDEX[:, 0], size=n, mode='clip')",
    "gather_dot": "gather_dot(where(m, v, x) * 0.5, [0], x * 0.5, [1])",
    "segment_softmax": "segment_softmax(x * 0.5, INDEX[:, 0], size=n, mode='clip')",
    "unique": "unique(where(m, v, x), return_counts=t), unique(x, axis=n - 1)",
}
#: Each gives `(v, n, t)`. An array that is written into `x` has its dtype, and no tensor is a fill.
KINDS = {
    "Python": lambda value, dtype: (value.item(), 1, True),
    "NumPy scalars": lambda value, dtype: (value, np.int32(1), np.True_),
    "0-d arrays": lambda value, dtype: (np.array(value, dtype), np.array(1), np.array(True)),
    "0-d tensors": lambda value, dtype: (value, torch.tensor(1), True),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_every_op_is_listed():
    ops = {kernel.op for kernel in phi.kernels(backend="cpu")}
    assert set(CALLS) == {op for op in ops if not op.startswith("aten::")}


@pytest.mark.parametrize("op", CALLS)
@pytest.mark.parametrize(
    "kind", [*list(KINDS)[:-1], pytest.param("0-d tensors", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    ("dtype", "backend"),
    [("float16", "eager"), pytest.param("int8", "aot_eager", marks=pytest.mark.slow)],
)
def test_compiled_calls_agree_with_eager_ones(op, kind, dtype, backend):
    function = eval(f"lambda x, m, v, n, t: ({CALLS[op]})", {**vars(phi), "INDEX": INDEX})
    compiled, x = torch.compile(function, backend=backend), X.to(getattr(torch, dtype))
    values = np.random.default_rng(0).normal(scale=30, size=2)
    for value in values.astype("int64") if dtype == "int8" else values:
        v, n, t = KINDS[kind](value, dtype)
        n = 1 if (op, kind) == ("where_index_static", "0-d tensors") else n
        arguments = x, x > 0, v, n, t
        torch.testing.assert_close(compiled(*arguments), function(*arguments), rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_numpy_scalars_need_no_graph_break(backend):
    def function(x, given):
        padded, _ = phi.masked_select_static(
            x, x > 0, size=np.prod(x.shape), fill_value=np.float32(7)
        )
        others = np.sqrt(4), np.int64(1), np.array(2.0), given
        return padded, *[phi.where(x > 0, x, other) for other in others]

    compiled = torch.compile(function, fullgraph=True, backend=backend)
    x = X[1].clone().requires_grad_()
    for given in np.float64(5), np.array(5.0):
        results = compiled(x, given)
        assert [one.tolist() for one in results] == [[3, 7], [3, 2], [3, 1], [3, 2], [3, 5]]
        assert [one.dtype for one in results] == [torch.float16] * 5
    assert torch.autograd.grad(results[1].sum(), x)[0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: phi.take(x[1], [np.int64(1), np.int64(0)]), [-4, 3]),
        (lambda x: phi.take(x[1], [(x[0, 0] > 0).long()]), [-4]),
        (lambda x: phi.scatter_nd(x[1], [[0]], [np.float64(2)]), [2, -4]),
    ],
)
def test_a_list_may_hold_what_the_compiler_traces(function, expected):
    assert torch.compile(function, backend="eager")(X).tolist() == expected


def test_a_number_from_a_tensor_needs_no_graph_break():
    def function(x):
        return phi.where(x > 0, x, x.sum().item())

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert [compiled(X[1] * n).tolist() for n in (1, 2)] == [[3, -1], [6, -2]]


def test_a_scalar_that_the_compiler_cannot_read():
    two = pytest.importorskip("ml_dtypes", reason="needs ml_dtypes").bfloat16(2)
    compiled = torch.compile(lambda x, v: phi.where(x > 0, x, v), backend="eager")
    assert compiled(X[1], two).tolist() == [3, 2]


def test_a_scalar_survives_a_graph_break():
    def function(x):
        root = np.sqrt(2)
        torch._dynamo.graph_break()
        return phi.where(x > 0, x, root), phi.run("where", x > 0, x, np.sqrt(2))

    assert [one.dtype for one in torch.compile(function, backend="eager")(X)] == [X.dtype] * 2


ZERO_D = ["a[0]", "a[..., 0]", "a.reshape(())", "a.sum()", "a.squeeze().copy()", "a.squeeze() * 1"]


@pytest.mark.parametrize("value", ZERO_D)
def test_among_tensors_a_0d_array_is_a_scalar(device, value):
    function = eval(f"lambda x, a: phi.where(x > 0, x, {value})")
    x, a = X[1].to(device), np.array([0.1])
    phi.where(X[1] > 0, X[1], np.ones(1, "float16"))  # a cached decision must not serve it
    phi.where(X[1] > 0, X[1], a)
    for call in function, torch.compile(function, fullgraph=True, backend="aot_eager"):
        torch.testing.assert_close(call(x, a), torch.where(x > 0, x, 0.1), rtol=0, atol=0)


def test_among_numpy_arrays_a_computed_0d_array_does_not_overflow():
    def choose(x, a):
        return phi.where(x > 0, x, a[..., 0])

    x, compiled = X[1].numpy(), torch.compile(choose, backend="eager")
    assert choose(x, np.array([1e6])).tolist() == [3, 1e6]
    assert compiled(x, np.array([2.0])).tolist() == [3, 2]
    with pytest.raises(phi.InvalidArgumentError, match=r"where: y holds 1000000\.0.*reshape"):
        compiled(x, np.array([1e6]))


def test_a_0d_array_that_an_op_writes_stays_an_array(sandbox):
    add = phi.define_op("add", inputs=["total", "x"], outputs=[], mutates=["total"])
    phi.register_kernel("add", "cpu", "all")(lambda ctx, total, x: total.fill(x.sum()))
    total = np.zeros(())
    add(total, torch.ones(3))
    assert total == 3
