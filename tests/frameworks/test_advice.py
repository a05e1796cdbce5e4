"""Each error's advice is followed, in each library, and the call then works."""

import importlib
import re

import numpy as np
import pytest

import phi_lite

#: A call, the name in it to replace, and the code in the message that replaces it.
SPELLED = [
    ("where(mask, x, y)", "y", r"as in (.*)\.$"),
    ("where(mask, x, y=rows)", "rows", r"as in (.*)\.$"),
    ("scatter_nd(x, [[0], [1]], updates)", "updates", r"as in (.*)\.$"),
    ("masked_scatter(x, mask | ~mask, source)", "source", r"as in (.*)\.$"),
    ("boolean_scatter(x, mask | ~mask, source)", "source", r"as in (.*)\.$"),
    ("where(condition, x, x)", "condition", r"Pass `(.*)`"),
    ("take(x, index)", "index", r"Pass (list\(index\))"),
]
#: A call, the advice that it gets, and the call of someone who follows that.
WORDED = [
    ("masked_select(x, [1, 0])", "Write True and False", "masked_select(x, [True, False])"),
    ("take(x, mask)", "use boolean_mask", "boolean_mask(x, mask)"),
    ("take(x, x)", "Cast it to int64", "take(x, cast(x, 'int64'))"),
    ("take(x, [5])", 'mode="clip"', "take(x, [5], mode='clip')"),
    ("take(x[:0], [0], mode='clip')", 'use mode="fill"', "take(x[:0], [0], mode='fill')"),
    ("take(x, y, axis=1)", "Use -1 to 0", "take(x, y, axis=-1)"),
    ("take(x.sum(), 0)", "Reshape it to (1,)", "take(x.sum().reshape((1,)), 0)"),
    ("nonzero(x.sum())", "Reshape it to (1,)", "nonzero(x.sum().reshape((1,)))"),
    ("gather_nd(x, y[0])", "or call take", "take(x, y[0])"),
    ("gather_nd(x, [0, 1, 1])", "call take(x, index)", "take(x, [0, 1, 1])"),
    ("gather_nd(x, [0], batch_dims=1)", "Use 0 to 0", "gather_nd(x, [0], batch_dims=0)"),
    ("where(mask, y, 0.5)", "Cast the array to float32", "where(mask, cast(y, 'float32'), 0.5)"),
    ("where(mask, y, 2**31)", "Pass a value in that range", "where(mask, y, 2**31 - 1)"),
    ("boolean_mask(x, [True])", "use masked_select", "masked_select(x, [True])"),
    ("count_nonzero(x, axis=(0, -1))", "Name each once", "count_nonzero(x, axis=(0,))"),
    ("compress(mask, (x, y), axis=(0,))", "one axis for all", "compress(mask, (x, y), axis=0)"),
    (
        "scatter_nd(mask, [[0]], 1, reduce='add')",
        'Use reduce="max"',
        "scatter_nd(mask, [[0]], 1, reduce='max')",
    ),
    ("segment_reduce(x, y, size=1)", "a larger size", "segment_reduce(x, y, size=2)"),
    (
        "segment_reduce(cast(y, 'complex64'), y, size=2, reduce='mean')",
        "Cast values to a real",
        "segment_reduce(cast(y, 'float32'), y, size=2, reduce='mean')",
    ),
    ("masked_scatter(x, mask, x)", "exact=False", "masked_scatter(x, mask, x, exact=False)"),
    ("where(mask, x, x, out=[0, 0])", "leave out= away", "where(mask, x, x)"),
    ("masked_scatter(x, mask, x)", "Make them equal", "masked_scatter(x, mask, x[:1])"),
    ("boolean_scatter(x, mask, x)", "pass one row", "boolean_scatter(x, mask, x[:1])"),
    ("scatter_nd(x, [[0]], x)", "Reshape updates", "scatter_nd(x, [[0]], x[:1])"),
    ("where([True] * 3, x, x)", "reshape an input", "where([[True]] * 3, x, x)"),
    ("segment_reduce(x, [0], size=1)", "ids of that length", "segment_reduce(x, [0, 0], size=1)"),
    ("segment_reduce(x, y, size=-1)", "Use 0 or more", "segment_reduce(x, y, size=2)"),
    ("segment_reduce(x, y, size=0)", 'mode="fill"', "segment_reduce(x, y, size=0, mode='fill')"),
    ("take(x, y, axis=2**300)", "within 64 bits", "take(x, y, axis=0)"),
    ("where(mask, x, 1j)", "to complex64", "where(mask, cast(x, 'complex64'), 1j)"),
    (
        "where_index_static(x.sum(), size=1)",
        "Reshape it to (1,)",
        "where_index_static(x.sum().reshape((1,)), size=1)",
    ),
    (
        "scatter_nd(cast(x, 'complex64'), [[0]], 1, reduce='max')",
        "to a real dtype",
        "scatter_nd(x, [[0]], 1, reduce='max')",
    ),
    (
        "compress(mask, {'a': x}, axis={'b': 0})",
        "compress: axis has the keys",
        "compress(mask, {'a': x}, axis={'a': 0})",
    ),
    ("count_nonzero(masked)", ".filled(value)", "count_nonzero(masked.filled(0))"),
    ("take(words, [0])", "np.array(x.tolist())", "take(np.array(words.tolist()), [0])"),
    ("count_nonzero(days)", "View it as int64", "count_nonzero(days.view('int64'))"),
]


@pytest.fixture(params=["numpy", "torch", "jax.numpy", "paddle"])
def names(request):
    library = pytest.importorskip(request.param, reason=f"needs {request.param}")
    make = library.to_tensor if request.param == "paddle" else library.asarray
    y = make(np.array([0, 1], "int32"))
    return {
        **vars(phi_lite),
        **dict.fromkeys(["y", "updates", "source", "condition"], y),
        "x": make(np.array([1, 0], "float32")),
        "mask": make(np.array([True, False])),
        "rows": [0, 1],
        "index": {0, 1},
        "masked": np.ma.masked_equal([1, 2], 2),
        "words": np.array(["a"], object),
        "days": np.zeros(1, "M8[D]"),
        "cast": lambda array, dtype: make(np.array(array.tolist(), dtype)),
        "np": np,
        "phi_lite": phi_lite,
        request.param: importlib.import_module(request.param),
    }


def refusal(call, names):
    with pytest.raises(phi_lite.PhiError) as caught:
        eval(call, names)
    return str(caught.value)


@pytest.mark.parametrize(("call", "name", "pattern"), SPELLED)
def test_the_code_in_a_message_runs(names, call, name, pattern):
    code = re.search(pattern, refusal(call, names))[1]
    names[name] = eval(code, {**names, "y": names[name]})
    assert eval(call, names).dtype == names["x"].dtype


@pytest.mark.parametrize(("call", "advice", "mended"), WORDED)
def test_the_words_of_a_message_help(names, call, advice, mended):
    assert advice in refusal(call, names)
    assert eval(mended, names) is not None


def test_the_owners_of_other_values():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    sparse = pytest.importorskip("scipy.sparse", reason="needs SciPy")
    eye = torch.eye(2)
    for x in sparse.eye(2), eye.to_sparse(), eye.to(torch.float8_e5m2):
        method = re.search(
            r"Pass (?:its |x)\.(\w+)\(\)", refusal("count_nonzero(x)", {**vars(phi_lite), "x": x})
        )[1]
        assert phi_lite.count_nonzero(getattr(x, method)()) == 2
