"""`when_imported` calls back once a module's code has run."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec

import pytest

from phi_lite_startup import when_imported


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (path := tmp_path / "awaited.py").write_text("is_done = True")
    yield path
    sys.modules.pop("awaited", None)


def test_after_the_import_and_at_once_afterwards(source):
    seen = []
    when_imported("awaited", lambda: seen.append(sys.modules["awaited"].is_done))
    withdraw = when_imported("awaited", lambda: seen.append("withdrawn"))
    withdraw()
    assert importlib.util.find_spec("awaited").origin == str(source) and not seen
    module = importlib.import_module("awaited")
    assert seen == [True] and type(module.__spec__) is ModuleSpec
    when_imported("awaited", lambda: seen.append("late"))()
    assert seen == [True, "late"]


def test_not_after_an_import_that_fails(source):
    seen = []
    when_imported("awaited", lambda: seen.append(True))
    source.write_text("1 / 0")
    with pytest.raises(ZeroDivisionError):
        importlib.import_module("awaited")
    assert not seen
    source.write_text("")
    importlib.import_module("awaited")
    assert seen == [True]


def test_after_a_lazy_load(source):
    seen = []
    when_imported("awaited", lambda: seen.append(sys.modules["awaited"].is_done))
    spec = importlib.util.find_spec("awaited")
    loader, spec.loader = spec.loader, importlib.util.LazyLoader(spec.loader)
    module = sys.modules["awaited"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert not seen
    assert module.is_done and seen == [True] and module.__spec__.loader is loader


def test_during_the_import(source):
    source.write_text(
        "from phi_lite_startup import when_imported\n"
        "order = []\n"
        "when_imported(__name__, lambda: order.append('callback'))\n"
        "order.append('end')\n"
    )
    assert importlib.import_module("awaited").order == ["end", "callback"]
