"""`phi-lite accelerate` and PHI_LITE_ACCELERATE start the real program, and reach each process."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import venv

import pytest
from support.processes import run_python

ACCELERATE = "-m", "phi_lite", "accelerate"
#: Says whether this process has phi-lite's kernel in front of PyTorch's.
PROBE = """
def is_accelerated(op="nonzero"):
    import torch
    return "phi_lite" in torch._C._dispatch_dump(f"aten::{op}")
"""


@pytest.fixture(autouse=True)
def _private_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.glob("temporary/phi-lite-report-*"))


def python(*words, stdin=""):
    done = subprocess.run(
        [sys.executable, *words], input=stdin, capture_output=True, text=True, timeout=200
    )
    return done.returncode, done.stdout, done.stderr


def write(name, program):
    with open(name, "w") as file:
        file.write(PROBE + textwrap.dedent(program))


def calls_in(report, op):
    """Return the calls taken and declined, from the one row that the report must have for `op`."""
    ((taken, declined),) = re.findall(rf"^aten::{op} +(\d+) +(?:-|\S+ m?s) +(\d+) ", report, re.M)
    return int(taken), int(declined)


@pytest.mark.parametrize(
    ("target", "ending"),
    [
        (["job.py"], "sys.exit(3)"),
        (["-u", "job.py"], "1 / 0"),
        (["-m", "job"], "raise KeyboardInterrupt"),
        (["-mjob"], "sys.exit('no data')"),
        (["-c", "import job"], "sys.stdout.flush(); os.kill(os.getpid(), 15)"),
        (["app"], ""),
    ],
)
def test_what_follows_python_behaves_as_under_python(tmp_path, monkeypatch, target, ending):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)  # it would keep -m from finding the job
    program = f"import os, sys\nprint(sys.orig_argv, sys.path[0], input())\n{ending}\n"
    (tmp_path / "app").mkdir()
    for name in "job.py", "app/__main__.py":
        (tmp_path / name).write_text(program)
        (tmp_path / name).chmod(0o755)
    words = [*target, "--report", "-m", "two words", "--", "--json"]
    expected = python(*words, stdin="typed\n")
    assert expected[1].endswith("typed\n")
    assert python(*ACCELERATE, *words, stdin="typed\n") == expected


def test_the_options_of_the_launchers_own_python_are_kept():
    assert python("-Om", "phi_lite", "accelerate", "-", stdin="print(__debug__)")[1] == "False\n"


def test_any_command_runs_in_the_launchers_process_with_default_signals(tmp_path):
    (tmp_path / "sh").mkdir()  # which must not hide the command
    script = 'exec 3>&- 4>&-; echo $$ "$1"; yes | head -1; read line'
    words = [sys.executable, *ACCELERATE, "--report", "sh", "-c", script, "sh", "a b"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(words, **pipes, text=True, start_new_session=True) as job:
        assert [job.stdout.readline() for _ in range(2)] == [f"{job.pid} a b\n", "y\n"]
        (folder,) = tmp_path.glob("temporary/phi-lite-report-*")
        assert folder.stat().st_mode & 0o777 == 0o700
        os.killpg(job.pid, signal.SIGKILL)
        _, report = job.communicate(timeout=60)
    assert job.returncode == -signal.SIGKILL
    assert report == "phi-lite: no process imported PyTorch with accelerate on.\n"


def test_the_report_is_printed_before_python_ends(tmp_path):
    with open("log", "w") as log:
        words = [sys.executable, *ACCELERATE, "--report", "-c", "print('done')"]
        subprocess.run(words, stdout=log, stderr=log, check=True)
    assert (tmp_path / "log").read_text().startswith("done\nphi-lite: no process imported")


@pytest.mark.parametrize(
    ("value", "modules"), [("", []), ("1", ["phi_lite_startup"]), ("yes", ["phi_lite_startup"])]
)
def test_nothing_else_is_imported_before_pytorch(value, modules):
    code = "import sys; print([m for m in sys.modules if m.startswith(('phi_lite', 'numpy'))])"
    done = run_python(code, env={"PHI_LITE_ACCELERATE": value})
    assert done.stdout == f"{modules}\n"
    assert done.stderr.count("is neither 1 nor 0") == (value == "yes")


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_limit_on_blas_threads_at_the_top_of_a_script_holds():
    code = "import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'; import numpy; "
    assert python(*ACCELERATE, "-c", code + "print(len(os.listdir('/proc/self/task')))")[1] == "1\n"


def test_the_variable_alone_covers_a_script_that_starts_itself_again(monkeypatch):
    program = """
        import subprocess, sys
        if sys.argv[1:]:
            import phi_lite
            phi_lite.accelerate().stop()  # here it is one of our own modules that imports PyTorch
        print(is_accelerated(), flush=True)
        if not sys.argv[1:]:
            subprocess.run([sys.executable, __file__, "again"], check=True)
    """
    write("job.py", program)
    monkeypatch.setenv("PHI_LITE_ACCELERATE", "1")
    status, out, errors = python("job.py")
    assert (status, out) == (0, "True\nTrue\n"), errors


def test_pools_get_the_options_and_each_call_is_reported_once():
    program = """
        import multiprocessing, os, signal, tempfile, torch
        from phi_lite import Acceleration

        class Result(tuple):
            pass

        def work():
            torch.ones(2).nonzero()
            return Result([is_accelerated(), is_accelerated("gather")])

        if __name__ == "__main__":
            work()
            tempfile.tempdir = "/tmp"  # the path of a fork server's socket must be short
            for method in "fork", "spawn", "forkserver":
                with multiprocessing.get_context(method).Pool(1) as pool:  # it ends by SIGTERM
                    result = pool.apply_async(work).get(100)
                print(type(result) is Result, *result, flush=True)
            for end in lambda: os._exit(0), lambda: os.kill(os.getpid(), signal.SIGKILL):
                if not os.fork():
                    work(), end()
                os.wait()
            print(Acceleration.running()[0].counts["aten::nonzero"])
    """
    write("job.py", program)
    options = "--report", "--always", "--verify", "--ops", "nonzero, index_add"
    status, out, report = python(*ACCELERATE, *options, "job.py")
    assert (status, out) == (0, "True True False\n" * 3 + "{'taken': 1, 'declined': 0}\n"), report
    assert calls_in(report, "nonzero") == (6, 0)
    assert "in 6 processes" in report and "verifying" in report and "still running" not in report


def test_torchrun_with_two_processes():
    program = """
        import sys, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        x = torch.arange(2**10) % 4
        total = x[x > dist.get_rank()].sum()
        dist.all_reduce(total)
        sys.stdout.write(f"{total.item() // 2**8} {is_accelerated()}\\n")
        dist.destroy_process_group()
    """
    write("job.py", program)
    torchrun = "python", "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    words = "--report", "--always", *torchrun, "--nproc-per-node=2", "job.py"
    status, out, report = python(*ACCELERATE, *words)
    assert (status, out) == (0, "11 True\n" * 2), report
    assert calls_in(report, "index.Tensor") == (2, 0)


def test_pytest_and_a_process_that_outlives_it(tmp_path, monkeypatch):
    program = """
        import os, time

        def test_it():
            assert is_accelerated()
            import torch
            ready, tell = os.pipe()
            if not os.fork():
                torch.ones(2).nonzero()
                os.write(tell, b".")
                deadline = time.time() + 60
                while os.path.exists(os.environ["_PHI_LITE_REPORT"].partition(":")[2]):
                    assert time.time() < deadline or os._exit(1)
                    time.sleep(0.01)
                if not os.fork():  # with nowhere to count
                    with open("outlived", "w") as file:
                        print(torch.ones(2).nonzero().tolist(), file=file)
                os._exit(0)
            os.read(ready, 1)
    """
    write("test_job.py", program)
    (command := tmp_path / "run-tests").write_text(
        "#!/usr/bin/env python\nimport pytest\nraise SystemExit(pytest.main())"
    )
    command.chmod(0o755)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    status, out, report = python(*ACCELERATE, "--report", "./run-tests", "-qs", "test_job.py")
    assert status == 0 and "1 passed" in out, out + report
    assert calls_in(report, "nonzero") == (0, 1)
    assert "still running, and counted only so far: 1." in report
    assert (tmp_path / "outlived").read_text() == "[[0], [1]]\n"


def test_ipython(tmp_path, monkeypatch):
    pytest.importorskip("IPython")
    program = """
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance(user_ns={"is_accelerated": is_accelerated})
        for cell in [
            *["%load_ext phi_lite"] * 2,
            "import sys; print('torch' in sys.modules)",
            "print(is_accelerated()); sys.modules['torch'].ones(2).nonzero();",
            "%phi_lite",
            *["import phi_lite; run = phi_lite.accelerate()"] * 2,
            "%unload_ext phi_lite",
            "print('unloaded', is_accelerated())",
            "%load_ext phi_lite",
            "print('loaded', is_accelerated())",
        ]:
            shell.run_cell(cell).raise_error()
    """
    write("job.py", program)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    status, out, errors = python("job.py")
    assert status == 0, out + errors
    assert "\nFalse\nTrue\n" in out and calls_in(out, "nonzero") == (0, 1)
    assert out.endswith("unloaded False\nloaded True\n")


def test_a_tool_of_another_environment_may_start_a_program_in_ours(tmp_path):
    venv.create("other", symlinks=True)
    (tool := tmp_path / "tool").write_text(
        f"#!{tmp_path}/other/bin/python\nimport os, sys\nos.execv(sys.argv[1], sys.argv[1:])"
    )
    tool.chmod(0o755)
    code = "import sys; print('phi_lite_startup' in sys.modules)"
    status, out, errors = python(*ACCELERATE, "./tool", sys.executable, "-c", code)
    assert (status, out) == (0, "True\n")
    assert errors.startswith("warning: ./tool itself is not accelerated")


@pytest.mark.skipif(sys.platform != "linux", reason="the reporter needs /proc for this")
@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_the_report_waits_for_a_command_that_closes_its_descriptors(ending):
    code = "import os, time; os.closerange(3, 256); time.sleep(0.3); os.write(2, b'done '); "
    status, _, report = python(*ACCELERATE, "--report", "-c", code + ending)
    assert status == 0 and report.startswith("done phi-lite: no process imported")


def test_the_report_with_sigchld_ignored_and_few_descriptors():
    code = "import os, resource, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); "
    code += "resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)); "
    code += "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    status, _, report = python("-c", code, *ACCELERATE, "--report", "true")
    assert status == 0 and report.startswith("phi-lite: no process imported")


def test_the_report_says_if_accelerate_could_not_start(tmp_path, monkeypatch):
    monkeypatch.setenv("PHI_LITE_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setenv("CXX", "absent")
    code = "import torch, phi_lite; torch.ones(2).nonzero(); print(phi_lite.accelerate())"
    status, out, errors = python(*ACCELERATE, "--report", "-c", code)
    assert status == 0 and "there is no compiler 'absent'" in errors
    assert out.startswith("phi-lite: accelerate could not start") and errors.endswith(out)


def test_a_bad_option_in_the_environment_is_one_error(monkeypatch):
    monkeypatch.setenv("PHI_LITE_VERIFY", "maybe")
    monkeypatch.setenv("PHI_LITE_ACCELERATE", "1")
    status, _, errors = python("-c", "import torch")
    assert status == 1 and errors.count("PHI_LITE_VERIFY must be 0 or 1") == 1


def test_an_unknown_op_ends_the_program_with_one_line():
    status, out, errors = python(*ACCELERATE, "--ops=nonzer", "-c", "import torch; print('ran')")
    assert (status, out) == (2, "") and errors.startswith("error: accelerate: ops names 'nonzer'")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--report"], "needs a program"),
        (["absent.py"], "no script or command 'absent.py'"),
        (["pyhton", "job.py"], "no script or command 'pyhton'. Did you mean 'python'"),
        (["--reprot", "job.py"], "Did you mean '--report'?"),
        (["other/bin/python", "job.py"], "since other/bin/python has no phi_lite.pth"),
        (["job.sh"], "Write `phi-lite accelerate bash job.sh`"),
        (["job"], "job is a shell script that is not executable"),
        (["--report", "./broken"], "./broken cannot be started"),
    ],
)
def test_mistakes(tmp_path, words, message):
    venv.create("other", symlinks=True)
    for name, text, mode in [
        ("broken", f"#!{tmp_path}/absent\n", 0o755),
        ("job.sh", "python job.py\n", 0o755),
        ("job", "#!/usr/bin/env bash\n", 0o644),
    ]:
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(mode)
    status, out, errors = python(*ACCELERATE, *words)
    assert (status, out) == (2, "") and message in " ".join(errors.split())
    assert errors.startswith("error: ") and "imported PyTorch" not in errors
