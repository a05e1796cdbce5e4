import textwrap

import pytest
from support.processes import run_python

PRELUDE = """
import sys, numpy as np, phi_lite as phi
sys.modules.update(cupy=None, dask=None)  # doctor would spend seconds importing them
"""


class Site:
    """A folder of installed distributions, which only the processes started here can see."""

    def __init__(self, folder):
        self.folder = folder

    def install(self, name, code, *, distribution=None, module=None):
        module = module or f"plugin_{name}"
        (self.folder / f"{module}.py").write_text(textwrap.dedent(code))
        self.describe(distribution or f"dist-{name}", f"[phi_lite.backends]\n{name} = {module}\n")

    def describe(self, distribution, entry_points):
        info = self.folder / f"{distribution.replace('-', '_')}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {distribution}\nVersion: 1.0\n")
        is_text = isinstance(entry_points, str)
        (info / "entry_points.txt").write_bytes(entry_points.encode() if is_text else entry_points)

    def run(self, code, *, path=(), **settings):
        return run_python(PRELUDE + textwrap.dedent(code), path=[self.folder, *path], **settings)

    def command(self, *arguments, **settings):
        code = f"from phi_lite._cli import main; sys.exit(main({list(arguments)}))"
        return self.run(code, **settings)


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    return Site(tmp_path / "site")
