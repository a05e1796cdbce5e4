"""The `phi-lite` command.

Each command is a module with `HELP`, `add_arguments(parser)` and `main(args) -> int`. The rest of
its docstring ends its `--help`, and is its section of the manual. This module adds `--json`, and
turns a user's mistake into a short message and exit status 2. A command that runs the user's
program has `split_program`, which finds where its own options end, and no `--json`.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import logging
import os
import re
import sys
import textwrap
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NoReturn

import phi_lite as phi
from phi_lite_registry.model.errors import did_you_mean

from . import output

#: Each command's module, in the order of `--help`.
COMMANDS = {
    "accelerate": "accelerate",
    "list": "list_kernels",
    "show": "show",
    "explain": "explain",
    "doctor": "doctor",
    "run": "run",
    "check": "check",
    "bench": "bench",
    "new-backend": "new_backend",
}

_MISTAKE = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=output.width(sys.stdout) - 1)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        """Wrap each paragraph and each item of a list by itself, where argparse would join them."""

        def fill(item: str) -> str:
            hanging = "  " if item.startswith("- ") else ""
            words = " ".join(item.split())
            return textwrap.fill(words, width, subsequent_indent=hanging, break_on_hyphens=False)

        paragraphs = (re.split(r"\n(?=- )", paragraph) for paragraph in text.split("\n\n"))
        return "\n\n".join("\n".join(map(fill, items)) for items in paragraphs)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # No abbreviations: a new option would break the scripts that used one.
        super().__init__(**settings, formatter_class=_Formatter, allow_abbrev=False)
        # argparse alone takes -1e5 and -inf for options.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf|nan)", re.IGNORECASE)

    def error(self, message: str) -> NoReturn:
        raise phi.InvalidArgumentError(f"{message}\nSee `{self.prog} --help`.")


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.warn(record.getMessage())


def command_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Return the parser of `phi-lite` itself, and that of each command."""
    top = _Parser(prog="phi-lite", description="See, explain and run phi-lite's kernels.")
    top.add_argument("--version", action="version", version=f"phi-lite {phi.__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND")
    parsers: dict[str, argparse.ArgumentParser] = {}
    for name, module_name in COMMANDS.items():
        module = importlib.import_module(f"{__name__}.{module_name}")
        details = (module.__doc__ or "").partition("\n\n")[2]
        parser = parsers[name] = commands.add_parser(
            name, help=module.HELP, description=module.HELP, epilog=details
        )
        module.add_arguments(parser)
        split_program = getattr(module, "split_program", None)
        if not split_program:
            parser.add_argument("--json", action="store_true", help="print JSON instead of text")
        parser.set_defaults(command=module.main, json=False, split_program=split_program)
    return top, parsers


def _run_command(argv: list[str]) -> int:
    top, parsers = command_parsers()
    if not argv or argv[0].startswith("-"):
        top.parse_known_args(argv[:1])  # exits on --help and --version
        if argv:
            top.error(f"The command comes first, not {argv[0]!r}.")
        top.print_help()
        return 0
    if argv[0] not in parsers:
        raise phi.InvalidArgumentError(
            f"There is no command {argv[0]!r}.{did_you_mean(argv[0], parsers)} "
            f"The commands are: {', '.join(parsers)}."
        )
    parser = parsers[argv[0]]
    if split_program := parser.get_default("split_program"):
        options, program = split_program(argv[1:])
        args, unknown = parser.parse_known_args(options)
        args.program = program
    else:
        args, unknown = parser.parse_known_intermixed_args(argv[1:])
    if unknown:
        hint = did_you_mean(unknown[0].partition("=")[0], parser._option_string_actions)
        parser.error(f"{argv[0]} does not take {unknown[0]!r}.{hint}")
    with output.json_only() if args.json else nullcontext():
        status: int = args.command(args)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's, and return its exit status."""
    logger, handler = logging.getLogger("phi_lite"), _LogHandler(logging.WARNING)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warn_once = functools.cache(output.warn)  # a literal may be converted twice
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            status = _run_command(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except phi.PhiError as error:
        output.error(str(error))
        return _MISTAKE
    except MemoryError:
        output.error("The host ran out of memory. Work on smaller arrays, or write them with -o.")
        return _MISTAKE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`; the flush at exit would fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    finally:
        logger.removeHandler(handler)
    return status
