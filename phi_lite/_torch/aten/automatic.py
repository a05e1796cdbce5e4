"""Starts `accelerate` in a process that has PHI_LITE_ACCELERATE set, and has imported PyTorch."""

from __future__ import annotations

import atexit
import json
import os
import sys
import warnings
from typing import NamedTuple

from phi_lite_registry.model.errors import BackendUnavailableError, InvalidArgumentError
from phi_lite_registry.tuning import session
from phi_lite_startup import report_folder

from .. import tally
from ..report import FAILED_STARTS
from .acceleration import accelerate, collect_gpu_times

OPTIONS_VARIABLE = "_PHI_LITE_ACCELERATE_OPTIONS"


class Options(NamedTuple):
    """What `phi-lite accelerate` hands down to every process, as JSON in OPTIONS_VARIABLE."""

    ops: list[str] | None = None
    always: bool = False
    verify: bool = False
    #: The absolute path of the tuning file.
    tune: str | None = None
    #: The id of the command's own process.
    command: int | None = None


def start() -> None:
    options = Options(**json.loads(os.environ.get(OPTIONS_VARIABLE, "{}")))
    is_command = options.command == os.getpid()
    if folder := report_folder():
        tally.share_in(folder)
        atexit.register(collect_gpu_times)
    try:
        tuning = options.tune and session.start(options.tune).tuning
        accelerate(ops=options.ops, always=options.always, verify=options.verify)
    except BackendUnavailableError as error:  # the variable may be set for a whole container
        tally.count(*FAILED_STARTS)
        warnings.warn(f"{error}. PyTorch runs on its own.", RuntimeWarning, stacklevel=1)
        return
    except InvalidArgumentError as error:
        tally.count(*FAILED_STARTS)
        if not is_command:
            raise  # a pool hands an exception on, but waits for ever for a worker that exits
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    if tuning:
        atexit.register(_finish_tuning, tuning, os.getpid(), is_command)


def _finish_tuning(tuning: session.Tuning, process: int, is_command: bool) -> None:
    if os.getpid() != process or not (is_command or tuning.entries):
        return
    if report_folder():
        print(tuning, end="\n\n", file=sys.stderr)
    try:
        tuning._save()
        print(f"phi-lite: {tuning._summary()}", file=sys.stderr)
    except (OSError, InvalidArgumentError) as error:
        print(f"error: {getattr(error, 'strerror', error)}", file=sys.stderr)
