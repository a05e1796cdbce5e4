"""What the graphs cost, and that building them does no work."""

import numpy as np
import pytest
from support.chunked import OPS, assert_same, outputs_of, volume
from support.processes import run_python

import phi_lite as phi

dask = pytest.importorskip("dask", reason="Dask is not installed")
da = pytest.importorskip("dask.array", reason="Dask is not installed")


def call(op, x):
    """The op's first output on the float volume `x`."""
    mask = x > 0.5
    inputs = {
        "where_index": [x],
        "count_nonzero": [x],
        "masked_select": [x, mask],
        "boolean_mask": [x, mask],
        "where": [mask, x, np.zeros(x.shape[-1], "float16")],
        "where_grad": [mask, x],
        "gather_nd": [x, x[..., None].astype("uint64") * np.zeros(3, "uint64")],
        "nonzero": [x],
        "compress": [mask, x, mask],
        "take": [x, x[:, 0, 0].astype("uint64")],
        "segment_reduce": [x, x[:, 0, 0].astype("uint64")],
        "unique": [x],
    }
    attrs = {"segment_reduce": {"size": 5}, "unique": {"return_inverse": True}}.get(op, {})
    return outputs_of(phi.run(op, *inputs[op], **attrs))[0]


def largest_task(lazy):
    """The most bytes that one task takes in."""
    from dask.callbacks import Callback
    from dask.sizeof import sizeof

    sizes = []

    def measure(key, graph, state):
        sizes.append(sum(sizeof(state["cache"][one]) for one in state["dependencies"][key]))

    with Callback(pretask=measure):
        dask.compute(*lazy.to_delayed(optimize_graph=False).ravel(), optimize_graph=False)
    return max(sizes)


def test_kernels_list_without_importing_dask():
    run_python("""
        import sys
        import phi_lite as phi

        assert len(phi.kernels(backend="dask")) == 15
        try:
            phi.where_index(object())  # asks every backend whether it owns this
        except phi.InvalidArgumentError:
            pass
        assert "dask" not in sys.modules
    """)


def test_without_dask_the_error_says_what_to_install():
    code = (
        "import sys; sys.modules['dask'] = None; import phi_lite; phi_lite.to_tensor([1], 'dask')"
    )
    assert "pip install 'phi-lite[dask]'" in run_python(code, check=False).stderr


@pytest.mark.parametrize("op", OPS)
def test_building_computes_nothing(op):
    def refuse(*args, **kwargs):
        raise AssertionError("a graph was computed")

    with dask.config.set(scheduler=refuse):
        assert isinstance(call(op, da.ones((4, 4, 4), chunks=2)), da.Array)


@pytest.mark.parametrize("op", OPS)
def test_task_names_depend_on_the_call_alone(op):
    def names():
        return set(call(op, da.ones((4, 4, 4), chunks=2)).dask)

    assert names() == names()
    with phi.options(threads=2):
        changed = names()
    assert changed != names()


def test_task_names_are_the_same_in_another_process():
    code = """
        import dask.array as da, phi_lite as phi
        x = da.ones((4, 4), chunks=2)
        print(phi.masked_select(x, True).name, phi.gather_nd(x, phi.where_index(x)).name)
    """
    first, second = (run_python(code, env={"PYTHONHASHSEED": seed}).stdout for seed in "12")
    assert first == second != ""


def test_calls_that_differ_in_one_bit_do_not_share_tasks():
    x = da.zeros(2, chunks=1, dtype="float32")
    values = np.array([0, 1 << 31, 0x7FC00000, 0x7FC00001], "uint32").view("float32")
    filled = [phi.gather_nd(x, [5], mode="fill", fill_value=value) for value in values]
    chosen = [phi.where(False, x, value)[0] for value in values]
    assert_same(np.array(dask.compute(*filled)), values)
    assert_same(np.array(dask.compute(*chosen)), values)


@pytest.mark.parametrize("op", OPS)
def test_ten_times_the_chunks_take_about_ten_times_the_tasks(op):
    rows = 32 if op == "take" else 8  # both gathers start from 16 owners
    small, large = (len(call(op, da.ones((n, 4, 4), chunks=2)).dask) for n in (rows, 10 * rows))
    rounds = 2 if op in ("gather_nd", "take") else 1  # 160 owners need another round of exchange
    assert large <= 11 * rounds * small


@pytest.mark.parametrize("op", ["where_index", "masked_select", "gather_nd"])
def test_columns_do_not_take_a_task_for_each_pair_of_chunks(op):
    columns = da.ones((512, 16, 32), chunks=(512, 1, 1))
    assert len(call(op, columns).dask) < 80 * columns.npartitions


@pytest.mark.parametrize("op", ["where_index", "masked_select", "boolean_mask", "gather_nd"])
def test_no_task_gathers_a_whole_input(op):
    x, _ = volume((4096, 8, 8))
    lazy = da.from_array(x, (4096, 1, 1))
    if op == "gather_nd":
        rows = np.random.default_rng(0).integers(0, x.shape, (x.size // 4, 3), "int32")
        result = phi.gather_nd(lazy, da.from_array(rows, (len(rows) // 32, 3)))
    else:
        result = call(op, lazy)
    assert largest_task(result) < x.nbytes / 4


@pytest.mark.parametrize("hot_share", [0, 0.9])
def test_many_slots_take_no_large_task_and_none_for_each_pair_of_chunks(hot_share):
    rng, count = np.random.default_rng(0), 2**14
    values, _ = volume((count, 32))
    ids = rng.integers(0, count, count) * (rng.random(count) >= hot_share)
    with dask.config.set({"array.chunk-size": 1}):
        result = phi.segment_reduce(da.from_array(values, (128, 32)), ids, size=count, reduce="max")
    assert result.npartitions >= 128
    assert len(result.dask) < 30 * 128
    assert largest_task(result) < values.nbytes / 4
    expected = np.zeros_like(values)
    np.maximum.at(expected, ids, values)
    assert_same(result, expected)


def test_a_gather_at_known_places_reads_only_their_chunks():
    read = set()

    def load(block_id=None):
        read.add(block_id)
        return np.full((10, 10), 10 * block_id[0] + block_id[1])

    x = da.map_blocks(load, chunks=((10,) * 10,) * 2, meta=np.empty((0, 0), "int64"))
    assert phi.gather_nd(x, [[95, 12], [3, -1], [90, 10]]).compute().tolist() == [91, 9, 91]
    assert read == {(9, 1), (0, 9)}


def test_wide_rows_are_gathered_into_chunks_of_the_configured_size():
    with dask.config.set({"array.chunk-size": 8000}):
        result = phi.gather_nd(da.ones((10, 100), chunks=(5, 100)), da.zeros((50, 1), dtype=int))
    assert result.chunks == ((10,) * 5, (100,))


def test_options_count_at_the_call_and_not_at_compute():
    (kernel,) = phi.kernels("where_index", "dask")
    with phi.options(variant="reference"):
        lazy = phi.where_index(da.arange(3, chunks=2))
    with phi.options(kernel=kernel), phi.trace() as trace:
        assert lazy.compute().tolist() == [[1], [2]]
    ran = [event.kernel for event in trace.events if event.kind == "dispatch"]
    assert [(one.backend, one.variant) for one in ran] == [("cpu", "reference")] * 2


def test_a_numpy_input_is_read_at_the_call():
    x = np.arange(4)
    result = phi.masked_select(x, da.ones(4, dtype=bool, chunks=2))
    x[:] = 0
    assert result.compute().tolist() == [0, 1, 2, 3]


def test_a_broadcast_numpy_input_is_not_expanded():
    shape = (2**20, 2**20)
    x = np.broadcast_to(np.float32(7), shape)
    result = phi.where(da.ones(shape, dtype=bool, chunks=((1, shape[0] - 1), -1)), x, 0)
    assert_same(result.blocks[0], x[:1])
