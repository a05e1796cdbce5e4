"""Ops under `jax.jit`, `jax.grad` and `jax.vmap`, against the same calls in plain JAX."""

from pathlib import Path

import numpy as np
import pytest
from support.library_ops import define_accumulate, define_affine, define_weighted_squares
from support.processes import run_python

import phi_lite as phi
from phi_lite_registry.catalog import table

jax = pytest.importorskip("jax", reason="needs JAX")
jnp = jax.numpy


def rows(x):
    """A mask and two distinct indices that follow the data, and so differ within a batch."""
    return x[:, 0] > 0, jnp.argsort(x[:, 1])[:2]


def first_true(x, size, fill):
    return (
        x.ravel()
        .at[jnp.flatnonzero(x > 0, size=size, fill_value=x.size)]
        .get(mode="fill", fill_value=fill)
    )


def segments(x, reduce):
    ids = (x[:, 0] > 0) * 2
    counts = jax.ops.segment_sum(jnp.ones((4, 1)), ids, 3)
    name = {"add": "sum", "mean": "sum"}.get(reduce, reduce)
    found = jnp.where(counts > 0, getattr(jax.ops, f"segment_{name}")(x, ids, 3), 0)
    return found / jnp.maximum(counts, 1) if reduce == "mean" else found


#: name: (our call, the same in plain JAX), on x of shape (4, 3) and y of shape (3,)
FIXED_SHAPES = {
    "where": (lambda x, y: phi.where(x > 0, x, y), lambda x, y: jnp.where(x > 0, x, y)),
    "where_grad": (
        lambda x, y: phi.where_grad(y > 0, x, needs=(False, True)),
        lambda x, y: (None, jnp.where(y > 0, 0, x)),
    ),
    "count_nonzero": (
        lambda x, y: y * phi.count_nonzero(x > 0, axis=0),
        lambda x, y: y * jnp.count_nonzero(x > 0, axis=0),
    ),
    "where_index_static": (
        lambda x, y: y[0] * phi.where_index_static(x > 0, size=9, fill_value=-1)[0],
        lambda x, y: y[0] * jnp.argwhere(x > 0, size=9, fill_value=-1),
    ),
    "masked_select_static": (
        lambda x, y: phi.masked_select_static(x, x > 0, size=7, fill_value=5),
        lambda x, y: (first_true(x, 7, 5), (x > 0).sum()),
    ),
    "masked_scatter": (
        lambda x, y: phi.masked_scatter(y, y > 0, x, exact=False),
        lambda x, y: jnp.where(y > 0, x.ravel()[jnp.cumsum(y > 0) - 1], y),
    ),
    "boolean_scatter": (
        lambda x, y: phi.boolean_scatter(x, rows(x)[0], y),
        lambda x, y: jnp.where(rows(x)[0][:, None], y, x),
    ),
    "take": (
        lambda x, y: phi.take(x, rows(x)[1] - 1, axis=1),
        lambda x, y: jnp.take(x, rows(x)[1] - 1, axis=1),
    ),
    "gather_nd": (
        lambda x, y: phi.gather_nd(x, [[0, 1], [-1, 2], [0, 1], [9, 0]], mode="fill"),
        lambda x, y: x.at[(0, -1, 0, 9), (1, 2, 1, 0)].get(mode="fill", fill_value=0),
    ),
    **{
        f"scatter_nd-{reduce}": (
            lambda x, y, reduce=reduce: phi.scatter_nd(x, rows(x)[1][:, None], y, reduce=reduce),
            lambda x, y, reduce=reduce: getattr(x.at[rows(x)[1]], reduce)(y),
        )
        for reduce in ("set", "add", "max")
    },
    **{
        f"segment_reduce-{reduce}": (
            lambda x, y, reduce=reduce: phi.segment_reduce(
                x, rows(x)[0] * 2, size=3, reduce=reduce
            ),
            lambda x, y, reduce=reduce: segments(x, reduce),
        )
        for reduce in ("add", "mean", "min")
    },
    **{
        f"gather_reduce-{reduce}": (
            lambda x, y, reduce=reduce: phi.gather_reduce(
                x, [0, -1, 1], [1, 1, 0], y, size=2, reduce=reduce
            ),
            lambda x, y, reduce=reduce: jnp.stack(
                [x[1] * y[2], getattr(jnp, reduce)(x[::3] * y[:2, None], 0)]
            ),
        )
        for reduce in ("mean", "max")
    },
    "gather_dot": (
        lambda x, y: phi.gather_dot(x, [0, -1], y[None], [0, 0]),
        lambda x, y: x[::3] @ y,
    ),
    "segment_softmax": (
        lambda x, y: phi.segment_softmax(x, [1, 1, 1, 1], size=2),
        lambda x, y: jax.nn.softmax(x, 0),
    ),
}
SHAPES_FROM_DATA = {
    "masked_select": (lambda x, y: phi.masked_select(x, x > 0), lambda x, y: x[x > 0]),
    "boolean_mask": (lambda x, y: phi.boolean_mask(x, rows(x)[0]), lambda x, y: x[rows(x)[0]]),
    "compress": (
        lambda x, y: phi.compress(y > 0, (x, y), axis=(1, 0)),
        lambda x, y: (x[:, y > 0], y[y > 0]),
    ),
    "nonzero": (lambda x, y: x[phi.nonzero(x)], lambda x, y: x[jnp.nonzero(x)]),
    "unique": (
        lambda x, y: y[phi.unique(y > 0, return_index=True)[1]],
        lambda x, y: y[jnp.unique(y > 0, return_index=True)[1]],
    ),
    "where_index": (lambda x, y: y[phi.where_index(y)], lambda x, y: y[jnp.argwhere(y)]),
}
_rng = np.random.default_rng(3)
XS, YS = (_rng.standard_normal(shape, "float32") for shape in ((2, 4, 3), (2, 3)))


def gradient_of(function):
    def loss(*inputs):
        outputs = jax.tree.leaves(function(*inputs))
        return sum((out.ravel() ** 2 * jnp.arange(1, out.size + 1)).sum() for out in outputs)

    return jax.grad(loss, (0, 1))


def assert_same(found, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-6, strict=True), found, expected
    )


def test_every_built_in_op_is_tried():
    phi.kernels()
    ours = {schema.name for schema in table.schemas.values() if schema.traits.is_built_in}
    assert {name.partition("-")[0] for name in (*FIXED_SHAPES, *SHAPES_FROM_DATA)} == ours


@pytest.mark.parametrize("name", FIXED_SHAPES)
def test_jit_grad_and_vmap_of_each_op(name):
    def transformed(function):
        def all_three(xs, ys):
            gradient = gradient_of(function)
            return function(xs[0], ys[0]), jax.vmap(function)(xs, ys), jax.vmap(gradient)(xs, ys)

        return jax.jit(all_three)(XS, YS)

    assert_same(*map(transformed, FIXED_SHAPES[name]))


@pytest.mark.parametrize("name", SHAPES_FROM_DATA)
def test_a_shape_that_depends_on_data_allows_grad_alone(name):
    ours, plain = SHAPES_FROM_DATA[name]
    x, y = jnp.asarray(XS[0]), jnp.asarray(YS[1])
    assert_same(gradient_of(ours)(x, y), gradient_of(plain)(x, y))
    with pytest.raises(phi.InvalidArgumentError, match=f"{name}: the shape .* depends on the data"):
        jax.jit(ours)(x, y)


def test_a_librarys_ops_in_any_order_of_transforms(sandbox):
    affine, squares = define_affine(), define_weighted_squares()

    def ours(x, w):
        return squares([affine(x, bias=w, scale=2.0), w], 3.0).sum()

    def plain(x, w):
        return (3 * ((2 * x + w) ** 2 + w**2)).sum()

    for transform in [
        lambda f: jax.grad(jax.jit(f), 1),
        lambda f: jax.grad(lambda x, w: jax.vmap(f, (0, None))(x, w).sum(), (0, 1)),
        lambda f: jax.jacrev(jax.grad(f, 1), 1),
    ]:
        assert_same(transform(ours)(XS[0], YS[0]), transform(plain)(XS[0], YS[0]))


def test_a_complex_gradient_follows_the_convention_of_jax(sandbox):
    def gradient(call):
        return lambda dout, *, x, y: (dout * y.conj(), dout * x.conj())

    times = phi.define_op("times", inputs=["x", "y"], infer=lambda x, y: x, gradient=gradient)
    phi.register_kernel("times", "cpu", "complex64")(lambda ctx, x, y: x * y)
    x, y = jnp.array([1 + 2j]), jnp.array([3.0])
    ours, plain = (
        jax.grad(lambda x, y, f=f: (f(x, y) * (2 - 5j)).real.sum(), (0, 1))
        for f in (lambda x, y: times(x, y * (1 + 1j)), lambda x, y: x * y * (1 + 1j))
    )
    assert_same(ours(x, y), plain(x, y))


def test_a_traced_number_keeps_the_scalar_rule():
    fill = jax.jit(lambda x, number: phi.where(x > 0, x, number))
    found = fill(jnp.array([1, -1], "float16"), 0.5)
    assert found.dtype == "float16" and found.tolist() == [1, 0.5]
    with pytest.raises(Exception, match="300"):
        fill(jnp.array([1, -1], "int8"), 300).block_until_ready()
    assert (
        jax.grad(lambda number: phi.where(jnp.array([True, True, False]), number, 0).sum())(1.0)
        == 2
    )


def test_a_call_keeps_its_options_and_its_effect(sandbox):
    seen = []
    note = phi.define_op("note", inputs=["x"], outputs=[])
    phi.register_kernel("note", "cpu", "all")(lambda ctx, x: seen.append(ctx.options["threads"]))
    with phi.options(threads=3):
        jax.jit(note)(jnp.ones(1))
    jax.effects_barrier()
    assert seen == [3]


def test_what_jax_cannot_trace_is_refused(sandbox):
    accumulate, affine = define_accumulate(), define_affine()
    no_rule = phi.define_op("no_rule", inputs=["x"])
    phi.register_kernel("no_rule", "cpu", "all")(lambda ctx, x: x + x)
    for call, message in [
        (jax.jit(no_rule), "has no shape rule"),
        (jax.grad(lambda x: no_rule(x).sum()), r"has none .*stop_gradient\(x\)"),
        (jax.jit(lambda x: accumulate(x, x)), "cannot write to cache"),
        (lambda x: accumulate(x, x), "cannot write to cache"),
        (jax.jit(lambda x: phi.where(x > 0, x, 0, out=x)), "cannot write to out"),
        (jax.grad(lambda x: affine(jnp.ones(2), scale=x[0]).sum()), "scale is a JAX tracer"),
        (jax.jit(lambda x: phi.where(x > 0, x, np.zeros(2))), "jax_enable_x64"),
        (jax.jit(lambda x: phi.take([x, x], [0])), "holds jax arrays. Stack them"),
        (jax.jit(lambda x: phi.masked_select(x, x)), "mask must have dtype bool"),
    ]:
        with pytest.raises(phi.InvalidArgumentError, match=message):
            call(jnp.ones(2))
    with pytest.raises(phi.KernelNotFoundError, match="no cpu kernel for bfloat16"):
        jax.jit(affine)(jnp.ones(2, "bfloat16"))
    with pytest.raises(Exception, match="is 7, out of range"):
        jax.jit(lambda x: phi.take(x, [7]))(jnp.ones(2)).block_until_ready()


def compare_under_shard_map():
    """Each op's results and gradients, with each input replicated or sharded over two devices."""
    mesh = jax.sharding.Mesh(jax.devices(), "d")
    affine = define_affine()
    cases = {**FIXED_SHAPES, "plugin": (lambda x, y: affine(x, bias=y), lambda x, y: x + y)}
    xs, ys, whole, split = XS.reshape(8, 3), YS.reshape(6), jax.P(), jax.P("d")

    def sharded(function, *specs):
        def local(x, y):
            scale = jax.lax.axis_index("d") + 1
            return [jnp.ravel(out)[None] * scale for out in jax.tree.leaves(function(x, y))]

        return jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=split)

    def each_way(function):
        return [
            (mapped(x, y), gradient_of(mapped)(x, y))
            for mapped, x, y in [
                (sharded(function, split, whole), xs, YS[0]),
                (sharded(function, whole, split), XS[0], ys),
                (sharded(function, whole, whole), XS[0], YS[0]),
            ]
        ]

    for pair in cases.values():
        assert_same(*(jax.jit(lambda f=f: each_way(f))() for f in pair))
    eager = (gradient_of(sharded(f, split, whole))(xs, YS[0]) for f in cases["where"])
    assert_same(*eager)
    return len(cases)


def test_gradients_under_shard_map():
    code = """
        import jax
        jax.config.update("jax_num_cpu_devices", 2)
        import test_jax_transforms
        print(test_jax_transforms.compare_under_shard_map())
    """
    here = Path(__file__).parent
    done = run_python(code, env={"JAX_PLATFORMS": "cpu"}, path=[here, here.parent], timeout=600)
    assert int(done.stdout) == len(FIXED_SHAPES) + 1


def test_a_partial_sum_is_refused():
    def local(x):
        return phi.count_nonzero(jax.lax.pcast(x, "d", to="unreduced"))

    mesh = jax.make_mesh((1,), ("d",), axis_types=(jax.sharding.AxisType.Explicit,))
    mapped = jax.shard_map(local, mesh=mesh, out_specs=jax.P())
    with pytest.raises(phi.InvalidArgumentError, match="count_nonzero: x is a partial sum"):
        jax.jit(mapped)(jax.device_put(jnp.ones(2), jax.NamedSharding(mesh, jax.P("d"))))


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.grad(f),
        lambda f: jax.grad(jax.checkpoint(f)),
        lambda f: lambda x, ids: jax.vmap(jax.grad(f))(x[None], ids[None]),
    ],
    ids=["grad", "checkpoint", "vmap"],
)
@pytest.mark.parametrize(
    "call",
    [
        "phi.take(x, ids)",
        "phi.gather_nd(x, ids[:, None])",
        "phi.scatter_nd(x, ids[:, None], 1.0, reduce='add')",
        "phi.scatter_nd(jnp.ones(2), ids[:, None], x)",
        "phi.segment_reduce(x, ids, size=2)",
        "phi.masked_scatter(x, ids < 2, x)",
        "checked(x, ids)",
    ],
)
def test_a_gradient_does_not_lose_the_error_of_its_call(sandbox, transform, call):
    checked = phi.define_op(
        "checked",
        inputs=["x", "ids"],
        infer=lambda x, ids: x,
        gradient=lambda call: lambda dout: (dout, None),
        waits=False,
    )
    phi.register_kernel("checked", "cpu", "float32")(lambda ctx, x, ids: x + 0 * x[ids])
    loss = eval(f"lambda x, ids: {call}.sum()", {**globals(), "checked": checked})
    gradient, x = jax.jit(transform(loss)), jnp.ones(2)
    assert gradient(x, jnp.array([1, 0])).ravel().tolist() == [1, 1]
    with pytest.raises(Exception, match=r"99|masked_scatter: "):
        gradient(x, jnp.array([1, 99])).block_until_ready()


def test_an_eager_vmap_compiles_once_for_equal_calls(sandbox, caplog):
    affine = define_affine()

    def call(row, step):
        picked = phi.take(row, np.array([step % 3, 0]))
        counts = phi.count_nonzero(row, axis=[0])
        return phi.where(row > 0, row, step), picked, counts, affine(row, scale=2.0)

    def run(step):
        gradient = jax.vmap(jax.grad(lambda row: call(row, step)[1].sum()))(XS[0])
        return *jax.vmap(lambda row: call(row, step))(XS[0]), gradient

    with jax.log_compiles():
        run(1)
        assert "Compiling" in caplog.text
        caplog.clear()
        chosen, picked, *_ = run(2)
    assert "Compiling" not in caplog.text
    assert_same((chosen, picked), (np.where(XS[0] > 0, XS[0], 2), XS[0][:, [2, 0]]))


def test_calls_that_differ_share_no_callback(sandbox):
    show = phi.define_op("show", inputs=["x"], attrs={"by": ...}, infer=lambda x, by: x)
    seen, changing = [], [1]

    @phi.register_kernel("show", "cpu", "all")
    def kernel(ctx, x, by):
        seen.append((repr(by), ctx.options["threads"]))
        return x + x

    def check(by, threads=None):
        with phi.options(threads=threads):
            jax.vmap(lambda x: show(x, by=by))(jnp.ones(1)).block_until_ready()
        assert seen.pop() == (repr(by), threads)

    for by in 1, True, 1.0, 0.0, -0.0, (1,), changing, {"a": 0}, {"a": 1}, np.ones(1), {1}, {2}:
        check(by)
    changing[0] = 2
    check([1])
    check([1], threads=3)


@pytest.mark.parametrize(("mode", "last"), [("fill", 0), ("clip", 1)])
def test_a_vast_index_does_not_wrap_in_the_gradient(mode, last):
    def gradient(call):
        return jax.grad(lambda x: call(x).sum())(jnp.ones(2)).tolist()

    ids, weights = jnp.array([0, 2**32 - 1], "uint32"), jnp.array([5.0, 1.0])
    assert gradient(lambda x: phi.take(x, ids, mode=mode)) == [1, last]
    assert gradient(lambda x: phi.segment_reduce(x, ids, size=2, mode=mode) * weights) == [5, last]
    with pytest.raises(phi.InvalidArgumentError, match="needs index, but that holds 4294967297"):
        gradient(lambda x: phi.take(x, np.array([2**32 + 1]), mode=mode))


@pytest.mark.parametrize("dtype", ["bool", "int32"])
@pytest.mark.parametrize("x64", [False, True])
def test_a_mean_of_integers_has_the_default_float_dtype(dtype, x64):
    def mean(values):
        return phi.segment_reduce(values, [0, 0, 1], size=2, reduce="mean")

    with jax.enable_x64(x64):
        values = jnp.array([1, 0, 1], dtype)
        for found in mean(values), jax.jit(mean)(values):
            assert (found.tolist(), found.dtype) == ([0.5, 1], "float64" if x64 else "float32")


def test_the_size_is_not_read_from_traced_ids():
    values, ids = jnp.ones(3), jnp.array([2, 0, 2])
    assert jax.grad(lambda v: phi.segment_reduce(v, ids)[2])(values).tolist() == [1, 0, 1]
    with pytest.raises(phi.InvalidArgumentError, match="Pass size"):
        jax.jit(phi.segment_reduce)(values, ids)
