"""Checks a kernel of an ATen op on the samples of PyTorch's own OpInfo tests."""

from __future__ import annotations

import contextlib
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from phi_lite_registry.catalog.options import overriding
from phi_lite_registry.model.errors import BackendUnavailableError, KernelNotFoundError
from phi_lite_registry.model.place import HOST

from .._torch.aten.gates import Handler, Rules, gate_of
from .._torch.aten.operators import (
    DISPATCH_KEYS,
    PREFIX,
    Operator,
    dtype_name,
    map_tensors,
    operator_named,
    tensors_in,
)
from .._torch.aten.serving import Settings, serve
from .._torch.device import torch_device
from ._judge import Trial, Verdict
from ._opinfo_samples import large_samples, with_one_line

#: The OpInfos that reach an op which has none of its own name.
_REACHED_BY = {"index": ["__getitem__"], "_index_put_impl": ["index_put"]}
_REACHED_BY["embedding_dense_backward"] = ["embedding"]
_REACHED_BY["_unique2"] = _REACHED_BY["unique_dim"] = ["unique"]
_REACHED_BY["_to_copy"] = ["to", "bool", "int", "long", "half", "bfloat16", "float", "double"]
_QUICK_SAMPLES = 8
#: How many samples are also made large, in a full check and in a quick one.
_LARGE_SAMPLES, _QUICK_LARGE_SAMPLES = 4, 2
_MOST_CALLERS = 6
#: By op, the OpInfos whose first samples call it.
_callers: dict[str, list[Any]] = {}


@cache
def load_opinfos() -> list[Any]:
    """Import PyTorch's OpInfos, which would freeze its flags and replace Hypothesis's settings."""
    settings = getattr(sys.modules.get("hypothesis"), "settings", None)
    profile = settings and settings.default
    with getattr(torch.backends, "__allow_nonbracketed_mutation")(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ImportWarning)  # about Hypothesis, which we do not use
        from torch.testing._internal.common_methods_invocations import op_db
    if settings:
        settings.register_profile("before_opinfos", profile)
        settings.load_profile("before_opinfos")
    return list(op_db)


def _all_opinfos(op: str) -> list[Any]:
    try:
        op_db = load_opinfos()
    except ImportError as error:
        raise BackendUnavailableError(
            f"check: the cases of {op} are PyTorch's, and loading them failed ({error}). "
            "Run: pip install 'phi-lite[testing]'"
        ) from error
    return [info for info in op_db if "sparse" not in info.name]


def opinfos_of(op: str) -> list[Any]:
    """Return the OpInfos that are named for `op`."""
    base = op.removeprefix(PREFIX).partition(".")[0].removesuffix("_")
    names = {base, base.lstrip("_"), base.removesuffix("_backward"), *_REACHED_BY.get(base, ())}
    infos = _all_opinfos(op)
    return [info for info in infos if names & {info.name.rpartition(".")[2], info.aten_name}]


def _opinfos_that_call(op: str) -> list[Any]:
    """Find those of an op such as `convolution_backward`, by running a few samples of each."""
    if not _callers:
        for info in _all_opinfos(op):
            with _CalledOps() as called, torch.random.fork_rng(devices=[]):
                _attempt(partial(_call_first_samples, info, called))
            for name in called.names:
                _callers.setdefault(name, []).append(info)
    return _callers.get(op, [])[:_MOST_CALLERS]


class _CalledOps(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.names.add(op.name())
        return op(*args, **(kwargs or {}))


def _call_first_samples(info: Any, called: _CalledOps) -> None:
    samples = list(itertools.islice(info.sample_inputs("cpu", torch.float32, set_seed=False), 2))
    called.names.clear()  # those that made the samples
    for sample in samples:
        _attempt(partial(_call_with_backward, info, sample))


def _call_with_backward(info: Any, sample: Any) -> None:
    x = map_tensors(lambda one: one.detach().requires_grad_(one.is_floating_point()), sample.input)
    for output in tensors_in([info.op(x, *sample.args, **sample.kwargs)]):
        output.backward(torch.randn_like(output), retain_graph=True)


def verdicts(trial: Trial, dtype: str, seed: int, quick: bool) -> Iterator[tuple[str, Verdict]]:
    """Yield the kind and the verdict of each call that the samples make of the trial's op."""
    assert trial.kernel is not None
    try:
        operator = operator_named(trial.op)
        problem = operator.problem_with(trial.kernel)
    except KernelNotFoundError as error:
        problem = str(error)
    if problem:
        yield "signature", Verdict("failed", problem, "signature")
        return
    place = trial.device.place
    found: list[Verdict] = []
    handler: Handler
    if place.backend in DISPATCH_KEYS:
        backend, device = place.backend, "cpu" if place.backend == HOST else str(place)
        handler = partial(_judge, trial, operator, dtype, found.append)
    else:  # the samples run on the CPU, and each call of the op is repeated on the device
        backend, device, index = HOST, "cpu", torch_device(place).index
        from .._torch.device.checking import run_verified, why_unused

        if reason := why_unused(operator):
            yield "use", Verdict("skipped", reason)
            return
        run = partial(run_verified, trial.kernel, operator, index)
        handler = partial(_judge_on_device, run, operator, dtype, found.append)
    for find in opinfos_of, _opinfos_that_call:
        infos, is_reached = find(operator.name), False
        try:
            gate_of(operator, backend).set_rules(__name__, Rules(handler))
            for kind, call in _calls(operator, infos, device, getattr(torch, dtype), seed, quick):
                _attempt(call)
                yield from ((kind, verdict) for verdict in found)
                is_reached = is_reached or bool(found)
                found.clear()
        finally:
            gate_of(operator, backend).set_rules(__name__, None)
        if is_reached:
            return


def _attempt(call: Callable[[], object]) -> None:
    """A sample may lack an in-place variant, an `out=` variant or a gradient."""
    with contextlib.suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        call()


def _failure(op: str, error: Exception) -> Verdict:
    problem = str(error).removeprefix(f"{op}: ") or repr(error)
    lines = [line.strip() for line in problem.splitlines() if "kernel:  " not in line]
    return Verdict("failed", " ".join(line for line in lines if "reference:" not in line))


def _judge_on_device(
    run: Callable[..., bool],
    operator: Operator,
    dtype: str,
    note: Callable[[Verdict], None],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Repeat a call of the CPU on a device, and compare the two."""
    first = next(tensors_in((*args, *kwargs.values())), None)
    if dtype_name(kwargs.get("dtype") if first is None else first.dtype) != dtype:
        return NotImplemented
    try:
        verdict = Verdict("passed" if operator.bypassed(partial(run, args, kwargs)) else "declined")
    except Exception as error:
        verdict = _failure(operator.name, error)
    result = operator.call_torch(*args, **kwargs)  # a call that PyTorch refuses gets no verdict
    note(verdict)
    return result


def _judge(
    trial: Trial,
    operator: Operator,
    dtype: str,
    note: Callable[[Verdict], None],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    first = next(tensors_in((*args, *kwargs.values())), None)
    if first is not None and dtype_name(first.dtype) != dtype:
        return NotImplemented
    reasons: list[str] = []
    settings = Settings(at_any_size=True, verify=True)
    try:
        with overriding({"kernel": trial.kernel, "variant": None}):
            backend = trial.device.place.backend
            result = serve(operator, backend, args, kwargs, settings, reasons.append)
    except Exception as error:
        if not reasons:
            note(_failure(operator.name, error))
        raise
    note(Verdict("declined" if reasons[0] else "passed"))
    return result


def _calls(
    operator: Operator, infos: list[Any], device: str, dtype: Any, seed: int, quick: bool
) -> Iterator[tuple[str, Callable[[], object]]]:
    for info in infos:
        if dtype not in info.supported_dtypes(torch.device(device).type):
            continue
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            samples = list(info.sample_inputs(device, dtype, set_seed=False))
            count = max((_QUICK_LARGE_SAMPLES if quick else _LARGE_SAMPLES) // len(infos), 1)
            is_pointwise = torch.Tag.pointwise in operator.overload.tags
            large = large_samples(info, samples, count, may_sum=not is_pointwise)
        samples = samples[: _QUICK_SAMPLES if quick else None]
        kinds = {
            "samples": samples,
            "strided samples": [sample.noncontiguous() for sample in samples],
            "large samples": large,
        }
        if info.name in ("gather", "scatter", "scatter_add", "scatter_reduce"):
            kinds["index of one line"] = [*map(with_one_line, samples + large)]
        if info.name == "index_add":  # each sample has another alpha
            kinds["alpha of 1"] = [type(one)(one.input, args=one.args) for one in samples + large]
        for kind, group in kinds.items():
            yield from ((kind, partial(_call_to_reach, operator, info, one)) for one in group)


def _call_to_reach(operator: Operator, info: Any, sample: Any) -> None:
    x, args, kwargs = sample.input, sample.args, sample.kwargs
    if "backward" in operator.name:
        _call_with_backward(info, sample)
    elif "self" in operator.written:
        changed = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
        info.inplace_variant(changed.copy_(x), *args, **kwargs)
    elif operator.written:
        out = map_tensors(torch.empty_like, info.op(x, *args, **kwargs))
        info.op(x, *args, **kwargs, out=out)
    elif info in _callers.get(operator.name, ()):  # it may take a backward pass to reach the op
        _call_with_backward(info, sample)
    else:
        info.op(x, *args, **kwargs)
