"""A third party's kernels for ATen ops, and `arrays="torch"`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support.processes import run_python

import phi_lite as phi
import phi_lite.testing
from phi_lite._cli import main

pytestmark = pytest.mark.usefixtures("sandbox")
X = torch.tensor([-1.0, 0.0, 2.0])
SILU = [-1 / (1 + np.e), 0, 2 / (1 + np.e**-2)]


def register_silu(function=lambda ctx, x: x * x.sigmoid(), **options):
    phi.register_kernel("aten::silu", "cpu", "float32", arrays="torch", **options)(function)


def test_a_kernel_runs_inside_a_model_and_autograd_is_pytorchs():
    register_silu(when=lambda x: x.numel() > 2)
    x = X.clone().requires_grad_()
    with phi.accelerate() as run:
        result = torch.nn.SiLU()(x)
        torch.nn.SiLU()(x[:2]), torch.nn.SiLU()(x.double())
    assert result.tolist() == pytest.approx(SILU) and "SiluBackward" in result.grad_fn.name()
    assert run.counts["aten::silu"] == {"taken": 1, "declined": 2}
    assert "condition does not hold (1)" in str(run) and "no kernel for float64 (1)" in str(run)


def test_a_kernel_that_is_registered_later_is_covered():
    with phi.accelerate() as run:
        with phi.sandbox():
            register_silu(lambda ctx, x: x + 1)
            assert torch.nn.functional.silu(X).tolist() == [0, 1, 3]
        assert torch.nn.functional.silu(X).tolist() == pytest.approx(SILU)
    assert run.counts["aten::silu"] == {"taken": 1, "declined": 0}


def test_a_kernel_gets_the_schemas_arguments_and_reaches_pytorchs_kernel():
    seen = []

    @phi.register_kernel("aten::add.Tensor", "cpu", "float32", arrays="torch")
    def add(ctx, x, other, *, alpha):
        seen.append(alpha)
        return torch.add(x, other, alpha=alpha)

    @phi.register_kernel("aten::cat", "cpu", "float32")
    def cat(ctx, arrays, dim):
        seen.append((type(arrays[0]), dim))
        return np.concatenate(arrays, dim)

    with phi.accelerate():
        assert torch.cat([X + X, X.add(X, alpha=2)]).tolist() == [-2, 0, 4, -3, 0, 6]
    assert seen == [1, 2, (np.ndarray, 0)]


def test_an_in_place_kernel_writes_to_a_strided_tensor():
    phi.register_kernel("aten::neg_", "cpu", "float32", contiguous=True)(
        lambda ctx, x: np.negative(x, out=x)
    )
    x = torch.arange(4.0)
    with phi.accelerate(verify=True) as run:
        x[::2].neg_()
    assert x.tolist() == [0, 1, -2, 3] and run.counts["aten::neg_"]["taken"] == 1


def test_run_loses_no_write_to_an_array():
    x = np.ones((1, 4))
    phi.run("aten::neg_", x[::-1, ::2])
    assert x.tolist() == [[-1, 1, -1, 1]]
    for array in x[:, ::-1], x.astype(">f8"):
        with pytest.raises(phi.InvalidArgumentError, match=r"self.astype\('float64', order='C'\)"):
            phi.run("aten::neg_", array)
        assert phi.run("aten::abs_", array.astype("float64", order="C")).tolist() == [[1] * 4]
    x.flags.writeable = False
    with pytest.raises(phi.InvalidArgumentError, match="out is read-only"):
        phi.run("aten::neg.out", np.ones((1, 4)), out=x)
    with pytest.raises(phi.InvalidArgumentError, match="self is read-only"):
        phi.run("aten::_foreach_neg_", [x])


@pytest.mark.parametrize("side", [2, 5])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("op", "kernel", "call"),
    [
        ("mul.Tensor", lambda ctx, x, y: x * y, lambda x: x * x.long()),
        ("relu", lambda ctx, x: np.maximum(x, 0, dtype="float64", order="C"), torch.relu),
        ("sign", lambda ctx, x: np.asfortranarray(np.sign(x)), torch.sign),
        ("nonzero", lambda ctx, x: np.argwhere(x).astype("int32", order="C"), torch.nonzero),
        ("frexp.Tensor", lambda ctx, x: np.frexp(x.astype("float64", order="C")), torch.frexp),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_result_gets_pytorchs_dtype_and_strides(op, kernel, call, order, side):
    x = torch.arange(-4.0, 6 * side**2 - 4).view(2, 3, side, side).contiguous(memory_format=order)
    phi.register_kernel(f"aten::{op}", "cpu", "float32")(kernel)
    with phi.accelerate() as run:
        found = call(x)
    assert run.counts[f"aten::{op}"]["taken"] == 1
    torch.testing.assert_close(found, call(x), rtol=0, atol=0, check_stride=True)


def test_autocast_does_not_decide_the_dtype_of_later_results():
    def products():
        with torch.autocast("cpu"):
            first = torch.einsum("ij,jk", x, x)
        return first, torch.einsum("ij,jk", x, x)

    @phi.register_kernel("aten::einsum", "cpu", "float32")
    def einsum(ctx, equation, operands, *, path):
        return np.einsum(equation, *operands)

    x = torch.full((2, 2), 1.01)
    with phi.accelerate():
        found = products()
    torch.testing.assert_close(found, products())


@pytest.mark.parametrize("channels", [1, 3])
def test_an_axis_of_size_one_does_not_hide_channels_last(channels):
    def strides():
        images = [
            torch.ones(2, channels, side, side).to(memory_format=order)
            for order in (torch.contiguous_format, torch.channels_last)
            for side in (3, 6)
        ]
        return [torch.conv2d(x, torch.ones(4, channels, 3, 3)).stride() for x in images]

    @phi.register_kernel("aten::convolution", "cpu", "float32", arrays="torch")
    def convolution(ctx, *args):
        return torch.convolution(*args).contiguous()

    with phi.accelerate():
        found = strides()
    assert found == strides()


def test_two_results_share_no_memory():
    phi.register_kernel("aten::aminmax", "cpu", "float32")(lambda ctx, x, **_: (x[0, ...] + 0,) * 2)
    phi.register_kernel("aten::aminmax", "cpu", "int64", arrays="torch")(
        lambda ctx, x, **_: (x.sum(),) * 2
    )
    with phi.accelerate():
        for x in torch.tensor([5.0]), torch.tensor([5]):
            least, most = x.aminmax()
            assert [least.add_(1).item(), most.item()] == [6, 5]


def test_an_empty_out_is_resized():
    phi.register_kernel("aten::neg.out", "cpu", "float32")(lambda ctx, x, *, out: out.fill(-1))
    with phi.accelerate() as run:
        for size in 0, 3:
            assert torch.neg(torch.ones(3), out=torch.empty(size)).tolist() == [-1] * 3
    assert run.counts["aten::neg.out"] == {"taken": 1, "declined": 1}


def test_learning_the_layout_of_a_result_draws_no_random_numbers():
    @phi.register_kernel("aten::poisson", "cpu", "float32", arrays="torch")
    def poisson(ctx, x, generator):
        return torch.poisson(x, generator)

    rates = torch.full((50,), 9.0)
    for generator in None, torch.Generator():
        (generator or torch).manual_seed(0)
        expected = torch.poisson(rates, generator)
        (generator or torch).manual_seed(0)
        with phi.accelerate():
            assert torch.poisson(rates, generator).equal(expected)


def test_run_explain_and_trace():
    register_silu(when=lambda x: x.numel() > 2, variant="mine")
    assert phi.explain("aten::silu", X).kernel.variant == "mine"
    assert phi.explain("aten::silu", X[:2]).kernel.variant == "reference"
    with phi.trace() as trace:
        result = phi.run("aten::silu", X.numpy())
        with phi.accelerate():
            torch.nn.functional.silu(X)
    assert isinstance(result, np.ndarray) and result.tolist() == pytest.approx(SILU)
    assert trace.summary()["aten::silu"].calls == 2


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda ctx, x: x.relu(), r"holds 0.0 at \[0, 0\], where PyTorch gives -0.26"),
        (lambda ctx, x: (x * x.sigmoid())[1:], r"has shape .*\[2, 2\]"),
        (lambda ctx, x: x.mul_(x.sigmoid()), "the kernel changed self"),
        (lambda ctx, x: (x * x.sigmoid()).half(), "where PyTorch gives -0.26"),
    ],
)
def test_verify_mode_names_a_wrong_kernel(wrong, message):
    register_silu(wrong)
    with pytest.raises(phi.VerificationError, match=message), phi.accelerate(verify=True):
        torch.nn.functional.silu(torch.stack([X, X]).T)
    with pytest.raises(phi.VerificationError, match=message), phi.options(verify=True):
        phi.run("aten::silu", torch.stack([X, X]).T)


def ignoring_strides(ctx, x):
    x = x.as_strided(x.shape, torch.empty(x.shape).stride())
    return x * x.sigmoid()


@pytest.mark.parametrize("is_right", [True, False])
def test_check_uses_pytorchs_samples(is_right):
    pytest.importorskip("expecttest", reason="PyTorch's OpInfo samples need it")
    register_silu(*[] if is_right else [ignoring_strides])
    report = phi_lite.testing.check("cpu", op="aten::silu")
    assert report.ok is is_right, report
    assert is_right or "strided samples" in str(report)


def test_check_leaves_the_programs_settings_alone():
    pytest.importorskip("expecttest", reason="PyTorch's samples need expecttest")
    shown = run_python("""
        import hypothesis, torch, phi_lite as phi, phi_lite.testing
        hypothesis.settings.register_profile("mine", max_examples=7)
        hypothesis.settings.load_profile("mine")
        phi.register_kernel("aten::neg", "cpu", "float32", arrays="torch")(lambda ctx, x: -x)
        phi.testing.check("cpu", op="aten::neg")
        torch.backends.cudnn.benchmark = True
        print(hypothesis.settings.default.max_examples)
    """)
    assert shown.stdout.split() == ["7"]


def test_a_wrong_name_or_signature_is_reported(capsys):
    phi.register_kernel("aten::silo", "cpu", "float32", arrays="torch")(lambda ctx, x: x)
    phi.register_kernel("aten::addmm", "cpu", "float32", arrays="torch")(lambda ctx, x: x)
    with pytest.warns(RuntimeWarning) as caught, phi.accelerate():
        assert torch.addmm(X[2], torch.ones(1, 1), torch.ones(1, 1)).item() == 3
    warned = " ".join(str(one.message) for one in caught)
    main(["doctor"])
    for text in warned, " ".join(capsys.readouterr().out.split()):
        assert "no op 'aten::silo'" in text and "aten::silu" in text and "Tensor mat1" in text


def test_show_prints_the_schema(capsys):
    assert main(["show", "aten::addmm", "--json"]) == 0
    assert "Scalar beta=1" in json.loads(capsys.readouterr().out)["signature"]
    assert main(["show", "aten::add.tensor"]) == 2
    assert "aten::add.Tensor" in capsys.readouterr().err


def test_any_op_can_have_a_kernel_on_tensors(device):
    addresses = []

    @phi.register_kernel("twice", device, "float32", arrays="torch")
    def twice(ctx, x):
        addresses.append(x.data_ptr())
        return torch.mul(x, 2)

    tensor = X.to(device)
    array = phi.to_tensor([-1, 0, 2], place=device, dtype="float32")
    for given in tensor, array:
        result = phi.run("twice", given)
        assert type(result) is type(given) and result.tolist() == [-2, 0, 4]
    assert addresses == [tensor.data_ptr(), torch.from_dlpack(array).data_ptr()]


@pytest.mark.cuda
def test_the_triton_example():
    pytest.importorskip("triton", reason="needs Triton")
    example = Path(__file__).parents[2] / "examples/triton_silu.py"
    shown = run_python(f"import runpy; runpy.run_path({str(example)!r}, run_name='__main__')")
    assert re.search(r"aten::silu +1 +(-|\S+ m?s) +0", shown.stdout)
