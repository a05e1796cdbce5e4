"""PyTorch's features, and other libraries' models, give the same results under `accelerate`."""

import re

import pytest
import torch
from support.processes import run_python
from torch.utils.checkpoint import checkpoint

import phi_lite as phi


def same_with_and_without(call, **tolerances):
    torch.manual_seed(0)
    expected = call()
    torch.manual_seed(0)
    with phi.accelerate(always=True) as run:
        found = call()
    torch.testing.assert_close(found, expected, **tolerances)
    has_fused = re.search(r"Conv +[1-9]", str(run))
    assert has_fused or sum(count["taken"] for count in run.counts.values()) > 0, run


def pooled(x, ids):
    rows = x[ids] @ x[:4]
    return torch.zeros_like(x, dtype=rows.dtype).index_add(0, ids, rows).index_select(0, ids).sin()


def masked(x, ids):
    rows = pooled(x, ids)
    return rows[rows[:, 0] > 0].sum() + (rows > 0).nonzero().sum()


def inputs(device):
    return torch.randn(6, 4, device=device, requires_grad=True), torch.randint(6, (9,)).to(device)


def with_gradient(function, device):
    x, ids = inputs(device)
    result = function(x, ids)
    return result, *torch.autograd.grad(result.sum(), x)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
@pytest.mark.parametrize("captures_masks", [False, True])
def test_compile(device, backend, captures_masks):
    def call():
        torch.compiler.reset()
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=captures_masks):
            compiled = torch.compile(masked, backend=backend, fullgraph=captures_masks)
            return with_gradient(compiled, device)

    same_with_and_without(call, rtol=1e-4, atol=1e-4)


def test_autocast(device):
    autocast = torch.autocast(device, torch.bfloat16)
    same_with_and_without(lambda: with_gradient(autocast(pooled), device), rtol=0.1, atol=0.3)


def test_inference_mode(device):
    @torch.inference_mode()
    def call():
        x, ids = inputs(device)
        y = x * 1
        y[ids] = 0
        y.index_add_(0, ids, x[ids])
        return masked(x, ids), y, y[ids].is_inference()

    same_with_and_without(call)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(device, is_reentrant):
    def call():
        x, ids = inputs(device)
        checkpoint(masked, x, ids, use_reentrant=is_reentrant).backward()
        return x.grad

    same_with_and_without(call, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("transform", ["grad", "jacfwd", "hessian", "functionalize", "vmap"])
def test_torch_func(device, transform):
    def call():
        x, ids = inputs(device)
        x = torch.stack([x, 2 * x]) if transform == "vmap" else x
        return getattr(torch.func, transform)(lambda x: pooled(x, ids).sum())(x.detach())

    same_with_and_without(call, rtol=1e-3, atol=1e-3)


def test_a_subclass_and_a_mode_see_only_the_programs_ops():
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.name())
            return op(*args, **(kwargs or {}))

    class Tagged(torch.Tensor):
        pass

    x, ids = torch.ones(3, 2), torch.tensor([0, 2])
    with phi.accelerate(always=True) as run:
        assert type(x.as_subclass(Tagged)[ids]) is Tagged
        with Watching(), torch.device("meta"):
            assert x[ids].is_cpu
    assert seen == ["aten::index.Tensor"] and run.counts["aten::index.Tensor"]["taken"] == 2


def test_conjugate_and_negative_views(device):
    def call():
        x, ids = torch.randn(5, dtype=torch.cfloat, device=device), torch.tensor([4, 0]).to(device)
        return x.conj()[ids], x.conj().imag[ids], x.conj()[x.real > 0]

    same_with_and_without(call)


def test_dataloader_workers():
    def call():
        def collate(rows):
            batch = torch.stack(rows)
            return batch[batch > 0]

        x = torch.randn(8, 100_000)
        loader = torch.utils.data.DataLoader(x, 2, num_workers=2, collate_fn=collate, timeout=60)
        return x[x > 0], list(loader)  # the first starts our threads before the fork

    same_with_and_without(call)


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GAT", "EdgeCNN"])
def test_torch_geometric(device, name):
    try:
        models = pytest.importorskip("torch_geometric.nn", reason="needs torch_geometric")
    except AttributeError:
        if hasattr(torch.jit, "script"):
            raise
        pytest.skip("torch_geometric needs torch.jit.script, which this PyTorch has removed")

    def call():
        model = getattr(models, name)(4, 8, num_layers=2).to(device)
        result = model(torch.randn(20, 4).to(device), torch.randint(20, (2, 90)).to(device))
        return result, torch.autograd.grad(result.square().mean(), list(model.parameters()))

    same_with_and_without(call, rtol=1e-4, atol=1e-4)


def test_transformers(device):
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 50}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=2, num_key_value_heads=2)

    def call():
        model = transformers.MixtralForCausalLM(config).to(device)
        tokens = torch.randint(3, 50, (2, 6)).to(device)
        model(tokens, labels=tokens).loss.backward()
        generated = model.eval().generate(tokens, max_new_tokens=4, num_beams=2, pad_token_id=0)
        return generated, [parameter.grad for parameter in model.parameters()]

    same_with_and_without(call, rtol=1e-4, atol=1e-4)


@pytest.mark.cuda
def test_cuda_graphs_and_side_streams():
    x, ids = (one.detach() for one in inputs("cuda"))

    def step():
        y = pooled(x, ids)
        y[ids] = x[:1]
        y.masked_scatter_(y > 0, x)
        return y.scatter_reduce(0, ids[:6, None].expand(6, 4), x, "mean")

    x.copy_(-x.abs())
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with phi.accelerate(always=True) as run:
        with torch.cuda.stream(side):
            torch.cuda._sleep(50_000_000)  # a launch on another stream would overtake the write
            x.mul_(0.1)
            on_side = step()
        side.synchronize()
        expected = on_side.clone()
        with torch.cuda.graph(graph):
            replayed = step()
    torch.testing.assert_close(expected, step())
    x.mul_(0.5)
    graph.replay()
    torch.testing.assert_close(replayed, step())
    assert run.counts["aten::index_add"] == {"taken": 2, "declined": 0}


@pytest.mark.cuda
def test_the_host_does_not_wait_where_pytorch_does_not():
    x, ids = (one.detach() for one in inputs("cuda"))

    def step():
        y = pooled(x, ids)
        y[y > 0] = 1
        return y.index_put_((ids,), x[0], accumulate=True)

    with phi.accelerate(always=True), phi.trace() as trace:
        step()
    kinds = [event.kind for event in trace.events]
    assert "launch" in kinds and "sync" not in kinds


@pytest.mark.cuda
@pytest.mark.parametrize(
    "call",
    [
        "x[bad]",
        "x.index_select(0, bad.repeat(2**22))",
        "x.index_select(0, -bad // 4)",
        "x.index_add_(0, bad, x[:1] + 1)",
        "x.index_add_(0, -bad // 4, x[:1] + 1)",
        "x[-bad - 1] = 2",
    ],
)
@pytest.mark.parametrize("block", ["contextlib.nullcontext()", "phi.trace()"])
def test_a_bad_index_on_a_gpu_is_an_error(call, block):
    """Under a trace, Python serves the call."""
    code = f"""
        import contextlib, torch, phi_lite as phi
        phi.accelerate(always=True)
        x, bad = torch.ones(4, 8, device="cuda"), torch.tensor([4], device="cuda")
        with {block}:
            {call}
        torch.cuda.synchronize()
    """
    done = run_python(code, check=False)
    assert done.returncode != 0 and "assert" in done.stderr.lower()
