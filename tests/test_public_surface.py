"""Holds what is public to public_surface.txt, so that no name comes or goes by accident."""

import dataclasses
import importlib
import inspect
import json
import re
from pathlib import Path

import pytest
from support.processes import run_python
from support.toy import ToyBackend

import phi_lite as phi
import phi_lite_startup
from phi_lite._cli import command_parsers, main

MODULES = "phi_lite", "phi_lite.testing", "phi_lite_xpu", "phi_lite_xpu.xdnn"
PACKAGES = "phi_lite", "phi_lite_registry", "phi_lite_cpu", "phi_lite_cuda", "phi_lite_dask"
COMMANDS = [
    "list",
    "show where",
    "explain where",
    "doctor",
    "run where_index [1] --trace",
    "check faulty --op where_index --quick",
    "bench where_index --sizes 8",
    "new-backend mine",
]
#: Objects of the JSON output whose keys are data.
FREE_FORM = "details", "variables"


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


def class_lines(name, cls):
    bases = [base.__name__ for base in cls.__bases__ if not base.__name__.startswith("_")]
    yield f"{name}: {', '.join(bases) or 'object'}"
    for member in sorted({*vars(cls), *inspect.get_annotations(cls)}):
        if not member.startswith("_"):
            value = getattr(cls, member, None)
            abstract = " (abstract)" * (member in getattr(cls, "__abstractmethods__", ()))
            yield f"{name}.{member}{signature(value) if inspect.isroutine(value) else ''}{abstract}"


def python_lines():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                yield from class_lines(path, value)
            elif callable(value):
                yield f"{path}{signature(value)}"
    for cls in phi.ArraySpec, phi.Place, phi.testing.Case:
        fields = cls._fields if cls is phi.ArraySpec else [f.name for f in dataclasses.fields(cls)]
        yield f"{cls.__name__} is built from: {', '.join(fields)}"


def key_paths(value, path):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in FREE_FORM:
                yield from key_paths(item, f"{path}.{key}")


def command_lines(capsys):
    for name, parser in command_parsers()[1].items():
        yield from (f"phi-lite {name} {flag}" for flag in parser._option_string_actions)
    for command in COMMANDS:
        main([*command.split(), "--json"])
        yield from key_paths(json.loads(capsys.readouterr().out), f"json {command.split()[0]}")


def variable_lines():
    yield phi_lite_startup.VARIABLE
    for package in map(importlib.import_module, (*PACKAGES, "phi_lite_xpu")):
        for file in Path(package.__file__).parent.rglob("*.py"):
            yield from re.findall(r'"(PHI_LITE_[A-Z_]+)"', file.read_text())


@pytest.fixture
def faulty_backend(sandbox):
    """Makes the keys of a failure and of a problem appear."""
    phi.register_backend(type("Faulty", (ToyBackend,), {"name": "faulty"})())
    phi.register_kernel("where_index", "faulty", "bool")(lambda ctx, condition: condition)
    phi.register_kernel("where_index", "absent", "bool")(lambda ctx, condition: condition)


def test_the_public_surface_is_as_pinned(faulty_backend, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = {*python_lines(), *command_lines(capsys), *variable_lines()}
    pinned = set(Path(__file__).with_name("public_surface.txt").read_text().splitlines())
    lost, new = ("\n".join(sorted(lines)) for lines in (pinned - found, found - pinned))
    assert not lost, f"Restore these, or drop them and say so in CHANGELOG.md:\n{lost}"
    assert not new, f"Hide these, or add them to public_surface.txt:\n{new}"


def test_nothing_public_hides_outside_all():
    for name in "phi_lite", "phi_lite.testing":
        module = importlib.import_module(name)
        visible = {name for name in vars(module) if not name.startswith("_")}
        hooks = {"load_ipython_extension", "unload_ipython_extension"}
        assert visible - {"testing", *hooks} == set(module.__all__)


def test_public_classes_show_under_their_public_names():
    for module in map(importlib.import_module, MODULES):
        classes = [
            value for name in module.__all__ if inspect.isclass(value := getattr(module, name))
        ]
        assert [cls for cls in classes if cls.__module__ != module.__name__] == []


def test_the_import_loads_no_backend_and_a_call_no_heavy_library():
    code = """
        import sys
        import phi_lite

        def loaded(*names):
            return sorted(name for name in names if name in sys.modules)

        print(loaded("phi_lite_cpu", "phi_lite_cuda", "phi_lite_xpu", "importlib.metadata"))
        phi_lite.where_index([1])
        print(loaded("cupy", "torch", "jax", "paddle", "dask", "rich", "ml_dtypes", "pytest"))
    """
    assert run_python(code).stdout == "[]\n[]\n"
