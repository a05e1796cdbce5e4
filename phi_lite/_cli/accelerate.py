"""`phi-lite accelerate`: sets PHI_LITE_ACCELERATE, and replaces itself with the command.

The program is a command such as `torchrun` or `pytest`, or whatever may follow `python`: a script,
`-m module`, `-c code` or `-u script`. Each Python process below it is accelerated from the moment
that it imports PyTorch. Arguments, input, signals and the exit status are the program's own. The
report goes to stderr.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from typing import NoReturn

import phi_lite as phi
from phi_lite_registry.model.errors import did_you_mean
from phi_lite_registry.tuning import session
from phi_lite_startup import VARIABLE

from .._torch.aten.automatic import OPTIONS_VARIABLE, Options
from .._torch.report import CHECKS_ARE_TIMED
from .._torch.version import require_torch
from . import output

HELP = "run a PyTorch program, unchanged, with phi-lite's kernels in front of PyTorch's"
_PYTHON_NAME = re.compile(r"python[\d.]*t?")
_SHELL_LINE = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_PYTHON_SUFFIXES = ".py", ".pyc", ".pyw", ".pyz", ".zip"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--ops", metavar="OP,OP", help="cover only these, such as index_select,index_add")
    add("--always", action="store_true", help="take calls even where PyTorch is faster")
    add("--verify", action="store_true", help="compare each call that is taken with PyTorch's")
    add("--report", action="store_true", help="at the end, print what all processes took, and why")
    add("--tune", metavar="FILE", help="measure the calls, and merge the winners into this file")
    add("program", metavar="PROGRAM ...", nargs=argparse.REMAINDER, help="and its arguments")


def split_program(words: list[str]) -> tuple[list[str], list[str]]:
    """Return our own options and the program, which may start with an option of Python's."""
    at = 0
    while at < len(words) and (words[at].startswith("--") or words[at] == "-h"):
        if words[at] == "--":
            return words[:at], words[at + 1 :]
        at += 2 if words[at] in ("--ops", "--tune") else 1
    return words[:at], words[at:]


def main(args: argparse.Namespace) -> NoReturn:
    if not args.program:
        raise phi.InvalidArgumentError(
            "accelerate needs a program. Write `phi-lite accelerate train.py`, or `-m package`."
        )
    if _is_for_python(args.program[0]):
        require_torch("phi-lite accelerate")
        path, words = sys.executable, [sys.executable, *_python_options(), *args.program]
    else:
        path = _find_command(args.program[0])
        # Python finds its environment by the name that it was started under.
        words = args.program if shutil.which(args.program[0]) == path else [path, *args.program[1:]]
    options = Options(
        ops=None if args.ops is None else [name.strip() for name in args.ops.split(",")],
        always=args.always,
        verify=args.verify,
        tune=None if args.tune is None else session.opened(args.tune),
        command=os.getpid(),
    )
    _check_hook(path)
    folder = None
    if args.report:
        from . import reporter  # it needs POSIX, which the other commands do not

        folder = reporter.start([CHECKS_ARE_TIMED] * bool(args.verify or args.tune))
    variables = {VARIABLE: "1", OPTIONS_VARIABLE: json.dumps(options._asdict())}
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and `exec` would keep that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(path, words, {**os.environ, **variables})
    except OSError as error:
        if folder:
            shutil.rmtree(folder)
        raise phi.InvalidArgumentError(
            f"{path} cannot be started: {error.strerror}. If it is a script, check its #! line."
        ) from None


def _is_for_python(word: str) -> bool:
    """Return whether `word` is an option of Python's, or a file or folder for Python to run."""
    if word.startswith("-"):
        return True
    if os.path.isdir(word):  # a folder named `python` does not hide the command
        return not shutil.which(word)
    if not os.path.exists(word):
        return False
    if word.endswith(_PYTHON_SUFFIXES):
        return True
    head = _head(word)
    if head.startswith("#!") and os.access(word, os.X_OK):
        return False
    if word.endswith(".sh") or _SHELL_LINE.match(head):
        raise phi.InvalidArgumentError(
            f"{word} is a shell script that is not executable, or has no #! line. "
            f"Write `phi-lite accelerate bash {shlex.quote(word)}`."
        )
    return not ("\0" in head and os.access(word, os.X_OK))


def _python_options() -> list[str]:
    """Return the options that our own interpreter got, such as the -u that torchrun adds."""
    options = sys.orig_argv[1 : -len(sys.argv)]
    if options and (joined := re.fullmatch(r"(-[a-zA-Z]*)[mc]", options[-1])):
        return options[:-1] + [joined[1]] * (joined[1] != "-")
    return options


def _find_command(word: str) -> str:
    """Look as a shell does, then in the current folder, and then beside our own interpreter."""
    folders = [*os.get_exec_path(), os.curdir, os.path.dirname(sys.executable)]
    if path := shutil.which(word, path=os.pathsep.join(folders)):
        return path
    folder, name = os.path.split(word)
    near = [one for one in ([folder] if folder else folders) if os.access(one, os.R_OK)]
    names = {entry for one in near if os.path.isdir(one) for entry in os.listdir(one)}
    raise phi.InvalidArgumentError(
        f"There is no script or command {word!r}.{did_you_mean(name, names)} "
        "Check the path, or that the command is on PATH."
    )


def _check_hook(command: str) -> None:
    """Refuse a Python that would ignore the variable, as that of another environment would.

    A script of such a Python gets only a warning, since a tool such as poetry, tox or jupyter often
    has an environment of its own, and starts the program in ours.
    """
    head = _head(command)
    words = [command, *(head[2:].partition("\n")[0].split() if head[:2] == "#!" else [])]
    name = next((word for word in words if _PYTHON_NAME.fullmatch(os.path.basename(word))), None)
    if not (python := name and shutil.which(name)):
        return
    probe = [python, "-c", "import sys; sys.exit('phi_lite_startup' not in sys.modules)"]
    try:
        done = subprocess.run(
            probe, env={**os.environ, VARIABLE: "1"}, input=b"", capture_output=True
        )
    except OSError:  # starting the command will say why
        return
    if not done.returncode:
        return
    cause = f"{python} has no phi_lite.pth among its site packages"
    if name == command:
        raise phi.InvalidArgumentError(
            f"The program would not be accelerated, since {cause}. Activate the environment that "
            "has phi-lite, or install phi-lite into this one with pip, without --target."
        )
    output.warn(
        f"{command} itself is not accelerated, since {cause}. Programs that it starts are, if "
        "their environment has phi-lite."
    )


def _head(path: str) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # reading would empty a pipe
        return ""
    with open(path, "rb") as file:
        return os.fsdecode(file.read(256))
