import json
import sys

import numpy as np
import pytest
from support.clocked import Clock, ones

import phi_lite as phi
from phi_lite._cli.workloads import workload_for
from phi_lite.testing import Case
from phi_lite_registry.catalog import table
from phi_lite_registry.tuning import timing


@pytest.fixture
def clock(cli, monkeypatch):
    monkeypatch.setattr(timing, "perf_counter", clock := Clock())
    return clock


def shapes(document):
    return [entry["shapes"] for entry in document["entries"]]


def test_the_table_marks_the_fastest_and_flags_the_wrong(cli, clock):
    clock.add_crossing_kernels()
    clock.add("wrong", -1, 0.5, np.positive, when=lambda x: x.size > 1024)
    done = cli("bench negate --sizes 1024,2**13", status=1)
    rows = [" ".join(line.split()) for line in done.out.splitlines()]
    assert rows[rows.index("inputs large small wrong") + 1 :][:2] == [
        "float32[16, 64] 5 ms 2 ms* -",
        "float32[128, 64] 5 ms* 9 ms WRONG",
    ]
    words = " ".join(rows)
    assert "wrong is WRONG on float32[128, 64]: the result has " in words
    assert "Without tuning, large runs on float32[16, 64], where small is 2.50x as fast." in words
    assert "The inputs are a guess." in words


def test_given_inputs_are_measured_whatever_is_pinned(cli, clock):
    clock.add_crossing_kernels()
    np.save("x.npy", ones(2, 512, dtype="float64"))
    with phi.options(variant={"negate": "large"}):
        document = cli.json("bench negate x.npy --tune t.json")
    (entry,) = document["entries"]
    assert (document["ok"], entry.pop("fastest"), entry["dtypes"]) == (True, "small", ["float64"])
    assert [one["seconds"] for one in entry["kernels"]] == [0.005, 0.002]
    with open("t.json") as file:
        assert json.load(file)["environments"][0]["entries"] == [entry]
    assert "float64[2, 512] large 5 ms small 2 ms wins" in cli.words(
        "explain negate --dtype float64"
    )


def test_a_terminal_gets_a_progress_bar(cli, clock, capsys, monkeypatch):
    from phi_lite._cli import main

    clock.add_crossing_kernels()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert main(["bench", "negate", "--sizes", "64,128"]) == 0
    assert "negate, 128 elements" in capsys.readouterr().err


def test_every_built_in_op_has_inputs():
    for op in [name for name, schema in table.schemas.items() if schema.traits.is_built_in]:
        for size in 1, 193:
            case = workload_for(op, np.dtype("float16"), size, {})
            assert phi.run(op, *case.inputs, **case.attrs) is not None


def test_a_kernel_without_a_rival_is_timed_on_its_device(cli):
    (entry,) = cli.json("bench where_index --place xpu --sizes 100")["entries"]
    assert (entry["backend"], len(entry["kernels"])) == ("xpu", 1)
    assert entry["kernels"][0]["seconds"] > 0


def test_an_ops_own_cases_are_brought_to_size(cli, clock):
    def cases(dtype, rng):
        yield Case("refused", [ones(99, 9), ones(2)], expected=phi.InvalidArgumentError("no"))
        yield Case("small", [ones(2, 2), ones(2)], {"shift": 1})
        yield Case("square", [ones(8, 8), ones(8)], {"shift": 2})

    phi.define_op("scale", inputs=["x", "weight"], attrs={"shift": ...}, cases=cases)
    clock.add("only", 0, 1, lambda x, weight, shift: x * weight + shift, op="scale")
    found = shapes(cli.json("bench scale --sizes 4,1e3"))
    assert found == [[[2, 2], [2]], [[125, 8], [8]]]


def test_a_guess_tries_other_shapes_until_the_reference_accepts(cli, clock):
    clock.add("only", 0, 1, lambda x, w: np.einsum("ij,jk", x, w), op="product")
    phi.define_op("product", inputs=["x", "w"])
    assert shapes(cli.json("bench product --sizes 256")) == [[[4, 64], [64, 64]]]


@pytest.mark.parametrize("has_cases", [False, True])
def test_inputs_are_not_made_so_large_that_a_product_fills_the_memory(sandbox, has_cases):
    def cases(dtype, rng):
        yield Case("square", [ones(64, 64), ones(64, 64)])

    def product(ctx, x, w):
        (rows, _), (columns, _) = x.shape, w.shape
        return np.zeros((rows, columns), "float32")

    phi.define_op("linear", inputs=["x", "w"], cases=cases if has_cases else None)
    phi.register_kernel("linear", "cpu", "float32")(product)
    for rows, weights in (1024, 1024), (8000, 64):
        inputs = workload_for("linear", np.dtype("float32"), rows * 64, {}).inputs
        assert [one.shape for one in inputs] == [(rows, 64), (weights, 64)]


def test_a_guess_is_not_tried_if_it_would_fill_the_memory_and_then_fail(sandbox):
    rows_of_w = []

    def product(ctx, x, w):
        rows_of_w.append(len(w))
        result = np.zeros((len(x), len(w)), "float32")
        assert w.shape == (64, 64)
        return result

    phi.register_kernel("linear", "cpu", "float32")(product)
    workload_for("linear", np.dtype("float32"), 8000 * 64, {})
    assert max(rows_of_w) == 2000


def test_a_guess_gives_a_list_two_arrays(cli, clock):
    phi.define_op("total", inputs=["xs"], lists=["xs"])
    phi.register_kernel("total", "cpu", "float32")(lambda ctx, xs: xs[0] + xs[1])
    assert shapes(cli.json("bench total --sizes 256")) == [[[4, 64], [4, 64]]]


def test_a_size_at_which_every_call_would_fill_the_memory_is_left_out(cli, clock):
    clock.add("only", 0, 1, lambda x: np.zeros((len(x), len(x)), x.dtype), op="gram")
    assert "memory grows much faster than its inputs" in cli.mistake("bench gram --sizes 2**19")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench wher", "Did you mean 'where'"),
        ("bench where --sizes 1,ten", "not 'ten'"),
        ("bench where --sizes 2**60", "counts from 1 to 2**34"),
        ("bench where_index [1] --sizes 4", "--sizes is for generated inputs"),
        ("bench negate --place xpu", "negate has no xpu kernel. It runs on: cpu."),
        ("bench where_index --place xpu --dtype complex128 --sizes 4", "no xpu kernel for"),
        ("bench take [1] [5]", "out of range"),
        ("bench negate --sizes 4", "no inputs of 4 elements that negate accepts (KeyError: 3)"),
        ("bench negate [1]", "negate raised KeyError(3) on these inputs"),
        ("bench where --tune .", "it names a folder"),
    ],
)
def test_a_mistake_is_named(cli, clock, line, message):
    clock.add("only", 0, 1, lambda x: {}[3])
    assert message in cli.mistake(line)


def test_doctor_checks_the_variables(cli, monkeypatch):
    monkeypatch.setenv("PHI_LITE_TUNING", "missing.json")
    monkeypatch.setenv("PHI_LITE_VARIANT", "where=refrence,my_op=c")
    words = " ".join(cli("doctor").out.split())
    assert "which does not exist" in words
    assert "Did you mean 'reference'?" in words
