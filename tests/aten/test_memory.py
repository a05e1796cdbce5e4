"""Under `accelerate`, large CPU tensors come from the pool."""

import random
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.processes import run_python

import phi_lite as phi

MIB = 1 << 20
PRELUDE = """
import os, re, resource, sys, time, torch, phi_lite as phi

def filled(mib, value=1):
    return torch.full((int(mib * 2**20),), value, dtype=torch.uint8)

def mib_of(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

filled(1).sum()
run = phi.accelerate()
before = mib_of("VmRSS")
"""


def output_of(code, **env):
    return run_python(PRELUDE + textwrap.dedent(code), env=env).stdout.split()


@pytest.mark.parametrize(("limit", "is_reused"), [("", True), ("0", False)])
def test_freed_memory_serves_other_sizes(limit, is_reused):
    code = """
        filled(200)
        at_first = faults()
        halves = [filled(mib) for mib in (60, 41, 90)]
        del halves
        filled(195)
        print(faults() - at_first)
    """
    (faults,) = output_of(code, PHI_LITE_POOL_MB=limit, NUMPY_MADVISE_HUGEPAGE="0")
    assert (int(faults) < 5000) == is_reused  # fresh memory would take 98,816


def test_the_peak_is_within_a_tenth_and_memory_goes_back():
    code = """
        import random
        random.seed(0)
        live, most = [], 0
        for scale in *range(1, 12), *range(12, 0, -1):
            for _ in range(25):
                if len(live) == 12:
                    live.pop(random.randrange(12))
                live.append(filled(scale * random.uniform(0.1, 6)))
                most = max(most, sum(map(len, live)) >> 20)
        print(most, mib_of("VmHWM") - before)
        live.clear()
        deadline = time.monotonic() + 30
        while mib_of("VmRSS") - before > 16:
            assert time.monotonic() < deadline
            time.sleep(0.1)
    """
    most_live, peak = map(int, output_of(code))
    assert peak <= 1.1 * most_live


def test_gaps_between_blocks_go_back_before_a_new_peak_and_after_a_pause():
    code = """
        def every_fourth():
            return [filled(0.5, value % 256) for value in range(600)][::4]

        kept = every_fourth()
        large = filled(220)
        print(mib_of("VmHWM") - before)
        del large
        kept += every_fourth()
        deadline = time.monotonic() + 30
        while mib_of("VmRSS") - before > 150 + 32:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert all(one.eq(4 * (at % 150) % 256).all() for at, one in enumerate(kept))
    """
    (peak,) = output_of(code)
    assert int(peak) <= 1.1 * 300  # with the gaps it would be 520


def test_idle_memory_makes_room_for_shared_memory():
    code = """
        weights = [filled(8) for _ in range(50)]
        for one in weights:
            one.share_memory_()
        print(mib_of("VmHWM") - before)
    """
    (peak,) = output_of(code)
    assert int(peak) <= 400 + 0.1 * (400 + 200)  # PyTorch itself holds over 200 MiB


def test_a_loop_takes_no_fresh_memory_from_the_pool_or_from_malloc():
    code = """
        import ctypes
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p

        def step():
            tensors = [filled(mib) for mib in (3, 0.3, 20, 7)]
            del tensors[::2]
            tensors.append(filled(24))
            scratch = [ctypes.c_void_p(libc.malloc(8 << 20)) for _ in range(3)]
            for one in scratch:
                ctypes.memset(one, 1, 8 << 20)
            for one in scratch:
                libc.free(one)

        step(), step()
        at_first = faults()
        for _ in range(10):
            step()
        print(faults() - at_first)
    """
    (faults,) = output_of(code, NUMPY_MADVISE_HUGEPAGE="0")
    assert int(faults) < 2000  # the scratch memory of one step has 6,144 pages


def test_four_data_loader_workers_peak_within_a_tenth_of_plain_pytorch():
    code = """
        class Images(torch.utils.data.Dataset):
            def __len__(self):
                return 128

            def __getitem__(self, at):
                side = 300 + at * 37 % 200
                image = torch.full((3, side, side), at, dtype=torch.uint8).float()
                return (image - 1)[:, :300, :300].contiguous(), mib_of("VmHWM")

        weights = filled(100)
        filled(100)
        loader = torch.utils.data.DataLoader(Images(), 8, num_workers=4)
        peaks = [int(peak[-1]) for _, peak in loader]
        print(mib_of("VmHWM"), sum(peaks[-4:]))
    """
    plain, ours = (output_of(code, PHI_LITE_POOL_MB=limit) for limit in ("0", ""))
    assert all(int(a) <= 1.1 * int(b) for a, b in zip(ours, plain, strict=True)), (ours, plain)


def test_forks_while_other_threads_allocate():
    code = """
        import threading

        def churn(value):
            while not done.is_set():
                assert filled(0.1 + value, value)[-1] == value

        done = threading.Event()
        threads = [threading.Thread(target=churn, args=(value,)) for value in (0, 5)]
        [one.start() for one in threads]
        for _ in range(20):
            if os.fork() == 0:
                os._exit(int(filled(6, 3).sum() != 18 << 20))
            print(os.wait()[1])
        done.set()
    """
    assert output_of(code, OMP_NUM_THREADS="1") == ["0"] * 20


def test_a_read_just_past_a_tensor_does_not_fault():
    code = """
        import ctypes
        tensor = filled(4)
        print(len(ctypes.string_at(tensor.data_ptr() + len(tensor), 64)))
    """
    assert output_of(code) == ["64"]


@pytest.mark.parametrize("earlier", ["pass", "filled(200)", "held = filled(200)"])
def test_a_program_that_just_fits_under_ulimit(earlier):
    code = f"""
        room = mib_of("VmSize") + 330 << 20
        {earlier}
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        held = None
        print(filled(300)[-1].item(), len(bytearray(300 << 20)) >> 20)
    """
    assert output_of(code, OMP_NUM_THREADS="1") == ["1", "300"]


def test_a_forked_child_keeps_tensors_but_no_idle_memory():
    code = """
        live = filled(8, 3)
        filled(300)
        if os.fork() == 0:
            live += 1
            is_right = filled(20, 5).min() == 5 and live.min() == 4
            os._exit(0 if is_right and mib_of("VmRSS") - before < 100 else 1)
        print(os.wait()[1], live.max().item())
    """
    assert output_of(code, OMP_NUM_THREADS="1") == ["0", "3"]


def test_threads_never_share_a_block():
    def work(value):
        sizes, live = random.Random(value), []
        for _ in range(150):
            live.append(torch.full((sizes.randrange(3 * MIB),), value, dtype=torch.uint8))
            if len(live) > 5 and not live.pop(sizes.randrange(6)).eq(value).all():
                return False
        return True

    with phi.accelerate(), ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(1, 5)))


def test_tensors_outlive_the_block_and_can_be_resized_and_shared():
    expected = torch.arange(MIB)
    with phi.accelerate():
        grown, shared, lazy = torch.arange(MIB), torch.arange(MIB), torch.arange(MIB)._lazy_clone()
        grown.resize_(2 * MIB)
    assert grown.resize_(3 * MIB)[:MIB].equal(expected) and grown.data_ptr() % 64 == 0
    assert shared.share_memory_().equal(expected) and lazy.add_(0).equal(expected)


def test_onednn_frees_what_it_got_before_and_during_the_block():
    code = """
        run.stop()
        run = phi.accelerate()
        during = torch.ones(1000, 1000).to_mkldnn()
        run.stop()
        after = torch.ones(1000, 1000).to_mkldnn()
        print((during + after).to_dense().sum().item())
        del during, after
    """
    assert output_of(code) == ["2000000.0"]


def test_the_profiler_sees_the_same_memory_events():
    def events():
        with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
            torch.empty(5 * MIB + 1, dtype=torch.uint8)
        found = [(event.name, event.cpu_memory_usage) for event in profile.events()]
        return [one for one in found if one[1]]  # with CUDA, the profiler has events of its own

    expected = events()
    with phi.accelerate():
        assert events() == expected and ("aten::empty", 5 * MIB + 1) in expected


def test_running_out_of_memory_is_pytorchs_error():
    with phi.accelerate(), pytest.raises(RuntimeError, match="DefaultCPUAllocator: can't alloc"):
        torch.empty(1 << 60, dtype=torch.uint8)
