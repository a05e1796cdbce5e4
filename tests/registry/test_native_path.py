"""The native path runs no Python on a new shape, and agrees with its Python twin on every call."""

import gc
import math
import random
import struct
import sys
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest
from support.processes import run_python
from support.python_frames import python_frames
from support.toy import ToyBackend

import phi_lite as phi
from phi_lite_registry.catalog import table
from phi_lite_registry.dispatch.run import python_run
from phi_lite_registry.model.dtypes import ALL_DTYPES
from phi_lite_registry.model.schema import schemas

pytestmark = pytest.mark.skipif(phi.run is python_run, reason="the native path is not built")

DTYPES = [np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in ALL_DTYPES]
CHECKED_OPS = sorted(op for op, schema in schemas.items() if schema.check is not None)


def test_each_built_in_check_has_a_native_twin():
    assert [op for op in CHECKED_OPS if schemas[op].traits.native_check is None] == []


def test_new_shapes_numbers_and_attribute_values_run_no_python():
    def calls(n):
        x, mask, index = np.ones((n, 2), "float16"), np.ones((n, 1), bool), np.zeros((n, 1), int)
        return [
            (("where_index", mask), {}),
            (("where", mask, x, -1e9 * n), {}),
            (("masked_select_static", x, mask), {"size": np.int64(n), "fill_value": n}),
            (("gather_nd", x, index), {"mode": "fill", "fill_value": -math.inf}),
            (("scatter_nd", x, index, n), {"reduce": "add"}),
            (("count_nonzero", x), {"axis": n % 2}),
        ]

    for arguments, attrs in calls(1) * 2:
        phi.run(*arguments, **attrs)
    for arguments, attrs in calls(2) + calls(3):
        assert python_frames(phi.run, *arguments, **attrs) == []


def test_a_python_kernel_is_the_only_python_that_its_call_runs():
    def scale(ctx, x, *, by):
        return by

    phi.define_op("scale", inputs=["x"], attrs={"by": 2})
    phi.register_kernel("scale", "cpu", "all")(scale)
    phi.run("scale", np.ones(1), by=3.0)
    assert python_frames(phi.run, "scale", np.ones((5, 7)), by=4.0) == ["scale"]


def test_a_backend_in_python_skips_the_python_checks(toy):
    phi.register_kernel("masked_select", "toy", "all")(lambda ctx, x, mask: x.shape)
    first, second = (phi.to_tensor(np.ones(n, bool), "toy") for n in (1, 2))
    assert phi.run("masked_select", first, first) == (1,)
    frames = python_frames(phi.run, "masked_select", second, second)
    assert set(frames) == {"device_of", "shape_of", "dtype_of", "needs_copy", "<lambda>"}


def outcome(run, op, inputs, attrs):
    try:
        return run(op, *inputs, **attrs)
    except phi.PhiError as error:
        return type(error), str(error)


def random_call(rng, op):
    """A call that is about as likely to be valid as to be wrong in some way."""
    base = [rng.choice([0, 1, 2, 2, 3]) for _ in range(rng.randrange(4))]

    def shape():
        sizes = [rng.choice([size] * 6 + [1, rng.randrange(4)]) for size in base]
        return rng.choice([sizes, sizes, sizes[1:], sizes[:-1], sizes[:1], [*sizes[:1], 1]])

    dtype = rng.choice(["float32", "bool", "complex64", "uint8"])
    base = base or [2] * (rng.random() < 0.7)
    by_name = {"mask": "bool", "condition": "bool", "index": "int64", "ids": "int64"}
    inputs = [np.zeros(shape(), by_name.get(name, dtype)) for name in schemas[op].inputs]
    if schemas[op].traits.kinds == "f":  # an op along edges
        for at, name in enumerate(schemas[op].inputs):
            if name.endswith(("sources", "targets", "index", "ids")):
                inputs[at] = np.zeros(base[:1] if rng.random() < 0.9 else shape(), "int64")
            elif rng.random() < 0.9:
                inputs[at] = np.zeros(inputs[at].shape, "float32")
        if schemas[op].optional and rng.random() < 0.3:
            inputs[-1:] = rng.choice([[], [None]])
    if schemas[op].traits.is_variadic and rng.random() < 0.5:
        inputs.append(np.zeros(shape()))
    if rng.random() < 0.2:
        inputs[-1] = rng.choice([True, 1, 300, 0.5])
    integers = [0, 0, 1, 2, -1, -2, -5, np.int8(1), np.uint64(2**63), 2**70, True, 1.0, None]
    choices = {
        "mode": ["raise", "clip", "fill", "fill", "wrap", None],
        "reduce": ["set", "add", "min", "max", "mean", "sum"],
        "exact": [True, False, np.True_, 1],
        "needs": [(True, False), (False, False), [True, True], (1, 0), (True,)],
        "fill_value": [0, 1, -1, 256, 0.5, 1j, np.float32(2), np.True_, "0", None],
        "axis": [*integers, (), (0,), (0, -1), (1, 0), (0, 0), [0]],
        **{f"return_{name}": [True, True, False, 1] for name in ("index", "inverse", "counts")},
    }
    given = [
        name for name, value in schemas[op].attrs.items() if value is ... or rng.random() < 0.5
    ]
    return inputs, {name: rng.choice(choices.get(name, integers)) for name in given}


@pytest.mark.parametrize("op", CHECKED_OPS)
def test_a_native_check_agrees_with_the_python_one(op):
    def show(ctx, *inputs, **attrs):
        if inputs[0] is inputs[-1] and attrs.get("mode") == "clip":
            return np.zeros(1, inputs[0].dtype)  # `segment_reduce` is finding a default size
        return repr(([(x.shape, x.dtype) for x in inputs if x is not None], attrs))

    phi.register_kernel(op, "cpu", "all")(show)
    rng, passed = random.Random(op), 0
    for _ in range(3000):
        inputs, attrs = random_call(rng, op)
        expected = outcome(python_run, op, inputs, attrs)
        assert outcome(phi.run, op, inputs, attrs) == expected, (inputs, attrs)
        passed += isinstance(expected, str)
    assert 10 < passed < 2950


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_numbers_convert_as_they_do_in_python(dtype):
    rng = random.Random(0)
    integers = [sign * 2**bits + step for bits in range(66) for sign in (1, -1) for step in (-1, 0)]
    # Ties between two 16-bit floats, their neighbours, and the edges of the subnormals.
    ties = [(2 * rng.randrange(2**11) + 1) * 2.0 ** rng.randint(-150, 130) for _ in range(600)]
    ties += [(2 * rng.randrange(2**11) + 1) * 2.0 ** rng.randint(-30, 5) for _ in range(600)]
    floats = [math.nextafter(tie, to) for tie in ties for to in (0, tie, math.inf)]
    floats += [0.0, 65519.9, 65520.0, 1e300, 5e-324, math.inf, math.nan]
    floats += struct.unpack("d", struct.pack("Q", 0x7FFC_1234_0000_0000))
    others = [True, 1.5 - 2j, 1e300j, np.True_, np.int8(-3), np.uint64(2**63), np.float32(0.1)]
    others += [np.complex64(1j), ml_dtypes.bfloat16(3), np.longdouble(1), np.longlong(2)]
    x = np.zeros(1, dtype)
    for value in [*integers, *floats, *(-one for one in floats), *others]:
        # A list takes the call to Python, where NumPy converts the number.
        expected = outcome(python_run, "where", ([False], x, value), {})
        found = outcome(phi.run, "where", (np.array([False]), x, value), {})
        if isinstance(expected, tuple):
            assert found == expected
        else:
            assert found.tobytes() == expected.tobytes(), value


def test_a_check_that_changes_its_input_cannot_mislead_the_kernel():
    x = np.ones(4)

    def check(spec):
        x.shape = (2, 2)
        return {"x": "float32"} if spec.shape == (2, 2) else None

    phi.define_op("op", inputs=["x"], check=check)
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x: (x.shape, x.dtype.name))
    assert phi.run("op", x) == ((2, 2), "float32")


def test_a_kernel_that_calls_itself_meets_the_recursion_limit():
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x: phi.run("op", x))
    with pytest.raises(RecursionError):
        phi.run("op", np.ones(1))
    assert sys.getrecursionlimit() >= 1000 and phi.where_index(np.ones(1)).tolist() == [[0]]


def test_the_process_may_end_while_daemon_threads_are_in_python_kernels():
    code = """
        import threading, time
        import numpy as np, phi_lite as phi

        phi.register_kernel("nap", "cpu", "all")(lambda ctx, x: time.sleep(1e-4))
        def work():
            while True:
                phi.run("nap", np.ones(1))
        for _ in range(8):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
        print("ended")
    """
    assert run_python(code).stdout == "ended\n"


def test_the_process_may_end_while_daemon_threads_are_raising_a_kernels_error():
    code = """
        import threading, time
        import numpy as np, phi_lite as phi

        is_raising = threading.Event()
        def slow_to_make(*facts, sleep=time.sleep):
            is_raising.set()
            while True:
                sleep(0.01)
        phi.OutOfRangeError.at = slow_to_make

        class SlowToEnd:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        time.kept = SlowToEnd()

        inputs = np.ones(3), np.array([[7]])
        threading.Thread(target=phi.gather_nd, args=inputs, daemon=True).start()
        is_raising.wait()
        print("ended")
    """
    # The debug allocator aborts if the kernel's unfinished result is freed without the GIL.
    assert run_python(code, env={"PYTHONMALLOC": "debug"}).stdout == "ended\n"


def test_a_call_in_the_middle_of_a_registration_does_not_keep_the_old_kernel(monkeypatch):
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x: "old")
    phi.define_op("op", inputs=["x"], check=lambda x: None)
    assert phi.run("op", np.ones(1)) == "old"
    caller = threading.Thread(target=phi.run, args=("op", np.ones(2)))

    def let_the_caller_in():
        if caller.ident is None:
            caller.start()
            caller.join(0.3)  # it ends up waiting for the table's lock

    monkeypatch.setattr(table, "_cache_clearers", [let_the_caller_in, *table._cache_clearers])
    phi.register_kernel("op", "cpu", "all", priority=1)(lambda ctx, x: "new")
    caller.join()
    assert phi.run("op", np.ones(2)) == "new"


def test_an_address_in_a_cached_key_is_not_free_for_another_object():
    phi.define_op("op", inputs=["x"], attrs={"value": None}, check=lambda x, value: None)
    phi.register_kernel("op", "cpu", "all")(lambda ctx, x, value: None)
    value = type("Value", (list,), {})()
    kind = weakref.ref(type(value))
    phi.run("op", np.ones(1), value=value)
    del value
    gc.collect()
    assert kind() is not None


def test_a_backend_may_give_its_sizes_as_numpy_integers():
    class Sized(ToyBackend):
        def shape_of(self, array):
            return tuple(map(np.int64, array.shape))

    phi.register_backend(Sized())
    with phi.options(fallback="allow"):
        rows, _ = phi.where_index_static(phi.to_tensor([False, True, False], "toy"), size=2)
    assert rows.values.tolist() == [[1], [3]]


def test_an_adapter_need_not_be_true(run):
    class Empty(phi.Adapter):
        name, interface_version = "empty", 1

        def __len__(self):
            return 0

        def owns(self, value):
            return isinstance(value, slice)

        def unwrap(self, array):
            return array.stop

        def wrap(self, array, like):
            return slice(array)

    phi.register_adapter(Empty())
    assert run("where_index", slice(np.array([0, 1]))).stop.tolist() == [[1]]


def test_the_module_refuses_calls_before_phi_lite_is_imported():
    code = "from phi_lite_registry import _dispatch; _dispatch.run('where_index', 1)"
    assert "Import phi_lite instead" in run_python(code, check=False).stderr
