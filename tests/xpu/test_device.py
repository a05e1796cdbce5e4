"""Memory, the stream, the clock and `simulate`."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.processes import run_python

import phi_lite as phi
import phi_lite_xpu as xpu


def test_an_array_describes_itself_and_hides_its_values():
    x = phi.to_tensor(np.zeros((2, 3), "float32"), "XPU:1")
    assert (x.shape, x.dtype, x.ndim, x.size, x.nbytes) == ((2, 3), "float32", 2, 6, 24)
    assert len(x) == 2
    assert repr(x) == "<xpu array: shape (2, 3), float32, in GM of xpu:1>"
    for read in np.asarray, pickle.dumps, copy.copy:
        with pytest.raises(TypeError, match="to_numpy"):
            read(x)


def test_copies_share_nothing_with_the_host():
    source = np.array([1, 2])
    x = phi.to_tensor(source, "xpu")
    source[0] = 9
    phi.to_numpy(x)[1] = 9
    assert phi.to_numpy(x).tolist() == [1, 2]


def test_devices_have_separate_memory_which_the_last_reference_frees():
    x = phi.to_tensor(np.zeros(100, "int8"), "xpu:1")
    alias = x
    del x
    assert (xpu.memory_stats("xpu").gm_used, xpu.memory_stats("xpu:1").gm_used) == (0, 100)
    del alias
    assert xpu.memory_stats(phi.Place("xpu", 1)).gm_used == 0


def test_a_free_is_queued_behind_the_launches_that_use_the_array():
    count = phi.count_nonzero(phi.to_tensor([True, True, False], "xpu"))
    assert xpu.memory_stats().gm_used == 8
    assert phi.to_numpy(count) == 2


def test_scratch_spills_to_gm_and_comes_back_on_error(run_kernel):
    inside = []

    def kernel(ctx, x):
        with ctx.scratch() as scratch:
            held = [scratch.alloc_l3_or_gm(size, "uint8") for size in (60, 41, 40)]
            inside.append(xpu.memory_stats())
            raise KeyError(held)

    with xpu.simulate(l3_bytes=100):
        x = phi.to_tensor([True], "xpu")
        with phi.trace() as trace, pytest.raises(KeyError):
            run_kernel(kernel, x)
        assert (inside, xpu.memory_stats()) == ([(100, 42)], (0, 1))
    taken = [(event.name, event.nbytes) for event in trace.events if event.kind == "alloc"]
    assert taken == [("l3", 60), ("gm", 41), ("l3", 40)]


def test_gm_has_a_limit():
    with xpu.simulate(gm_bytes=100):
        x = phi.to_tensor(np.ones(100, bool), "xpu")
        with pytest.raises(phi.OutOfMemoryError, match=r"xpu:0 cannot allocate 800 bytes.* 0 of"):
            phi.where_index(x)
        assert xpu.memory_stats() == (0, 100)


def test_the_host_backs_only_what_is_written(run_kernel):
    @xpu.routine
    def round_trip(huge, out):
        huge[huge.size - 1] = 7
        out[0] = huge[huge.size - 1]

    def kernel(ctx, x):
        out, huge = ctx.empty(1, "int64"), ctx.empty(2**31 - 3, "int64")
        assert xpu.memory_stats().gm_used == 16 * 2**30 - 4
        with pytest.raises(phi.OutOfMemoryError):
            ctx.empty(5, "uint8")
        xpu.check(round_trip(ctx.stream, huge, out))
        return out

    assert phi.to_numpy(run_kernel(kernel)).tolist() == [7]


def test_a_negative_size_is_refused(run_kernel):
    with pytest.raises(phi.InvalidArgumentError, match="0 or more"):
        run_kernel(lambda ctx, x: ctx.empty((-1, 4), "int8"))


def test_a_queue_that_nobody_waits_for_is_bounded(run_kernel):
    ran = []

    @xpu.routine
    def note(number):
        ran.append(number)

    def kernel(ctx, x):
        for number in range(3000):
            xpu.check(note(ctx.stream, number))
        assert 3000 - 1024 <= len(ran) < 3000
        ctx.stream.synchronize()

    run_kernel(kernel)
    assert ran == list(range(3000))


def test_the_clock_follows_latency_and_bandwidth():
    second = 10**9
    slow = dict(memory_bandwidth=4, link_bandwidth=2, launch_latency_ns=7, link_latency_ns=3)
    with xpu.simulate(**slow), phi.trace() as trace:
        phi.where_index(phi.to_tensor([0, 1, 1], "xpu", "int32"))
    upload, count, wait, download, where = (event for event in trace.events if event.modelled)
    assert upload.duration_ns == 3 + 12 // 2 * second
    assert count.duration_ns == 7 + (12 + 4) // 4 * second
    assert download.duration_ns == 3 + 4 // 2 * second
    assert where.duration_ns == 7 + (12 + 16) // 4 * second
    for earlier, later in (upload, count), (count, download), (wait, download), (download, where):
        assert earlier.start_ns + earlier.duration_ns == later.start_ns


def test_the_default_link_is_16_gigabytes_a_second():
    with phi.trace() as trace:
        phi.to_tensor(np.zeros(160_000, "uint8"), "xpu")
    assert [event.duration_ns for event in trace.events if event.kind == "copy"] == [20_000]


def test_arrays_belong_to_one_machine():
    outer = phi.to_tensor([1], "xpu")
    with xpu.simulate(devices=3):
        inner = phi.to_tensor([2], "xpu:2")
        assert xpu.memory_stats().gm_used == 0
        with pytest.raises(phi.DeviceError, match="an outer machine"):
            phi.count_nonzero(outer)
    for use in phi.to_numpy, phi.count_nonzero:
        with pytest.raises(phi.DeviceError, match="has ended"):
            use(inner)
    assert phi.to_numpy(outer).tolist() == [1]
    with pytest.raises(phi.InvalidArgumentError, match="has 2 device"):
        phi.to_tensor([1], "xpu:2")


@pytest.mark.parametrize(
    "setting",
    [{"devices": 0}, {"l3_bytes": -1}, {"gm_bytes": 1.5}, {"link_bandwidth": float("nan")}],
)
def test_simulate_refuses(setting):
    with pytest.raises(phi.InvalidArgumentError, match=f"simulate: {next(iter(setting))} must"):
        xpu.simulate(**setting)


@pytest.mark.parametrize("place", ["cpu", "xpu:2", 0])
def test_memory_stats_refuses(place):
    with pytest.raises(phi.InvalidArgumentError, match="'xpu:0' to 'xpu:1'"):
        xpu.memory_stats(place)


def test_threads_share_a_device():
    def find(position):
        return phi.to_numpy(
            phi.where_index(phi.to_tensor(np.arange(200) == position, "xpu"))
        ).item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(find, range(200))) == list(range(200))
    assert xpu.memory_stats() == (0, 0)


def test_it_may_be_imported_first_and_exits_in_silence():
    done = run_python("""
        import phi_lite_xpu, phi_lite as phi
        pending = phi.where_index(phi.to_tensor([True], "xpu"))
        print(pending.shape)
    """)
    assert (done.stdout, done.stderr) == ("(1, 1)\n", "")
