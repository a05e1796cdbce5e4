"""Runs code in a fresh interpreter, for what happens once per process."""

import os
import subprocess
import sys
import textwrap


def run_python(code, *, env=None, path=(), cwd=None, check=True, timeout=120):
    """Run `code` with `env` added and `path` on sys.path. With `check`, it must exit 0."""
    search = [*map(str, path), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(search), **(env or {})},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
