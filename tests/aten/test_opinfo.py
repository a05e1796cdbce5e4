"""Under `always=True`, PyTorch's own samples cannot tell our kernels from its own."""

from functools import partial

import pytest
import torch
from support.aten_differences import assert_indistinguishable, same_layout

import phi_lite.testing
from phi_lite._torch.bridge.build import translated_ops
from phi_lite.testing._opinfo import opinfos_of
from phi_lite.testing._opinfo_samples import with_one_line

pytest.importorskip("expecttest", reason="PyTorch's OpInfo samples need it")
INFOS = {info.full_name: info for op in sorted(translated_ops()) for info in opinfos_of(op)}
DTYPES = torch.float32, torch.bool, torch.int64, torch.bfloat16, torch.complex128, torch.uint8


def arguments(sample):
    return same_layout(sample.input), same_layout(sample.args), sample.kwargs


def with_gradients(info, sample):
    x, args, kwargs = arguments(sample)
    tensors = [one for one in (x, *args) if isinstance(one, torch.Tensor)]
    leaves = [
        one.requires_grad_() for one in tensors if one.is_floating_point() or one.is_complex()
    ]
    result = info.op(x, *args, **kwargs)
    if not getattr(result, "requires_grad", False):
        return result if isinstance(result, tuple) else [result]
    weights = torch.arange(result.numel(), device=result.device).view(result.shape) % 5
    return result, *torch.autograd.grad(result, leaves, weights.to(result.dtype), allow_unused=True)


def in_place(info, sample):
    x, args, kwargs = arguments(sample)
    assert info.inplace_variant(x, *args, **kwargs) is x
    return [x]


def into_out(info, sample, is_empty):
    x, args, kwargs = arguments(sample)
    like = info.op(x, *args, **kwargs)
    out = like.new_empty(0) if is_empty else like.new_zeros(*like.shape, 2)[..., 0]
    assert info.op(x, *args, **kwargs, out=out) is out
    return [out]


@pytest.mark.parametrize("name", INFOS)
def test_samples_and_error_inputs(device, name, record_property):
    info, calls = INFOS[name], []
    for dtype in set(DTYPES) & info.supported_dtypes(device):
        for plain in info.sample_inputs(device, dtype):
            # These reach other ops, with a sparse gradient or a warning that comes only once.
            if plain.kwargs.get("sparse") or (name == "scatter" and plain.kwargs.get("reduce")):
                continue
            # PyTorch's CUDA kernel rescales a row once for each repeat of its id, in a race.
            if plain.kwargs.get("max_norm") and device == "cuda":
                continue
            samples = [plain, plain.noncontiguous()]
            if name.startswith(("gather", "scatter")):
                samples += [*map(with_one_line, samples)]
            for sample in samples:
                forms = [with_gradients, *[in_place] * bool(info.inplace_variant)]
                if info.supports_out and not sample.kwargs.get("as_tuple"):
                    forms += [partial(into_out, is_empty=one) for one in (False, True)]
                label = f"{name} {sample.summary()}"
                calls += [(f"{form} {label}", partial(form, info, sample)) for form in forms]
    for case in info.error_inputs(device) if info.error_inputs_func else ():
        bad = case.sample_input
        calls.append((bad.summary(), lambda s=bad: [info.op(s.input, *s.args, **s.kwargs)]))
    counts = assert_indistinguishable(calls).values()
    taken, declined = (sum(one[key] for one in counts) for key in ("taken", "declined"))
    print(f"\nOpInfo {device} {name}: {len(calls)} cases, {taken} taken, {declined} declined")
    assert taken > 0  # of a product, only the gathers of its backward pass


@pytest.mark.parametrize(
    "op",
    [
        "aten::index_add_",
        "aten::index.Tensor",
        "aten::nonzero.out",
        "aten::gather",
        "aten::scatter_add",
    ],
)
def test_the_kit_checks_our_translations(device, op, sandbox):
    report = phi_lite.testing.check(device, op=op, dtype="float32")
    assert report.ok and report.to_json()["summary"]["passed"] == 1, report
