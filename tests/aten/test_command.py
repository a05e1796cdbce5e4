"""`phi-lite accelerate` runs a program as `python` does."""

import py_compile
import subprocess
import sys
import textwrap
import zipapp

import pytest

from phi_lite._cli import main

ACCELERATE = "-m", "phi_lite", "accelerate"
#: Prints whether this process has phi-lite's kernel in front of PyTorch's.
PROBE = """
def is_accelerated():
    import torch
    return "phi_lite" in torch._C._dispatch_dump("aten::nonzero")
"""


def python(folder, *words, stdin=""):
    done = subprocess.run(
        [sys.executable, *words],
        cwd=folder,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=200,
    )
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("target", [["tools/job.py"], ["-m", "tools.job"]])
@pytest.mark.parametrize(
    "ending", ["sys.exit(3)", "sys.exit('no data')", "1 / 0", "def (", "raise KeyboardInterrupt"]
)
def test_a_program_cannot_tell(tmp_path, target, ending):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/__init__.py").write_text("import sys; print(sys.argv)")
    program = f"import sys\nprint(sys.argv, sys.path[0], __name__, __file__, 'é')\n{ending}\n"
    (tmp_path / "tools/job.py").write_text(program, "utf-8-sig", newline="\r\n")
    words = [*target, "--report", "-m", "two words", "--", "--json"]
    assert python(tmp_path, *ACCELERATE, *words) == python(tmp_path, *words)


@pytest.mark.parametrize("target", ["./app/__main__.py", "app", "app.pyz", "app.pyc", "-"])
def test_each_kind_of_program_that_python_runs(tmp_path, target):
    program = """
        import atexit, pickle, sys
        class Model: pass
        print(sys.argv, sys.path[0], __file__, sorted(globals()), type(__loader__).__name__)
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Model()))), sys.last_value))
        1 / 0
    """
    (tmp_path / "app").mkdir()
    (source := tmp_path / "app/__main__.py").write_text(program := textwrap.dedent(program))
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.pyz")
    py_compile.compile(source, tmp_path / "app.pyc")
    expected = python(tmp_path, target, "x", stdin=program)
    assert "__main__.Model'> division by zero" in expected[1]
    assert python(tmp_path, *ACCELERATE, target, "x", stdin=program) == expected


def test_the_report_and_spawned_workers(tmp_path):
    program = """
        if __name__ == "__main__":
            import multiprocessing, torch
            print(len(torch.ones(2**20).nonzero()), torch.ones(2).nonzero().tolist())
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(is_accelerated))
    """
    (tmp_path / "job.py").write_text(PROBE + textwrap.dedent(program))
    options = "--report", "--verify", "--ops", "nonzero, index_add"
    status, out, report = python(tmp_path, *ACCELERATE, *options, "job.py")
    assert (status, out) == (0, "1048576 [[0], [1]]\nTrue\n"), report
    assert "aten::nonzero" in report and "faster at this size (1)" in report


def test_torchrun_with_two_processes(tmp_path):
    program = """
        import sys, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        x = torch.arange(2**20) % 4
        total = x[x > dist.get_rank()].sum()
        dist.all_reduce(total)
        sys.stdout.write(f"{total.item() // 2**18} {is_accelerated()}\\n")
        dist.destroy_process_group()
    """
    (tmp_path / "job.py").write_text(PROBE + textwrap.dedent(program))
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    status, out, errors = python(tmp_path, *torchrun, "--nproc-per-node=2", *ACCELERATE, "job.py")
    assert (status, out) == (0, "11 True\n" * 2), errors


@pytest.mark.parametrize(
    ("words", "message"), [([], "needs a program"), (["absent.py"], "no script 'absent.py'")]
)
def test_mistakes(capsys, words, message):
    assert main(["accelerate", *words]) == 2
    assert message in capsys.readouterr().err
