import ctypes.util
import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cpu.settings import small_inputs_as_large
from support.processes import run_python

import phi_lite as phi
from phi_lite_cpu import _native

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
two_cpus = pytest.mark.skipif(_native.usable_cpus() < 2, reason="needs two CPUs")

PRELUDE = """
import os, pathlib, threading, time
import numpy as np, phi_lite as phi

mask = np.arange(1 << 22) % 4 == 0

def work(threads=4):
    with phi.options(threads=threads):
        return int(phi.where_index(mask).sum()) == 4 * (1 << 20) * ((1 << 20) - 1) // 2

def started():
    return len(os.listdir("/proc/self/task")) - at_first

def workers():
    time.sleep(0.2)  # a new worker has yet to name itself
    names = pathlib.Path("/proc/self/task").glob("*/comm")
    return [int(name.parent.name) for name in names if name.read_text().strip() == "phi-lite"]

if os.path.isdir("/proc/self/task"):
    at_first = len(os.listdir("/proc/self/task"))
"""


def run(code, **variables):
    variables = {"PHI_LITE_NUM_THREADS": "", "OMP_NUM_THREADS": "64", **variables}
    variables["PHI_LITE_POOL_MB"] = "0"  # The pool has a thread of its own.
    return run_python(PRELUDE + code, env=variables, timeout=60).stdout.split()


@linux_only
def test_threads_start_only_for_large_inputs_and_within_the_limit():
    counts = run("""
with phi.options(threads=4):
    phi.where_index(mask[:10_000])
print(started(), work(1), started(), work(3), started(), work(10**30), started())
""")
    assert counts[:6] == ["0", "True", "0", "True", "2", "True"]
    assert int(counts[6]) < 4 * _native.usable_cpus()


@linux_only
def test_the_default_follows_the_affinity_mask():
    code = """
from phi_lite_cpu.native_kernels import details
allowed = os.sched_getaffinity(0)
os.sched_setaffinity(0, {min(allowed)})
phi.where_index(mask)
print(details()["threads"], started())
os.sched_setaffinity(0, sorted(allowed)[:2])
phi.where_index(mask)
print(started())
"""
    assert run(code) == ["1", "0", str(min(_native.usable_cpus(), 2) - 1)]


@linux_only
@two_cpus
@pytest.mark.parametrize(
    ("openmp", "own", "threads"),
    [("1", "", 1), (" 2 ,1", "", 2), ("1,4", "", 1), ("1", "3", 3)],
)
def test_the_default_follows_omp_num_threads(openmp, own, threads):
    code = """
from phi_lite_cpu.native_kernels import details
phi.where_index(mask)
print(details()["threads"], 1 + started())
"""
    assert run(code, OMP_NUM_THREADS=openmp, PHI_LITE_NUM_THREADS=own) == [str(threads)] * 2


@pytest.mark.parametrize("value", ["0", "-1", "1x", "9" * 30])
def test_a_bad_omp_num_threads_is_ignored(value):
    code = "from phi_lite_cpu import _native; print(_native.default_threads())"
    assert run(code, OMP_NUM_THREADS=value) == [str(_native.usable_cpus())]


@linux_only
@two_cpus
def test_a_call_on_tensors_runs_on_pytorchs_threads_unless_told_otherwise():
    pytest.importorskip("torch")
    code = """
import torch
tensor = torch.from_numpy(mask)

def load(_):
    phi.where_index(tensor)
    return len(workers())

torch.set_num_threads(1)
phi.where_index(tensor)
with phi.trace():  # the Python path
    phi.where(tensor, tensor, [True])
print(len(workers()))
torch.set_num_threads(2)
before = started()
assert torch.equal(phi.where_index(tensor)[:, 0], torch.from_numpy(np.flatnonzero(mask)))
print(started() - before, len(workers()))
print(*torch.utils.data.DataLoader([0], num_workers=1, collate_fn=load))
with phi.options(threads=3):
    phi.where_index(tensor)
print(len(workers()))
"""
    assert run(code) == ["0", "1", "0", "0", "2"]


@linux_only
@two_cpus
def test_a_call_on_tensors_works_in_the_child_of_a_process_that_used_openmp():
    pytest.importorskip("torch")
    code = """
import signal, torch
torch.set_num_threads(2)
tensor = torch.from_numpy(mask)
phi.where_index(tensor)
if (child := os.fork()) == 0:
    signal.alarm(30)
    os._exit(len(phi.where_index(tensor)) != 1 << 20)
print(os.waitpid(child, 0)[1])
"""
    assert run(code) == ["0"]


@linux_only
@two_cpus
def test_workers_are_not_tied_to_the_core_that_openmp_gave_the_caller():
    if not (runtime := ctypes.util.find_library("gomp")):
        pytest.skip("GCC's OpenMP runtime is not installed")
    code = f"""
import ctypes
allowed = os.sched_getaffinity(0)
ctypes.CDLL({runtime!r}).omp_get_num_places()  # LLVM's runtime binds only when first used
print(len(os.sched_getaffinity(0)))
phi.where_index(mask)
print(len(os.sched_getaffinity(0)), *[os.sched_getaffinity(one) == allowed for one in workers()])
"""
    assert run(code, OMP_PROC_BIND="true", OMP_NUM_THREADS="2") == ["1", "1", "True"]


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


@pytest.mark.parametrize(
    ("membership", "mount", "folder", "limit"),
    [
        ("4:cpu,cpuacct:/x", "", "sys/fs/cgroup/cpu,cpuacct/x", 2),
        ("4:cpu:/x", "/ /dev/cpuctl rw shared:9 - cgroup none rw,cpu", "dev/cpuctl/x", 2),
        ("4:cpu:/pod/a/b", "/pod/a /c rw - cgroup none rw,cpu", "c/b", 2),
        ("4:cpu:/pod/ab", "/pod/a /c rw - cgroup none rw,cpu", "c", 0),
        ("4:cpu:/x", "/ /c rw - cgroup none rw,cpuset", "c/x", 0),
        ("0::/x", "/ /mnt/unified rw - cgroup2 none rw", "mnt/unified/x", 2),
    ],
)
def test_the_cgroup_is_found_wherever_it_is_mounted(tmp_path, membership, mount, folder, limit):
    files = {"proc/self/cgroup": membership, "proc/self/mountinfo": f"30 22 0:26 {mount}"}
    if "cgroup2" in mount:
        files[f"{folder}/cpu.max"] = "200 100"
    else:
        files |= {f"{folder}/cpu.cfs_quota_us": "200", f"{folder}/cpu.cfs_period_us": "100"}
    write_files(tmp_path, files)
    assert _native.cgroup_cpu_limit(str(tmp_path)) == limit


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/a/b", {"a/b/cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "200000 100000", "cpu.max": "800000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 0),
        ("4:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 4),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 0),
        ("3:cpuset:/", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 0),
        ("nonsense", {}, 0),
    ],
)
def test_the_cgroup_quota_is_read(tmp_path, membership, files, limit):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    write_files(tmp_path, {**files, "proc/self/cgroup": membership})
    assert _native.cgroup_cpu_limit(str(tmp_path)) == limit


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/a/b", {"a/b/memory.max": "4096"}, 4096),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "8192", "memory.max": "9999"}, 8192),
        ("0::/", {"memory.max": "max"}, math.inf),
        ("4:memory:/x\n0::/", {"memory/x/memory.limit_in_bytes": str(2**33)}, 2**33),
        ("4:memory:/docker/x", {"memory/memory.limit_in_bytes": "4096"}, 4096),
        ("4:cpu:/", {"memory/memory.limit_in_bytes": "4096"}, math.inf),
    ],
)
def test_the_cgroup_memory_limit_is_read(tmp_path, membership, files, limit):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    write_files(tmp_path, {**files, "proc/self/cgroup": membership})
    assert _native.cgroup_memory_limit(str(tmp_path)) == limit


@linux_only
def test_none_of_our_threads_is_left_at_a_fork():
    # From Python 3.12, `fork` warns if this field of the parent counts a second thread.
    code = """
import warnings
warnings.simplefilter("always", DeprecationWarning)
counts = set()
for _ in range(100):
    assert work() and started() >= 3
    child = os.fork() or os._exit(0)
    counts.add(open("/proc/self/stat").read().split()[19])
    os.waitpid(child, 0)
print(*counts)
"""
    done = run_python(PRELUDE + code, env={"OPENBLAS_NUM_THREADS": "1"})
    assert (done.stdout, done.stderr) == ("1\n", "")


@linux_only
def test_forks_while_other_threads_fill_and_empty_the_pool():
    code = """
results = []
for _ in range(2):
    threading.Thread(target=lambda: results.extend(iter(work, None)), daemon=True).start()
print({os.waitpid(os.fork() or os._exit(not work()), 0)[1] for _ in range(30)}, set(results))
"""
    assert run_python(PRELUDE + code).stdout == "{0} {True}\n"


@linux_only
def test_a_child_forked_in_the_middle_of_calls_gets_its_own_workers():
    code = """
import signal
work()
threading.Thread(target=lambda: all(iter(work, None)), daemon=True).start()
for _ in range(8):
    time.sleep(0.003)
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(0 if work(3) and len(os.listdir("/proc/self/task")) == 3 else 1)
    print(os.waitpid(child, 0)[1])
"""
    assert run(code) == ["0"] * 8


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_after_use(method):
    code = f"""
import multiprocessing
work()
with multiprocessing.get_context({method!r}).Pool(1) as pool:
    print(pool.apply(phi.count_nonzero, (mask,)), work())
"""
    assert run(code) == [str(1 << 20), "True"]


def test_exit_while_daemon_threads_are_inside_calls():
    code = """
def forever():
    while True:
        phi.where_index(mask)

class Slow:  # Keeps the interpreter finalising while the calls return.
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

import sys
sys.modules["slow"] = Slow()
for _ in range(3):
    threading.Thread(target=forever, daemon=True).start()
time.sleep(0.1)
print("done")
"""
    assert run(code) == ["done"]


def test_other_threads_run_during_a_large_call():
    # With no forced switches, the other thread runs only if a call lets go of the GIL.
    code = """
import sys
work()
sys.setswitchinterval(1000)
go, ran = threading.Event(), []
threading.Thread(target=lambda: go.wait() and ran.append(True), daemon=True).start()
go.set()
deadline = time.monotonic() + 20
while not ran and time.monotonic() < deadline:
    phi.where_index(mask)
print(ran)
"""
    assert run(code) == ["[True]"]


def test_many_callers_share_the_pool():
    def call(step):
        x = np.arange(50_000)
        with phi.options(threads=3):
            return all(
                np.array_equal(phi.masked_select(x, x % step == 0), x[::step]) for _ in range(40)
            )

    with small_inputs_as_large(), ThreadPoolExecutor(8) as callers:
        assert all(callers.map(call, range(1, 9)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("row", [(), (3,), (300,), (40_000,)])
def test_scatter_adds_give_the_same_bits_at_any_thread_count(row, dtype):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, *row)).astype(dtype)
    index = rng.integers(0, 5, (400_000 // x[0].size, 1))
    updates = rng.normal(size=(len(index), *row)).astype(dtype)
    results = set()
    for threads in (1, 2, 3, 8):
        with small_inputs_as_large(), phi.options(threads=threads):
            results.add(phi.scatter_nd(x, index, updates, reduce="add").tobytes())
    assert len(results) == 1
    if dtype == "float64" or len(index) < 100:  # these are added in index order
        np.add.at(x, index[:, 0], updates)
        assert results == {x.tobytes()}


@pytest.mark.parametrize("row", [(), (3,), (40,)])
@pytest.mark.parametrize("order", ["sorted", "one step back", "equal", "past the end", "random"])
@pytest.mark.parametrize("reduce", ["set", "add", "max"])
def test_threads_split_sorted_ids_between_runs(reduce, order, row):
    rng = np.random.default_rng(0)
    ids = rng.integers(1 if order == "equal" else 60 if order == "past the end" else 50, size=5000)
    ids = ids if order == "random" else np.sort(ids)
    if order == "one step back":
        ids[3001] = 0
    updates = rng.integers(99, size=(len(ids), *row)).astype("float32")
    expected = np.zeros((50, *row), "float32")
    fold = {"set": lambda _, new: new, "add": np.add, "max": np.maximum}[reduce]
    for at, update in zip(ids.clip(max=49), updates, strict=True):
        expected[at] = fold(expected[at], update)
    x = np.zeros_like(expected)
    with small_inputs_as_large(), phi.options(threads=8):
        found = phi.scatter_nd(x, ids[:, None], updates, reduce=reduce, mode="clip")
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("row", [1, 40])
@pytest.mark.parametrize("step", [1, 2])
def test_long_runs_of_a_mask_are_written_in_place(step, row, threads):
    mask = np.repeat(np.arange(8) % 2 == 0, [700, 3, 255, 1, 256, 70, 5000, 9])
    shape = (2, len(mask), row)
    source = np.arange(1.0, 1 + 2 * mask.sum() * row).reshape(2, -1, row)
    expected = np.zeros(shape)
    expected[:, mask] = source
    whole, short, x = (np.zeros((*shape[:2], row * step))[..., ::step] for _ in range(3))
    with small_inputs_as_large(), phi.options(threads=threads):
        phi.boolean_scatter(x, mask, source, axis=1, out=x)
        phi.masked_scatter(whole, mask[:, None], source, exact=False, out=whole)
        phi.masked_scatter(short, mask[:, None], source.ravel()[:-7], exact=False, out=short)
    assert np.array_equal(x, expected) and np.array_equal(whole, expected)
    assert np.array_equal(short, np.where(expected > source.size - 7, 0, expected))
