"""The pool that keeps the memory of large NumPy results."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name
from support.processes import run_python

import phi_lite as phi

MIB = 1 << 20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PRELUDE = """
        import os, re, resource, time, numpy as np, phi_lite as phi
        from numpy._core.multiarray import get_handler_name

        def filled(mib, value=1):
            return phi.where(np.broadcast_to(True, mib << 20), np.full(1, value, "uint8"), 0)

        def resident_mib():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20

        def mib_of(field, file="status"):
            text = open("/proc/self/" + file).read()
            return int(re.search(field + r":\\s*(\\d+)", text)[1]) >> 10

        filled(1)
        before = resident_mib()
"""


def filled(nbytes, value=1):
    return phi.where(np.broadcast_to(True, nbytes), np.full(1, value, "uint8"), 0)


def test_a_freed_block_is_reused_and_a_live_one_is_not():
    first = filled(8 * MIB, 1)
    address = first.ctypes.data
    view = first[5:]
    del first
    second = filled(8 * MIB, 2)
    assert np.all(view == 1) and np.all(second == 2)
    del view
    assert filled(8 * MIB - 1000).ctypes.data == address


def test_only_our_large_results_use_the_pool():
    assert get_handler_name(filled(8 * MIB)) == "phi_lite_pool"
    assert get_handler_name(filled(MIB)) == "default_allocator"
    assert get_handler_name(np.empty(8 * MIB)) == "default_allocator"


@pytest.mark.parametrize("size", [0, 10, 5 * MIB, 20 * MIB])
def test_a_result_owns_its_data_and_can_be_resized(size):
    result = filled(8 * MIB, 7)
    assert result.flags.owndata and result.base is None
    result.resize(size, refcheck=False)
    assert np.all(result[: 8 * MIB] == 7) and not result[8 * MIB :].any()


def test_tracemalloc_sees_a_result_come_and_go():
    tracemalloc.start()
    try:
        result = filled(8 * MIB)
        held, _ = tracemalloc.get_traced_memory()
        del result
        assert held - tracemalloc.get_traced_memory()[0] >= 8 * MIB
    finally:
        tracemalloc.stop()


def test_threads_never_share_a_block():
    def work(value):
        return all(np.all(filled(4 * MIB + value, value) == value) for _ in range(20))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(1, 5)))


@on_linux
def test_idle_extra_memory_is_bounded_and_then_given_back():
    code = """
        results = [filled(mib) for mib in range(8, 24)]
        del results
        assert resident_mib() - before <= 64 + 8
        deadline = time.monotonic() + 30
        while resident_mib() - before > 8:
            assert time.monotonic() < deadline
            time.sleep(0.1)
    """
    run_python(PRELUDE + code, env={"PHI_LITE_POOL_MB": "64"})


@on_linux
def test_large_scratch_is_extra_memory_that_is_kept_and_then_given_back():
    code = """
        ids = np.arange(3 << 20)[::-1] % 1000
        before = resident_mib()
        assert phi.gather_reduce(np.ones(1000), ids, ids, size=1000).sum() == len(ids)
        assert resident_mib() - before >= 32
        deadline = time.monotonic() + 30
        while resident_mib() - before > 8:
            assert time.monotonic() < deadline
            time.sleep(0.1)
    """
    run_python(PRELUDE + code)


@on_linux
@pytest.mark.parametrize("limit", ["0", "7"])
def test_a_result_over_the_bound_is_not_pooled(limit):
    code = """
        print(get_handler_name(filled(8)))
    """
    done = run_python(PRELUDE + code, env={"PHI_LITE_POOL_MB": limit})
    assert done.stdout.strip() == "default_allocator"


@on_linux
def test_a_forked_child_keeps_live_results_and_gives_back_extra_memory():
    code = """
        live = filled(8, 3)
        before = resident_mib()
        filled(64)
        if os.fork() == 0:
            is_right = np.all(filled(64, 4) == 4) and np.all(live == 3)
            deadline = time.monotonic() + 30
            while resident_mib() - before > 32 and time.monotonic() < deadline:
                time.sleep(0.1)
            os._exit(0 if is_right and time.monotonic() < deadline else 1)
        assert os.wait()[1] == 0 and np.all(live == 3) and np.all(filled(64, 5) == 5)
    """
    run_python(PRELUDE + code)


@on_linux
@pytest.mark.parametrize("nbytes", [4 * MIB, 4 * MIB + 1, 5 * MIB])
def test_results_take_no_extra_memory_for_rounding(nbytes):
    code = f"""
        mask, one = np.broadcast_to(True, {nbytes}), np.ones(1, "uint8")
        results = [phi.where(mask, one, 0) for _ in range(40)]
        print(resident_mib() - before)
    """
    assert int(run_python(PRELUDE + code).stdout) <= 40 * nbytes // MIB + 8


@on_linux
def test_the_system_may_reclaim_idle_extra_memory():
    code = """
        def charged():
            return mib_of("Anonymous", "smaps_rollup") - mib_of("LazyFree", "smaps_rollup")

        at_first = charged()
        for mib in 16, 28, 49, 84:
            filled(mib)
        print(charged() - at_first)
    """
    assert int(run_python(PRELUDE + code).stdout) < 16


@on_linux
def test_a_block_that_the_system_reclaimed_is_reused_whole():
    code = """
        import ctypes
        address = ctypes.c_void_p(filled(8).ctypes.data)
        ctypes.CDLL(None).madvise(address, ctypes.c_size_t(8 << 20), 21)  # MADV_PAGEOUT
        print(filled(8, 5).sum(), filled(8, 6).sum())
    """
    assert run_python(PRELUDE + code).stdout.split() == [str(40 * MIB), str(48 * MIB)]


@on_linux
@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", "VmSize"), ("RLIMIT_DATA", "VmData")])
@pytest.mark.parametrize("earlier", ["pass", "filled(100)", "held = filled(100)"])
def test_under_ulimit_no_extra_memory_is_kept(limit, field, earlier):
    code = f"""
        with phi.options(threads=1):
            filled(8)
            room = mib_of("{field}") + 300 << 20
            {earlier}
            resource.setrlimit(resource.{limit}, (room, room))
            held = None
            for _ in range(2):
                print(filled(150).sum() >> 20, np.ones(250 << 20, "uint8").sum() >> 20)
    """
    assert run_python(PRELUDE + code).stdout.split() == ["150", "250"] * 2


@on_linux
def test_under_ulimit_threads_take_no_extra_memory():
    code = """
        room = mib_of("VmSize") + 100 << 20
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        with phi.options(threads=16):
            print(filled(16).sum() >> 20, np.ones(90 << 20, "uint8").sum() >> 20)
    """
    assert run_python(PRELUDE + code, env={"OPENBLAS_NUM_THREADS": "1"}).stdout == "16 90\n"


@on_linux
@pytest.mark.parametrize("setting", ["0", "1"])
def test_huge_pages_are_optional_and_no_advice_outlives_a_call(setting):
    pytest.importorskip("torch")
    mode = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    if not mode.exists() or "[madvise]" not in mode.read_text():
        pytest.skip("this system does not go by advice on huge pages")
    code = """
        import torch

        def advised():
            return len(re.findall("VmFlags.* hg", open("/proc/self/smaps").read()))

        mask, at_first = torch.ones(2**21, dtype=torch.bool), advised()
        results = [phi.where_index(mask) for _ in range(4) if len(phi.where_index(mask))]
        left = advised() - at_first
        results.append(filled(8))  # the pool's memory is its own, and keeps its advice
        print(left, mib_of("AnonHugePages", "smaps_rollup"))
    """
    env = {"NUMPY_MADVISE_HUGEPAGE": setting, "THP_MEM_ALLOC_ENABLE": "0"}
    advised, huge_mib = map(int, run_python(PRELUDE + code, env=env).stdout.split())
    assert advised == 0
    assert setting == "1" or huge_mib == 0  # with 1, the system may have none to give


def test_doctor_reports_a_bound_that_is_not_a_number():
    code = "from phi_lite._cli import variables; print(dict(variables.problems([])))"
    assert "'1GB' is not a whole number" in run_python(code, env={"PHI_LITE_POOL_MB": "1GB"}).stdout
