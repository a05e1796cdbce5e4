"""`PHI_LITE_TRACE`, on programs that know nothing of it."""

import json
import multiprocessing

import pytest
from support.processes import run_python

PRELUDE = "import numpy as np, phi_lite as phi; x = np.array([True])\n"


def traced(code, folder, value="trace.json", **settings):
    return run_python(PRELUDE + code, env={"PHI_LITE_TRACE": value}, cwd=folder, **settings)


def calls(path):
    records = json.loads(path.read_text())["traceEvents"]
    return [record["name"] for record in records if record.get("cat") == "dispatch"]


def test_every_thread_and_cached_call_is_traced_up_to_a_crash(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    done = traced(
        "import os, threading\n"
        "for _ in range(3): phi.where_index(x)\n"
        "thread = threading.Thread(target=phi.count_nonzero, args=[x], name='worker')\n"
        "thread.start(); thread.join(); os.chdir('elsewhere')\n"
        "with phi.trace() as block: phi.where(x, x, x)\n"
        "assert {event.op for event in block.events} == {'where'}\n"
        "raise KeyError('crash')",
        tmp_path,
        check=False,
    )
    assert done.stderr.endswith("KeyError: 'crash'\n")
    assert calls(tmp_path / "trace.json") == [*["where_index"] * 3, "where", "count_nonzero"]
    assert "host: worker" in (tmp_path / "trace.json").read_text()


WORKER = (
    "import multiprocessing as mp\n"
    "child = mp.get_context({!r}).Process(target=phi.count_nonzero, args=[x])\n"
    "child.start(); child.join(); print(child.pid)\n"
)
CHILDREN = {
    **{method: WORKER.format(method) for method in multiprocessing.get_all_start_methods()},
    "subprocess": "import subprocess, sys\n"
    "code = 'import os, phi_lite; phi_lite.count_nonzero([1]); print(os.getpid())'\n"
    "subprocess.run([sys.executable, '-c', code])\n",
}


@pytest.mark.parametrize("kind", CHILDREN)
def test_a_child_writes_its_own_events_to_its_own_file(tmp_path, kind):
    done = traced(f"phi.where_index(x)\n{CHILDREN[kind]}phi.where(x, x, x)", tmp_path)
    assert {path.name: calls(path) for path in tmp_path.iterdir()} == {
        "trace.json": ["where_index", "where"],
        f"trace.{int(done.stdout)}.json": ["count_nonzero"],
    }


@pytest.mark.parametrize(
    ("value", "message"),
    [("absent/t.json", "folder does not exist"), (".", "names a folder"), ("1", "names no file")],
)
def test_a_bad_path_is_told_at_once_and_stops_nothing(tmp_path, value, message):
    done = traced("import sys; print(phi.count_nonzero(x), file=sys.stderr)", tmp_path, value)
    complaint, result = done.stderr.splitlines()
    assert (message in complaint, result, [*tmp_path.iterdir()]) == (True, "1", [])


def test_a_folder_that_vanishes_is_told_at_exit(tmp_path):
    (tmp_path / "out").mkdir()
    done = traced("import os; os.rmdir('out')", tmp_path, "out/t.json")
    assert done.stderr.startswith("phi-lite: could not write the trace")


@pytest.mark.slow
def test_a_long_run_keeps_its_last_events(tmp_path):
    done = traced(
        "phi.register_kernel('same', 'cpu', 'bool')(lambda ctx, x: x)\n"
        "phi.register_kernel('last', 'cpu', 'bool')(lambda ctx, x: x)\n"
        "for _ in range(200_009): phi.run('same', x)\n"
        "phi.run('last', x)",
        tmp_path,
    )
    found = calls(tmp_path / "trace.json")
    assert (len(found), found[-1]) == (200_000, "last")
    assert "not the 10 before them" in done.stderr


def test_without_it_the_import_loads_no_report_code():
    run_python(
        "import sys, phi_lite\n"
        "assert not [m for m in sys.modules if m == 'rich' or '.trace_' in m], sys.modules",
        env={"PHI_LITE_TRACE": ""},
    )
