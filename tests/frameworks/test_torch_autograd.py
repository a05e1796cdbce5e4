import gc
import re
import threading
import weakref

import numpy as np
import pytest
from support.torch_calls import CALLS, define_scale, leaves, mask, on, results_and_gradients, torch

import phi_lite as phi


@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients_match_pytorch(device, name):
    shapes, ours, theirs = CALLS[name]
    inputs = leaves(shapes, device)
    expected = results_and_gradients(theirs, inputs)
    torch.testing.assert_close(results_and_gradients(ours, inputs), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("name", CALLS)
def test_first_and_second_order(device, name, dtype):
    if dtype.is_complex and re.search("mean|min|max|gather_reduce|gather_dot", name):
        pytest.skip("this op or reduction takes no complex numbers")
    shapes, ours, _ = CALLS[name]
    inputs = leaves(shapes, device, dtype)
    is_quick = dtype.is_complex
    assert torch.autograd.gradcheck(ours, inputs, fast_mode=is_quick)
    assert torch.autograd.gradgradcheck(ours, inputs, fast_mode=is_quick)


@pytest.mark.parametrize("wanted", [0, 1])
@pytest.mark.parametrize("name", [name for name in CALLS if len(CALLS[name][0]) == 2])
def test_one_of_two_inputs(name, wanted):
    shapes, ours, theirs = CALLS[name]
    inputs = leaves(shapes, "cpu")
    inputs[1 - wanted].requires_grad_(False)
    expected = results_and_gradients(theirs, inputs)
    torch.testing.assert_close(results_and_gradients(ours, inputs), expected)


def test_promoted_inputs_get_their_own_dtype(device):
    x = torch.ones(2, dtype=torch.bfloat16, device=device, requires_grad=True)
    y = torch.ones(2, dtype=torch.complex64, device=device, requires_grad=True)
    phi.run("where", [True, False], x, y=y).backward(on(x, [2 + 3j, 4 + 5j]))
    assert (x.grad.dtype, x.grad.tolist(), y.grad.tolist()) == (x.dtype, [2, 0], [0, 4 + 5j])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_ties_share_the_gradient_equally(device, dtype):
    values = torch.tensor([5, 1, 5, 5, 0], dtype=dtype, device=device, requires_grad=True)
    ids, weights = on(values, [0, 0, 0, 0, 2]), on(values, [6, 7, 8]).to(dtype)
    slots = phi.segment_reduce(values, ids, size=3, reduce="max")
    assert torch.autograd.grad(slots, values, weights)[0].tolist() == [2, 0, 2, 2, 8]

    x = torch.tensor([5, 9, -1], dtype=dtype, device=device, requires_grad=True)
    largest = phi.scatter_nd(x, ids[:, None], values, reduce="max")
    dx, dvalues = torch.autograd.grad(largest, (x, values), weights)
    assert (dx.tolist(), dvalues.tolist()) == ([1.5, 7, 0], [1.5, 0, 1.5, 1.5, 8])


def test_infinity_stays_on_its_side(device):
    x, y = leaves([(1,), (1,)], device)
    phi.where([True], x, y).backward(on(x, [float("inf")]))
    assert (x.grad.item(), y.grad.item()) == (float("inf"), 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_result_may_change_in_place(device, dtype):
    x = torch.ones(2, dtype=dtype, device=device, requires_grad=True)
    phi.masked_select(x, [False, True]).mul_(3).sum().backward()
    assert x.grad.tolist() == [0, 3]


def test_a_mask_changed_after_the_call_never_gives_a_wrong_gradient():
    x = torch.ones(2, requires_grad=True)
    for changing in np.array([True, False]), [True, False]:
        out = phi.masked_select(x, changing)
        changing[:] = [False, True]
        assert torch.autograd.grad(out.sum(), x)[0].tolist() == [1, 0]
    changing = torch.tensor([True, False])
    out = phi.masked_select(x, changing)
    changing.logical_not_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_only_the_mask_is_kept_and_only_until_backward():
    x = torch.ones(3, 4, requires_grad=True) * 2
    condition = mask(x)
    out = phi.where(condition, x, 0.0)
    values, kept = (weakref.ref(one.untyped_storage()) for one in (x, condition))
    gc.disable()
    try:
        del x, condition
        assert values() is None and kept() is not None
        out.sum().backward()
        assert kept() is None
    finally:
        gc.enable()


def test_checkpointing(device):
    shapes, ours, theirs = CALLS["scatter_nd-set"]
    inputs = leaves(shapes, device)

    def again(*inputs):
        return torch.utils.checkpoint.checkpoint(ours, *inputs, use_reentrant=False)

    expected = results_and_gradients(theirs, inputs)
    torch.testing.assert_close(results_and_gradients(again, inputs), expected)


def test_indices_and_counts_need_no_gradient():
    x = torch.tensor([0.0, 2.0], requires_grad=True)
    assert phi.where_index(x).tolist() == [[1]]
    values, count = phi.masked_select_static(x, [True, True], size=1)
    assert values.requires_grad and not count.requires_grad


def test_a_missing_gradient_is_refused(sandbox):
    x = torch.ones(2, requires_grad=True)
    phi.register_kernel("double", "cpu", "float32")(lambda ctx, x: x + x)
    with pytest.raises(phi.InvalidArgumentError, match="double: input 0 needs a gradient"):
        phi.run("double", x)
    phi.define_op("round", inputs=["x"], attrs={"digits": 0}, gradient=lambda call: None)
    phi.register_kernel("round", "cpu", "float32")(lambda ctx, x, digits: x.round(digits))
    with pytest.raises(phi.InvalidArgumentError, match="none for digits=2"):
        phi.run("round", x, digits=2)
    with torch.no_grad():
        assert phi.run("double", x).tolist() == [2, 2]


def test_a_third_partys_gradient(device, sandbox):
    define_scale()
    inputs = leaves([(3,), (3,)], device)
    assert torch.autograd.gradcheck(lambda x, y: phi.run("scale", x, y, factor=3), inputs)
    assert torch.autograd.gradgradcheck(lambda x, y: phi.run("scale", x, y, factor=3), inputs)


def test_a_gradient_may_keep_an_output(sandbox):
    phi.define_op("exp", inputs=["x"], gradient=lambda call: lambda dout, *, out: dout * out)
    phi.register_kernel("exp", "cpu", "float64")(lambda ctx, x: np.exp(x))
    assert torch.autograd.gradgradcheck(lambda x: phi.run("exp", x), leaves([(3,)], "cpu"))


@pytest.mark.parametrize(
    ("gradient", "message"),
    [
        (lambda call: lambda dout, *, z: dout, "asks for 'z'"),
        (lambda call: lambda dout: (dout, dout), "gave 2 results"),
        (lambda call: 3, "must return a function"),
    ],
)
def test_a_malformed_gradient(gradient, message, sandbox):
    phi.define_op("copy", inputs=["x"], gradient=gradient)
    phi.register_kernel("copy", "cpu", "float32")(lambda ctx, x: x.copy())
    with pytest.raises(phi.RegistrationError, match=message):
        phi.run("copy", torch.ones(1, requires_grad=True)).backward()


def test_backward_has_the_options_and_trace_of_its_forward(device, sandbox):
    seen = []

    @phi.register_kernel("where_grad", device, "float64", variant="spy", priority=-99)
    def spy(ctx, condition, dout, *, needs):
        seen.append(ctx.options["threads"])
        return dout, None

    (x,) = leaves([(1,)], device)
    pinned = phi.explain("where", [True], x, 0).kernel
    with phi.options(variant="spy", threads=3, kernel=pinned), phi.trace() as trace:
        inside = phi.where([True], x, 0)
    elsewhere = threading.Thread(target=inside.backward)
    elsewhere.start(), elsewhere.join()
    assert [e.name for e in trace.events if e.kind == "dispatch"] == ["where", "where_grad"]
    outside = phi.where([True], x, 0)
    with phi.options(variant="spy"):
        outside.backward()
    assert seen == [3]


@pytest.mark.parametrize(("mode", "last"), [("fill", 0), ("clip", 1)])
def test_a_vast_index_does_not_wrap_in_the_gradient(device, mode, last):
    x = torch.ones(2, device=device, requires_grad=True)
    ids = torch.tensor([0, 2**64 - 1], dtype=torch.uint64).to(device)
    taken = phi.take(x, ids, mode=mode)
    summed = phi.segment_reduce(x, ids, size=2, mode=mode) * x.new_tensor([5, 1])
    assert torch.autograd.grad(taken.sum(), x)[0].tolist() == [1, last]
    assert torch.autograd.grad(summed.sum(), x)[0].tolist() == [5, last]


@pytest.mark.parametrize("dtype", [torch.int64, torch.int16, torch.uint32])
def test_the_size_is_read_from_the_ids_under_torch_func(dtype):
    values, ids = torch.ones(3), torch.tensor([2, 0, 2], dtype=dtype)
    assert torch.func.grad(lambda v: phi.segment_reduce(v, ids)[2])(values).tolist() == [1, 0, 1]
    with pytest.raises(phi.InvalidArgumentError, match="Pass size"):
        torch.func.vmap(lambda one: phi.segment_reduce(values, one))(ids[None])
