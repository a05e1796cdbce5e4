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
        ("'[-2147483648, 2147483647]'", "int64", [-(2**31), 2**31 - 1]),
        ("'[1, 2147483648]'", "int64", [1, 2**31]),
        ("' [[1, .5], (true, -2e0),]'", "float64", [[1, 0.5], [1, -2]]),
        ("'[NaN, -inf, Infinity]'", "float64", ["nan", "-inf", "inf"]),
        ("'[1-2j]'", "complex128", [[1, -2]]),
        ("'[-inf+1j]'", "complex128", [["-inf", 1]]),
        ("'[[], []]'", "float64", [[], []]),
        ("7", "int64", 7),
        ("-1e3", "float64", -1000),
        ("'[0.1, 16777217]'", "float64", [0.1, 16777217]),
        ("'[1, 18446744073709551615]'", "uint64", [1, 2**64 - 1]),
        ("\"'[1, 2]'\"", "int64", [1, 2]),
        ("'\N{BYTE ORDER MARK}[1,\r\n 2]\r\n'", "int64", [1, 2]),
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


def test_a_tiny_float_rounds_to_zero_with_a_warning(cli, same):
    assert "becomes zero in float32" in cli("run same 1e-60 --dtype float32").err
    assert cli("run take [1e-60] [0] --dtype float32").err.count("becomes zero") == 1


@pytest.mark.parametrize(
    ("values", "dtype", "shown"),
    [
        ([1, 1e5], "float16", "100000.0"),
        ([-65520], "float16", "-65520"),
        ([1e39], "bfloat16", "1e+39"),
        ([1e39], "complex64", "1e+39"),
        ([complex(np.inf, 1e39)], "complex64", "(inf+1e+39j)"),
        ([1 + 2j], "float64", "(1+2j)"),
        ([1 + 2j], "int64", "(1+2j)"),
        ([2.5], "int32", "2.5"),
        ([np.nan], "int64", "nan"),
        ([2.0**63], "int64", "9.223372036854776e+18"),
        ([2.0**64], "uint64", "1.8446744073709552e+19"),
        ([-1], "uint64", "-1"),
    ],
)
def test_a_cast_that_changes_a_value_is_refused_and_saves_nothing(cli, values, dtype, shown):
    np.save("x.npy", values)
    before = Path("x.npy").read_bytes()
    message = cli.mistake(f"run take x.npy '[0]' --dtype {dtype} -o x.npy")
    assert f"x.npy holds a value that {dtype} cannot: {shown}." in message
    assert Path("x.npy").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("take '[1e5]' '[0]' --dtype float16", "float16 cannot: 100000.0"),
        ("take '[1e39j]' '[0]' --dtype complex64", "complex64 cannot"),
        ("take '[1, -1e999]' '[0]'", "1e999, which is beyond the range of float64"),
        ("take '[9007199254740993, 0.5]' '[0]'", "an integer that float64 would round"),
        ("take '[9007199254740993, nan]' '[0]'", "an integer that float64 would round"),
        ("take '[9007199254740993.0]' '[0]' --dtype int64", "a float that lost digits"),
        ("where '[false]' half.npy 1e5", "float16 cannot: 100000.0"),
        ("where '[false]' half.npy 70000 --place xpu", "float16 cannot: 70000.0"),
        ("where '[true]' 9007199254740993 0.5", "an integer that float64 would round"),
        ("where '[false]' raw.npy 1e6 --dtype float8_e5m2", "float8_e5m2 cannot"),
        ("where '[false]' raw.npy 1e6 --dtype float8_e4m3fn", "would become NaN"),
        ("take records.npy '[5]' --attr mode=fill --attr fill_value=1e9,1", "fill_value holds"),
        ("scatter_nd half.npy '[[0]]' '[1e5]'", "float16 cannot"),
        ("masked_scatter half.npy '[true]' '[1e5]'", "float16 cannot"),
        ("take half.npy '[5]' --attr mode=fill --attr fill_value=-1e9", "fill_value holds"),
        ("take '[1.0]' '[5]' --attr mode=fill --attr fill_value=1e999", "beyond the range"),
    ],
)
def test_a_literal_that_would_change_is_refused(cli, line, message):
    np.save("half.npy", np.ones(1, "float16"))
    np.save("raw.npy", np.zeros(1, "V1"))
    np.save("records.npy", np.zeros(1, "f2,i1"))
    assert message in cli.mistake(f"run {line} -o out.npy")
    assert not Path("out.npy").exists()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("take '[65519, -inf, 0.1]' '[0, 1, 2]' --dtype float16", [65504, "-inf", 819 / 8192]),
        ("take '[1e18, 0x1e]' '[0, 1]' --dtype int64", [10**18, 30]),
        ("take '[9007199254740993, 2.0]' '[0]' --dtype int64", [2**53 + 1]),
        ("take '[9007199254740992, 0.5]' '[0]'", [2**53]),
        ("take half.npy '[70000]' --attr mode=fill --attr fill_value=inf", ["inf"]),
        ("where '[false]' half.npy '[1e5]'", [1e5]),
    ],
)
def test_values_that_fit_or_round_are_kept(cli, line, expected):
    np.save("half.npy", np.ones(1, "float16"))
    assert results(cli, line)[0][1] == expected


@pytest.mark.parametrize("place", ["cpu", "xpu"])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("where '[true,false]' '[1,2]' 0.5 --dtype float16", [("float16", [1, 0.5])]),
        ("where '[true,false]' 0 '[1.5,2.5]'", [("float", [0, 2.5])]),
        ("where '[true,false]' 1 0", [("int64", [1, 0])]),
        ("where_index 5", [("int64", [[]])]),
        ("masked_select '[]' '[]'", [("float", [])]),
        ("count_nonzero --attr axis=0,1 '[[1,0],[2,3]]'", [("int64", 3)]),
        ("count_nonzero '[1]' --attr axis=None", [("int64", 1)]),
        ("gather_nd '[4]' --attr mode=fill '[[3]]' --attr fill_value=-1", [("int64", [-1])]),
        ("where_index_static '[0,1]' --attr size=2", [("int64", [[1], [2]]), ("int64", 1)]),
        ("where_grad '[true]' '[2]' --attr needs=[false,true]", [(None, None), ("int64", [0])]),
    ],
)
def test_inputs_and_attributes(cli, line, expected, place):
    floats = {"cpu": "float64", "xpu": "float32"}[place]  # the XPU has no float64 kernels
    expected = [(floats if dtype == "float" else dtype, values) for dtype, values in expected]
    assert results(cli, f"{line} --place {place}") == expected


@pytest.mark.filterwarnings("ignore::phi_lite.FallbackWarning")
@pytest.mark.parametrize("place", ["cpu", "xpu"])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("scatter_nd f64.npy '[[0]]' '[16777217.0]'", [("float64", [16777217, 0])]),
        ("scatter_nd f64.npy '[[0]]' '[0.1]'", [("float64", [0.1, 0])]),
        ("scatter_nd u8.npy '[[1]]' '[1]'", [("uint8", [0, 1])]),
        ("masked_scatter u8.npy '[true,false]' '[255]'", [("uint8", [255, 0])]),
        ("where '[true,false]' '[1.5,2]' '[0,0.1]'", [("float64", [1.5, 0.1])]),
        ("where '[true,false]' '[1.5,2]' 16777217", [("float64", [1.5, 16777217])]),
        ("where '[true,false]' 1.5 f64.npy", [("float64", [1.5, 0])]),
        ("where '[true,false]' 7 u8.npy", [("uint8", [7, 0])]),
        ("where_index '[0, 1e-60]'", [("int64", [[1]])]),
        ("where_index '[0, 4294967296]'", [("int64", [[1]])]),
        ("take '[[1,2],[3,4]]' '[1]' --attr axis=1", [("int64", [[2], [4]])]),
        ("take u8.npy 5 --attr mode=fill --attr fill_value=9", [("uint8", 9)]),
        ("nonzero '[[0,1],[2,0]]'", [("int64", [0, 1]), ("int64", [1, 0])]),
        ("nonzero '[0,1]'", [("int64", [1])]),
        ("compress '[false,true]' '[[1,2],[3,4]]'", [("int64", [[3, 4]])]),
        (
            "compress '[false,true]' u8.npy '[[1,0.1]]' --attr axis=0,1",
            [("uint8", [0]), ("float64", [[0.1]])],
        ),
        ("boolean_scatter u8.npy '[false,true]' '[200]'", [("uint8", [0, 200])]),
        ("segment_reduce '[2147483647,1]' '[1,1]' --attr size=2", [("int64", [0, 2**31])]),
    ],
)
def test_a_literal_is_typed_as_in_python(cli, line, expected, place):
    np.save("f64.npy", np.zeros(2))
    np.save("u8.npy", np.zeros(2, "uint8"))
    assert results(cli, f"{line} --place {place}") == expected
    cli(f"run {line} --place {place} -o out.npz")
    with np.load("out.npz") as archive:
        assert [(array.dtype.name, array.tolist()) for array in archive.values()] == expected


def test_a_literal_finds_the_only_kernel(cli):
    phi.register_kernel("add", "cpu", ["int32", "float32"])(lambda ctx, x, y: x + y)
    assert results(cli, "add '[1]' '[2]'") == [("int32", [3])]
    assert results(cli, "add '[0.1]' '[0.0]'") == [("float32", [np.float32(0.1)])]
    assert "no cpu kernel for int64" in cli.mistake("run add '[4294967296]' '[2]'")


def test_text_is_a_literal_too(cli):
    assert results(cli, """where '[true,false]' '["a","b"]' '"#c"'""") == [("<U2", ["a", "#c"])]
    texts = ["a/b", "\N{GRINNING FACE}"]
    escaped = json.dumps(texts).replace("/", "\\/")
    assert results(cli, f"take '{escaped}' [0,1]") == [("<U3", texts)]


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("[1 0 1]", "forgot a comma"),
        ("[1 -2]", "lacks a comma"),
        ("[[1] [0]]", "lacks a comma"),
        ("[1,", "never closed"),
        ("[1; 2]", "invalid syntax"),
        ("[01, 02]", "leading zeros"),
        ('["\udce9"]', "the locale cannot decode"),
        ("[1,000]", "000 has leading zeros"),
        ("[1,050.5]", "between thousands"),
        ('["a" "b"]', '"a" "b" lacks a comma'),
        ('["a"\n "b"]', "lacks a comma"),
        ('["a"] # ["b"]', "the # would hide"),
        ("[1, ..., 9]", "... is not a number"),
        ("[1, null]", "null is not a number"),
        ('[1, "2"]', "mixes numbers and text"),
        ("[1] # [2]", "the # would hide"),
        ("array([1, 2])", "array([1, 2]) is not a number"),
        ("{1, 2}", "{1, 2} is not a number"),
        ("1 0 1", "invalid syntax"),
        ("\N{MINUS SIGN}1", "U+2212"),
        ("[1,\N{NO-BREAK SPACE}2]", "U+00A0"),
        ("\N{LEFT SINGLE QUOTATION MARK}[1]\N{RIGHT SINGLE QUOTATION MARK}", "U+2018"),
    ],
)
def test_a_bad_literal_is_refused_with_its_cause(cli, word, cause):
    message = cli.mistake(f"run where_index '{word}'")
    assert "is not a literal" in message and cause in message


@pytest.mark.filterwarnings("default")
def test_a_file_whose_name_is_a_literal_is_pointed_out(cli, same):
    with open("1", "wb") as file:
        np.save(file, 5)
    assert "pass ./1" in cli("run same 1").err
    assert results(cli, "same ./1") == [("int64", 5)]


def test_trace_replaces_nothing_but_a_trace(cli):
    Path("train.py").write_text("train()")
    assert "is not a trace" in cli.mistake("run where_index '[1]' --trace train.py")
    assert Path("train.py").read_text() == "train()"
    for op in "where_index", "count_nonzero":
        cli(f"run {op} '[1]' --trace trace.out")
        assert op in Path("trace.out").read_text()


def test_what_a_kernel_prints_stays_out_of_the_json(cli):
    phi.register_kernel("noisy", "cpu", "all")(lambda ctx, x: print("hello") or x)
    done = cli("run noisy '[1]' --json")
    assert (json.loads(done.out)["op"], done.err) == ("noisy", "hello\n")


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
    dtype = {"cpu": "float64", "xpu": "float32"}[place]
    assert results(cli, f"{line} 1 2.5") == [(dtype, [1, 2.5])]
    assert results(cli, f"{line} 2.5 1") == [(dtype, [2.5, 1])]
    assert results(cli, f"{line} 1 {2**40}") == [("int64", [1, 2**40])]


def test_an_input_cannot_pass_as_an_attribute(cli):
    message = cli.mistake("run where_index --attr condition=1 --place xpu")
    assert "--attr condition names an input of where_index(condition)" in message


@pytest.mark.filterwarnings("default")
def test_quotes_make_no_text_in_silence(cli):
    assert "is read as text" in cli("""run take '["1", "2.5"]' 0""").err
    assert cli("""run take '["1", "a"]' 0""").err == ""
    np.save("x.npy", [5])
    assert results(cli, """masked_select "'x.npy'" true""") == [("int64", [5])]


def test_a_written_input_does_not_replace_the_output_of_its_name(cli):
    phi.define_op("bump", inputs=["out"], mutates=["out"])

    @phi.register_kernel("bump", "cpu", "int64")
    def bump(ctx, out):
        out += 1
        return out * 10

    cli("run bump '[1]' -o r.npz")
    with np.load("r.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"out": [20], "out.input": [2]}


def test_the_results_that_flags_ask_for_have_their_names(cli):
    outputs = cli.json("run unique '[5, 2, 5]' --attr return_counts=true")["outputs"]
    found = {out["name"]: out["values"] for out in outputs}
    assert found == {"values": [2, 5], "counts": [1, 2]}


@pytest.mark.parametrize("place", ["cpu", "xpu"])
def test_finding_the_size_runs_no_other_op(cli, place):
    done = cli(f"run segment_softmax '[0.5,0.5]' '[1,1]' --place {place} --json")
    assert json.loads(done.out)["kernel"]["op"] == "segment_softmax"
    assert "segment_reduce" not in done.err
