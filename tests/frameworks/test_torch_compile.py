import math

import pytest
from support.processes import run_python
from support.torch_calls import CALLS, define_scale, leaves, mask, on, results_and_gradients, torch
from torch.fx.experimental.proxy_tensor import make_fx

import phi_lite as phi
from phi_lite._torch.adapter.library import operator_call


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, **settings):
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager", **settings})


def assert_same(function, expected, inputs):
    torch.testing.assert_close(
        results_and_gradients(function, inputs), results_and_gradients(expected, inputs)
    )


@pytest.mark.parametrize("name", CALLS)
def test_each_call_compiles_whole(device, name):
    shapes, ours, theirs = CALLS[name]
    assert_same(compiled(ours), theirs, leaves(shapes, device))


OPERATOR_CALLS = {
    "where_index": lambda x: ((mask(x),), {}),
    "where_index_static": lambda x: ((mask(x),), {"size": 8}),
    "count_nonzero": lambda x: ((mask(x),), {"axis": (1,)}),
    "masked_select": lambda x: ((x, mask(x)), {}),
    "masked_select_static": lambda x: ((x, mask(x)), {"size": 8, "fill_value": -math.inf}),
    "boolean_mask": lambda x: ((x, mask(x)[0]), {"axis": 1}),
    "masked_scatter": lambda x: ((x, mask(x), *leaves([(6,)], x.device)), {}),
    "where": lambda x: ((mask(x), x, 0.5), {}),
    "where_grad": lambda x: ((mask(x), x), {}),
    "gather_nd": lambda x: ((x, on(x, [[0], [5]])), {"mode": "fill"}),
    "take": lambda x: ((x, on(x, [3, 0])), {"axis": 1}),
    "unique": lambda x: ((mask(x),), {"axis": 0, "return_inverse": True, "return_counts": True}),
    "nonzero": lambda x: ((mask(x),), {}),
    "compress": lambda x: ((mask(x)[0], x, mask(x)[1]), {"axis": (1, 0)}),
    "boolean_scatter": lambda x: ((x, mask(x), *leaves([(6,)], x.device)), {}),
    "segment_reduce": lambda x: ((x, on(x, [1, 1, 3])), {"size": 4, "reduce": "max"}),
    "gather_reduce": lambda x: ((x, on(x, [0, 2]), on(x, [1, 1]), x[:2].detach()), {"size": 2}),
    "gather_dot": lambda x: ((x, on(x, [0, 2]), x.detach(), on(x, [1, 1])), {}),
    "segment_softmax": lambda x: ((x, on(x, [1, 1, 3])), {"size": 4}),
    "scatter_nd": lambda x: ((x, on(x, [[0], [0]]), *leaves([(2, 4)], x.device)), {}),
}


@pytest.mark.parametrize("op", OPERATOR_CALLS)
def test_opcheck(device, op):
    operator, arguments = operator_call(op, *OPERATOR_CALLS[op](*leaves([(3, 4)], device)))
    assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def chain(x):
    """Sizes that depend on the data, fed back into the ops."""
    keep = x[:, 0] > 0
    rows = phi.boolean_mask(x, keep)
    rows = phi.where(rows > 0, rows, phi.gather_nd(x, phi.where_index(keep)) * 2)
    top, count = phi.masked_select_static(x, x > 1, size=x.shape[0], fill_value=-1.5)
    return phi.masked_scatter(x, keep[:, None], rows), top, count, phi.count_nonzero(x, axis=-1)


def plain_chain(x):
    picked = x[x > 1]
    top = torch.cat([picked, x.new_full((len(x),), -1.5)])[: len(x)]
    out = torch.where((x[:, :1] > 0) & (x <= 0), x * 2, x)
    return out, top, (x > 1).sum(), (x != 0).sum(-1)


def test_one_graph_serves_every_size(device):
    function = compiled(chain, dynamic=True)
    assert_same(function, plain_chain, leaves([(5, 3)], device))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(function, plain_chain, leaves([(9, 3)], device))


def test_inductor(device):
    function = compiled(chain, backend="inductor")
    (x,) = leaves([(5, 3)], device)
    assert_same(function, plain_chain, [x])
    assert_same(function, plain_chain, [(-x.abs()).detach().requires_grad_()])  # none is kept


def test_graph_breaks_keep_results_and_gradients():
    assert_same(compiled(chain, fullgraph=False), plain_chain, leaves([(5, 3)], "cpu"))
    bare = compiled(lambda x: phi.run("where", mask(x), x, 0) * 2, fullgraph=False)
    assert_same(bare, lambda x: x * mask(x) * 2, leaves([(3, 4)], "cpu"))


def test_compiling_may_come_before_any_other_call():
    run_python("""
        import numpy as np, torch, phi_lite as phi
        x = torch.tensor([0.0, 2.0])
        bare = torch.compile(lambda x: phi.run("where_index", x) + 1, backend="aot_eager")
        assert bare(x).tolist() == [[2]]
        whole = torch.compile(lambda x: phi.where_index(x), fullgraph=True, backend="aot_eager")
        assert whole(x).tolist() == [[1]]
        assert type(torch.compile(phi.where_index, backend="aot_eager")(x.numpy())) is np.ndarray
    """)


def test_a_changing_number_is_not_frozen():
    function = compiled(lambda x, number: phi.where(x > 0, x, number))
    x = torch.tensor([1.0, -1.0])
    for number in 2.5, 3.5, 4.5, 6, 7, 8:
        assert function(x, number).tolist() == [1, number]


def test_a_third_partys_op(device, sandbox):
    define_scale()
    torch.compiler.allow_in_graph(phi.run)
    try:
        function = compiled(lambda x, y: phi.run("scale", x, y, factor=3.0).sin())
        assert_same(function, lambda x, y: (x * y * 3).sin(), leaves([(3,), (3,)], device))
    finally:
        torch._dynamo.trace_rules._allowed_callable_ids.remove(id(phi.run))


def test_errors_keep_their_words(sandbox):
    x = torch.ones(2, 3)
    with pytest.raises(Exception, match="mask must have dtype bool"):
        compiled(lambda x: phi.masked_select(x, x))(x)
    with pytest.raises(phi.OutOfRangeError, match="is 4, out of range"):
        compiled(lambda x: phi.gather_nd(x, [[0, 4]]))(x)
    phi.define_op("twice", inputs=["x"], infer=lambda x: x)
    phi.register_kernel("twice", "cpu", "all")(lambda ctx, x: x + x)
    with pytest.raises(phi.InvalidArgumentError, match="needs a gradient, but the op has none"):
        make_fx(lambda x: phi.run("twice", x))(x.requires_grad_())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_other_tracers_see_the_op():
    class Positive(torch.nn.Module):
        def forward(self, x):
            return phi.masked_select(x, x > 0)

    x, other = torch.tensor([1.0, -2.0, 3.0]), torch.tensor([-4.0, 5.0, -6.0])
    assert torch.export.export(Positive(), (x,)).module()(other).tolist() == [5]
    assert make_fx(Positive())(x)(other).tolist() == [5]
    if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has none
        assert torch.jit.trace(Positive(), x)(other).tolist() == [5]


def test_a_python_kernel_is_not_compiled_when_the_call_has_only_numbers(sandbox):
    seen = []

    @phi.register_kernel("where_grad", "cpu", "all")
    def where_grad(ctx, condition, dout, *, needs):
        seen.append(torch.compiler.is_compiling())
        return dout.copy(), dout.view("u8").copy().view("f8") * 0

    function = compiled(lambda x: (x + 1, phi.where_grad(True, 2.0)), fullgraph=False)
    assert [one.item() for one in function(torch.ones(1))[1]] == [2, 0]
    assert seen == [False]


@pytest.mark.slow
@pytest.mark.parametrize("is_exported", [False, True])
def test_inductor_replays_no_gradient_from_before_an_edit(is_exported, tmp_path):
    code = """
        import torch, phi_lite as phi
        for factor in 2, 3:
            with phi.sandbox():
                triple = phi.define_op(
                    "triple", inputs=["x"], infer=lambda x: x,
                    gradient=lambda call: lambda dout: dout * factor,
                )
                phi.register_kernel("triple", "cpu", "float32")(lambda ctx, x: x * 3)
                model = type("Model", (torch.nn.Module,), {"forward": lambda _, x: triple(x)})()
                x = torch.ones(2, requires_grad=True)
                model = torch.export.export(model, (x,)).module() if IS_EXPORTED else model
                torch.compiler.reset()
                torch.compile(model)(x).sum().backward()
                print(x.grad.tolist())
    """
    env = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    done = run_python(code.replace("IS_EXPORTED", str(is_exported)), env=env, timeout=600)
    assert done.stdout.splitlines() == ["[2.0, 2.0]", "[3.0, 3.0]"]
