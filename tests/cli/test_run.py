"""`run`, on literals."""

import json
from pathlib import Path

import numpy as np
import pytest

import phi_lite as phi


def results(cli, line):
    return [(out["dtype"], out["values"]) for out in cli.json(f"run {line}")["outputs"]]


@pytest.fixture
def same(cli):
    phi.register_kernel("same", "cpu", "all")(lambda ctx, x: x)


def test_it_prints_the_result(cli):
    done = cli("run where_index '[[0,1],[1,0]]'")
    assert done.out == "out: int64, shape (2, 2), on cpu\n[[0, 1],\n [1, 0]]\n"


@pytest.mark.parametrize(
    ("words", "dtype", "values"),
    [
        ("'[true, False]'", "bool", [True, False]),
        ("'[-2147483648, 2147483647]'", "int32", [-(2**31), 2**31 - 1]),
        ("'[1, 2147483648]'", "int64", [1, 2**31]),
        ("' [[1, .5], (true, -2e0),]'", "float32", [[1, 0.5], [1, -2]]),
        ("'[NaN, -inf, Infinity]'", "float32", ["nan", "-inf", "inf"]),
        ("'[1-2j]'", "complex64", [[1, -2]]),
        ("'[[], []]'", "float32", [[], []]),
        ("7", "int32", 7),
        ("-1e3", "float32", -1000),
        ("'[0.1]' --dtype float64", "float64", [0.1]),
        ("'[18446744073709551615]' --dtype uint64", "uint64", [2**64 - 1]),
        ("'[2.0]' --dtype int8", "int8", [2]),
        ("'[0, 3]' --dtype bool", "bool", [False, True]),
        ("'[1.5]' --dtype bfloat16", "bfloat16", [1.5]),
    ],
)
def test_literals(cli, same, words, dtype, values):
    assert results(cli, f"same {words}") == [(dtype, values)]
    assert cli(f"run same {words}").out.startswith(f"out: {dtype}, shape")


@pytest.mark.parametrize(("literal", "fate"), [("1e60", "infinite"), ("1e-60", "zero")])
def test_a_float_that_leaves_the_range_is_warned_of(cli, same, literal, fate):
    assert f"becomes {fate} in float32" in cli(f"run same {literal}").err


@pytest.mark.parametrize("place", ["cpu", "xpu"])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("where '[true,false]' '[1,2]' 0.5 --dtype float16", [("float16", [1, 0.5])]),
        ("where '[true,false]' 0 '[1.5,2.5]'", [("float32", [0, 2.5])]),
        ("where '[true,false]' 1 0", [("int32", [1, 0])]),
        ("where_index 5", [("int64", [[]])]),
        ("masked_select '[]' '[]'", [("float32", [])]),
        ("count_nonzero --attr axis=0,1 '[[1,0],[2,3]]'", [("int64", 3)]),
        ("count_nonzero '[1]' --attr axis=None", [("int64", 1)]),
        ("gather_nd '[4]' --attr mode=fill '[[3]]' --attr fill_value=-1", [("int32", [-1])]),
        ("where_index_static '[0,1]' --attr size=2", [("int64", [[1], [2]]), ("int64", 1)]),
        ("where_grad '[true]' '[2]' --attr needs=[false,true]", [(None, None), ("int32", [0])]),
    ],
)
def test_inputs_and_attributes(cli, line, expected, place):
    assert results(cli, f"{line} --place {place}") == expected


def test_large_and_deep_results_fit_the_screen(cli, same):
    assert "pass -o FILE" in cli(f"run same '{list(range(10**6, 10**6 + 2000))}'").err
    assert "7" in cli(f"run same '{'[' * 64}7{']' * 64}'").out


def test_the_trace_shows_the_round_trip(cli):
    text = cli.words("run where_index '[[0,1],[1,0]]' --place xpu --trace")
    steps = ["launch nonzero_count", "copy d2h xpu:0 4 ", "launch where ", "~ modelled"]
    assert sorted(steps, key=text.index) == steps
    assert cli.words("run where_index '[0,0]' --place xpu --trace").count("launch ") == 1


@pytest.mark.filterwarnings("default")
def test_a_fallback_warns_on_stderr_and_leaves_the_json_clean(cli):
    done = cli("run where_index '[0,1]' --dtype float64 --place xpu --trace t.json --json")
    report = json.loads(done.out)
    assert done.err.count("warning: where_index has no xpu kernel") == 1
    assert (report["fallback"], report["kernel"]["backend"]) == (True, "cpu")
    copies = [(e["name"], e["nbytes"]) for e in report["trace"]["events"] if e["kind"] == "copy"]
    assert copies == [("d2h", 16), ("h2d", 8)]
    assert report["trace"]["summary"][0]["bytes_moved"] == 24
    assert "d2h" in [
        record["name"] for record in json.loads(Path("t.json").read_text())["traceEvents"]
    ]


def test_trace_does_not_swallow_and_overwrite_an_input(cli):
    np.save("x.npy", [1])
    assert "Put --trace last" in cli.mistake("run where_index --trace x.npy")
    assert "Put --trace last" in cli.mistake("run where_index --trace '[1]'")
    assert "Put --trace last" in cli.mistake("run --trace where_index x.npy")
    assert np.load("x.npy").tolist() == [1]


@pytest.mark.cuda
def test_it_runs_and_traces_on_cuda(cli):
    report = cli.json("run where_index '[[0,1],[1,0]]' --place cuda --trace")
    assert (report["kernel"]["backend"], report["fallback"]) == ("cuda", False)
    assert report["outputs"][0]["values"] == [[0, 1], [1, 0]]
    assert {"launch", "sync", "copy"} <= {event["kind"] for event in report["trace"]["events"]}
    assert "modelled" not in cli.words(
        "run masked_select '[1,2]' '[true,false]' --place gpu --trace"
    )


@pytest.mark.parametrize("place", ["cpu", "xpu"])
def test_two_bare_numbers_meet_in_either_order(cli, place):
    line = f"where --place {place} '[true,false]'"
    assert results(cli, f"{line} 1 2.5") == [("float32", [1, 2.5])]
    assert results(cli, f"{line} 2.5 1") == [("float32", [2.5, 1])]
    assert results(cli, f"{line} 1 {2**40}") == [("int64", [1, 2**40])]


def test_an_input_cannot_pass_as_an_attribute(cli):
    message = cli.mistake("run where_index --attr condition=1 --place xpu")
    assert "--attr condition names an input of where_index(condition)" in message
