"""What the kit counts, reports and lets a plugin add."""

import json
import mmap

import numpy as np
import pytest
from support.arrays import DTYPES, random_bits
from support.processes import run_python
from support.toy import ToyBackend

import phi_lite as phi
from phi_lite._cli import main
from phi_lite.testing import Case, check, check_case, suite
from phi_lite.testing._judge import Trial
from phi_lite.testing._layouts import LAYOUTS, Device
from phi_lite.testing._snippet import snippet
from phi_lite_registry.dispatch.inputs.placement import resolve_place


def correct(right, *inputs, **attrs):
    return right(*inputs, **attrs)


def only_result(place, **chosen):
    (result,) = check(place, **chosen).to_json()["results"]
    return result


def test_a_fallback_is_never_a_pass(lab):
    report = check("lab", dtype="int8").to_json()
    assert report["ok"]
    ops = {one.op for one in phi.kernels(backend="cpu") if "int8" in one.dtypes}
    ops = {op for op in ops if not op.startswith("aten::")}  # other tests may have loaded those
    assert (report["summary"]["falls back"], report["summary"]["passed"]) == (len(ops), 0)
    with pytest.raises(AssertionError, match="no lab kernel takes this case"):
        check_case("where_index", "lab", Case("any", [np.ones(2)]))


def test_with_no_fallback_a_missing_kernel_is_unsupported(lab):
    lab.allows_fallback = False
    assert only_result("lab", op="where", dtype="int8")["status"] == "unsupported"


def test_a_declined_call_is_neither_a_failure_nor_a_pass(lab):
    @lab.plant("where_index", when=lambda x: len(x.shape) == 1)
    def _(right, x):
        return right(x.reshape(-1))

    result = only_result("lab", op="where_index", dtype="float32")
    assert result["status"] == "passed"
    assert result["cases"]["declined"] > 20


def test_a_kernel_that_declines_everything_is_unchecked(lab):
    lab.plant("where_index", when=lambda x: False)(correct)
    result = only_result("lab", op="where_index", dtype="float32")
    assert (result["status"], result["note"]) == ("unchecked", "the kernel declined every case")


def test_an_outranked_kernel_is_checked_too(lab):
    phi.register_kernel("where_index", "lab", "bool", priority=-1)(lambda ctx, x: x)
    lab.plant("where_index", "bool")(correct)
    results = check("lab", op="where_index", dtype="bool").results
    assert [result.status for result in results] == ["passed", "failed"]


def test_a_rank_that_the_device_cannot_hold_is_skipped(lab, monkeypatch):
    def from_host(array, device, upload=lab.from_host):
        if array.ndim > 32:
            raise ValueError("at most 32 axes")
        return upload(array, device)

    monkeypatch.setattr(lab, "from_host", from_host)
    lab.plant("where_index")(correct)
    result = only_result("lab", op="where_index", dtype="float32")
    assert (result["status"], result["cases"]["skipped"]) == ("passed", 2)
    assert "at most 32 axes" in result["note"]


def test_a_second_device_is_tried_unless_the_place_names_one(sandbox):
    phi.register_backend(ToyBackend())

    @phi.register_kernel("where_index", "toy", "bool")
    def always_on_the_first(ctx, x):
        return phi.to_tensor(phi.where_index(x.values), "toy:0")

    assert check("toy:0", op="where_index", dtype="bool").ok
    for place in "toy", "toy:1":
        shown = str(check(place, op="where_index", dtype="bool"))
        assert "is on device 0, not on toy:1" in shown
        assert "check_case('where_index', 'toy:1', case)" in shown


def test_a_bad_copy_is_not_blamed_on_the_kernel(lab, monkeypatch):
    upload = lab.from_host
    monkeypatch.setattr(lab, "from_host", lambda array, device: upload(np.atleast_1d(array), 0))
    lab.plant("where_index")(correct)
    shown = str(check("lab", op="where_index", dtype="float32"))
    assert "after from_host and to_host alone, condition has shape (1,), not ()" in shown
    assert "the kernel changed" not in shown


def test_an_upload_to_the_wrong_device_is_found_with_no_kernel(lab, monkeypatch):
    monkeypatch.setattr(lab, "device_count", lambda: 2)
    shown = str(check("lab", op="where_index", dtype="bool"))
    assert "second device: after from_host to lab:1, device_of(condition) is 0" in shown


def test_a_stray_error_is_shown_once_with_its_line(lab):
    def kernel(right, x):
        return np.reshape(x, -2.5)

    lab.plant("where_index")(kernel)
    shown = str(check("lab", op="where_index", dtype="float32"))
    assert f", from {__file__}:{kernel.__code__.co_firstlineno + 1}\n" in shown
    assert shown.count("FAILED") == 1
    assert "block edges" in shown.partition("likewise: ")[2]


@pytest.mark.parametrize(
    "pool", [np.zeros(1 << 16, "uint8"), bytearray(1 << 16)], ids=["array", "bytes"]
)
def test_arrays_cut_from_one_pool_are_not_taken_to_share_memory(lab, monkeypatch, pool):
    def from_host(array, device, upload=lab.from_host):
        uploaded = upload(array, device)
        uploaded.pool = pool
        return uploaded

    monkeypatch.setattr(lab, "from_host", from_host)
    phi.register_kernel("copy", "lab", "int8")(lambda ctx, x: ctx.copy_from_host(x.memory))
    x = np.ones(3, "int8")
    check_case("copy", "lab", Case("any", [x], expected=x))


@pytest.mark.parametrize("allocate", [bytearray, lambda size: mmap.mmap(-1, size)])
def test_outputs_that_share_a_byte_buffer_are_seen(lab, monkeypatch, allocate):
    def from_host(array, device, upload=lab.from_host):
        uploaded = upload(array, device)
        uploaded.buffer = allocate(array.nbytes)
        return uploaded

    @phi.register_kernel("copy", "lab", "int8")
    def copy(ctx, x):
        first, second = ctx.copy_from_host(x.memory), ctx.copy_from_host(x.memory)
        second.buffer = first.buffer
        return first, second

    monkeypatch.setattr(lab, "from_host", from_host)
    x = np.ones(3, "int8")
    with pytest.raises(AssertionError, match="shares memory"):
        check_case("copy", "lab", Case("any", [x], expected=(x, x)))


def test_a_check_of_nothing_is_no_success(lab):
    lab.plant("double", "int32")(correct)
    with pytest.raises(phi.InvalidArgumentError, match="a kernel of double for int8"):
        check("lab", op="double", dtype="int8")


def test_the_seed_alone_picks_the_data(lab):
    seen = []
    lab.plant("where_index")(lambda right, x: seen.append(hash(x.tobytes())) or right(x))
    runs = []
    for seed in 0, 0, 1:
        check("lab", op="where_index", dtype="float32", seed=seed)
        runs.append(seen.copy())
        seen.clear()
    assert runs[0] == runs[1] != runs[2]


def test_a_quick_check_runs_each_case_for_some_dtype(lab):
    @lab.plant("where_index", "all")
    def _(right, x):
        return right(x)[: -1 if x.size == 4097 else None]

    report = check("lab", op="where_index", quick=True)
    assert not report.ok
    assert max(sum(result.counts.values()) for result in report.results) < 20


@pytest.mark.parametrize("place", ["cpu", "lab"])
def test_layouts_keep_the_values_and_reach_the_device_as_views(lab, place):
    device, values = Device(*resolve_place(place)), np.arange(24, dtype="int16").reshape(2, 3, 4)
    strides = {}
    for layout in LAYOUTS:
        view = device.put(values, layout).view
        assert (phi.to_numpy(view) == values).all()
        strides[layout] = getattr(view, "memory", view).strides
    assert strides["transposed"] == (2, 4, 12)
    assert strides["rotated"] == (2, 16, 4)
    assert strides["reversed"] == (-24, -8, -2)
    assert strides["strided"] == (48, 16, 4)
    assert strides["cropped"] == (42, 14, 2)
    view = device.put(np.broadcast_to(values[0], (5, 3, 4))).view
    assert getattr(view, "memory", view).strides == (0, 8, 2)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_printed_code_rebuilds_the_same_bits(dtype):
    trial, rng = Trial("where_index", None, Device(*resolve_place("cpu"))), np.random.default_rng(0)
    sparse = np.zeros((40, 50), dtype)
    sparse[7, :5] = random_bits(rng, (5,), dtype)
    drawn = [
        random_bits(rng, shape, dtype)
        for shape in [(), (0, 2), (3,), (2, 3), (9, 9), (2, 1, 1, 2)] * 3
    ]
    for array in *drawn, sparse:
        names = {}
        exec(snippet(trial, Case("any", [array])).rpartition("\n")[0], names)
        (rebuilt,) = names["case"].inputs
        assert (rebuilt.shape, rebuilt.dtype) == (array.shape, dtype)
        assert rebuilt.tobytes() == array.tobytes()


def define_scale(cases):
    phi.define_op("scale", inputs=["x"], attrs={"by": 2}, cases=cases)


def test_a_plugins_cases_are_compared_with_its_cpu_kernel_in_each_layout(lab):
    define_scale(lambda dtype, rng: [Case("plain", [rng.integers(9, size=(2, 3)).astype(dtype)])])
    phi.register_kernel("scale", "cpu", "int32")(lambda ctx, x, by: x * by)
    lab.plant("scale", "int32")(lambda right, x, by: x.ravel("K").reshape(x.shape) * by)
    report = check("lab", op="scale")
    assert "layouts=['transposed']" in str(report)


@pytest.mark.parametrize(("factor", "status"), [(3, "passed"), (4, "failed")])
def test_a_case_with_its_answer_needs_no_reference(lab, factor, status):
    def cases(dtype, rng):
        yield Case(
            "by hand", [np.array([1, 2], dtype)], {"by": 3}, expected=np.array([3, 6], dtype)
        )

    define_scale(cases)
    lab.plant("scale", "int32")(lambda right, x, by: x * factor)
    assert only_result("lab", op="scale")["status"] == status


def test_shrinking_does_not_trade_wrong_values_for_a_wrong_shape(lab):
    define_scale(lambda dtype, rng: [Case("plain", [np.array([1, 2], dtype)])])
    phi.register_kernel("scale", "cpu", "int32")(lambda ctx, x, by: np.ascontiguousarray(x * by))
    lab.plant("scale", "int32")(lambda right, x, by: np.asarray(x * by + 1))
    assert "the result has 3 at [0], not 2" in str(check("lab", op="scale"))


def test_a_kernel_with_nothing_to_compare_with_is_unchecked(sandbox):
    phi.register_kernel("double", "cpu", "int32")(lambda ctx, x: x + x)
    result = only_result("cpu", op="double")
    assert result["status"] == "unchecked"
    assert "no reference kernel" in result["note"]


@pytest.mark.parametrize(("factor", "status"), [(2, "passed"), (3, "failed")])
def test_an_op_with_no_cases_gets_guessed_ones(lab, factor, status):
    phi.register_kernel("double", "cpu", "int32")(lambda ctx, x: x + x)

    @phi.register_kernel("double", "lab", "int32")
    def double(ctx, x):
        return ctx.copy_from_host(np.asarray(x.memory * factor))

    assert only_result("lab", op="double")["status"] == status


def test_a_case_that_the_schema_refuses_is_no_pass(lab):
    phi.define_op("scale", inputs=["x"], attrs={"by": ...})
    phi.register_kernel("scale", "cpu", "int32")(lambda ctx, x, by: x * by)
    lab.plant("scale", "int32")(lambda right, x, by: x)
    result = only_result("lab", op="scale")
    assert result["status"] == "unchecked"
    assert "the attribute by is missing" in result["note"]
    assert result["note"].endswith("give it some with define_op(cases=...)")


def test_malformed_cases_are_refused(lab):
    with pytest.raises(phi.InvalidArgumentError, match=r"Write Case\(kind, \[x\]\)"):
        Case("any", np.ones(2))
    with pytest.raises(phi.InvalidArgumentError, match="Did you mean 'transposed'"):
        Case("any", [np.ones(2)], layouts=["transpose"])
    define_scale(lambda dtype, rng: [np.ones(2)])
    lab.plant("scale")(correct)
    with pytest.raises(phi.InvalidArgumentError, match="scale: cases gave a ndarray"):
        check("lab", op="scale")


def test_the_pytest_suite_fails_with_code_and_skips_an_absent_device(lab, monkeypatch):
    lab.plant("where_index")(lambda right, x: right(x.view("uint32")))
    test = suite("lab", op="where_index")
    (parameters,) = test.pytestmark
    assert parameters.kwargs["ids"] == ["where_index-kernel-float32", "fallback"]
    with pytest.raises(pytest.fail.Exception, match=r"np.array\(-0.0, 'float32'\)"):
        test(next(iter(parameters.args[1])))
    monkeypatch.setattr(lab, "unavailable_reason", lambda: "no driver")
    with pytest.raises(pytest.skip.Exception, match="no driver"):
        test(next(iter(parameters.args[1])))


def test_the_command_shows_progress_failures_and_a_table(lab, capsys):
    lab.plant("where_index", ["int32", "float32"])(lambda right, x: right(x.view("uint32")))
    assert main(["check", "lab", "--op", "where_index", "--op", "where"]) == 1
    shown = capsys.readouterr()
    assert "checking where_index" in shown.err
    assert "FAILED where_index for float32" in shown.out
    assert "\n    condition = np.array(-0.0, 'float32')\n" in shown.out
    assert all(len(line) <= 80 or line.startswith("    ") for line in shown.out.splitlines())
    rows = {line.split()[0]: line.split()[1:4] for line in shown.out.splitlines() if line}
    assert (rows["where_index"], rows["where"]) == (["1", "1", "13"], ["-", "-", "15"])


def test_the_command_prints_only_json_when_asked(lab, capsys):
    lab.plant("where_index")(lambda right, x: right(x.view("uint32")))
    assert main(["check", "lab", "--op", "where_index", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert list(report) == ["place", "ok", "seed", "views", "summary", "results", "failures"]
    (failure,) = report["failures"]
    assert (failure["kind"], failure["dtypes"]) == ("truth", ["float32"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["xup"], "Did you mean 'xpu'"),
        (["xpu:9"], "does not exist"),
        (["cpu", "--op", "gather"], "Did you mean 'gather_nd'"),
        (["cpu", "--dtype", "float"], "'float32' or 'float64'"),
        (["cpu", "--seed", "-1"], "seed is -1"),
    ],
)
def test_the_command_refuses_mistakes(arguments, message, capsys):
    assert main(["check", *arguments]) == 2
    assert message in " ".join(capsys.readouterr().err.split())


def test_the_command_needs_neither_pytest_nor_hypothesis():
    done = run_python("""
        import sys
        sys.modules.update(pytest=None, hypothesis=None)
        from phi_lite._cli import main
        sys.exit(main(["check", "xpu", "--op", "where_index", "--dtype", "bool"]))
    """)
    assert "1 passed, 0 failed" in done.stdout


@pytest.mark.large
def test_a_32_bit_position_is_caught_by_the_large_cases(lab):
    @lab.plant("where_index", "bool")
    def _(right, x):
        return right(x).astype("int32").astype("int64")

    (result,) = check("lab", op="where_index", dtype="bool", large=True).results
    assert [failure.kind for failure in result.failures] == ["32-bit limits"]
    assert result.counts["failed"] == 1
