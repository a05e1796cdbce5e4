"""Identifies a function by its syntax tree, which unlike bytecode is the same in every Python."""

from __future__ import annotations

import ast
import functools
import hashlib
import linecache
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

#: By `digest`, the functions of torch_geometric 2.7 and 2.8 on whose behaviour we rely. To admit a
#: release, read what changed in them, and add the digests that a failing test prints.
KNOWN = {
    "1aaecdbbe848": "MessagePassing.propagate",
    "4ad99c361a6f": "MessagePassing.edge_updater",
    "6fd1ea31e57d": "MessagePassing.aggregate",
    "df33f13bac59": "MessagePassing._collect",
    "392dc1cc31cb": "MessagePassing._lift",
    "9f363da2bf30": "MessagePassing._index_select",
    "f8b3ee05613c": "MessagePassing._index_select_safe",
    "842812bb9c6c(02e6a6d48837)": "Aggregation.__call__",
    "65d99c222434": "Aggregation.reduce",
    "5c594d98e258": "SumAggregation.forward",
    "2dd309ecfacb": "MeanAggregation.forward",
    "151090e2c572": "MinAggregation.forward",
    "7c97cec90eb6": "MaxAggregation.forward",
    "e27152abe060": "GATConv.edge_update",
    "e4d9459f02a7": "GATv2Conv.edge_update",
    "04b86a549e77": "TransformerConv.message",
    "b90d3bba3fda": "RGCNConv.message",
    "302a94018fb4": "scatter",
    "1b5c4d90af1c": "softmax",  # of 2.7
    "78d6a99dd346": "softmax",
    "d93044ebe2b2": "templates",
}
#: The files from which `propagate` and `edge_updater` are generated.
_TEMPLATES = "collect.jinja", "edge_updater.jinja", "propagate.jinja"
#: Annotations, and the text of errors. Python 3.12 changed the tree of an f-string.
_IGNORED_FIELDS = frozenset(["annotation", "returns", "decorator_list", "ctx", "kind", "exc"])
#: Two threads inside `catch_warnings`, as with DataParallel, can leave every warning ignored.
_parsing = threading.Lock()


def name_of(function: object) -> str | None:
    """Return which of the known functions this one is, whatever it is called."""
    return KNOWN.get(digest(function))


def method_of(owner: object, name: str) -> FunctionType | None:
    """Return the function that `owner.name()` runs, if it is a plain method of `owner`."""
    method = getattr(owner, name, None)
    if type(method) is not MethodType or method.__self__ is not owner:
        return None
    return method.__func__ if isinstance(method.__func__, FunctionType) else None


def is_generated(function: FunctionType | None) -> bool:
    """Return whether a function is from a module that torch_geometric made from its templates."""
    names = function.__globals__ if function else {}
    return "CollectArgs" in names and names["__name__"].endswith(("_propagate", "_edge_updater"))


@functools.cache
def templates_digest() -> str:
    folder = Path(sys.modules["torch_geometric.nn.conv"].__path__[0])
    paths = [folder / name for name in _TEMPLATES]
    return _hashed("".join(path.read_text("utf-8") for path in paths if path.is_file()))


def digest(function: object) -> str:
    """Return a digest of a function and of those that it decorates, or "" if it has no source."""
    if not isinstance(function, FunctionType):
        return ""
    own, inner = _code_digest(function.__code__), getattr(function, "__wrapped__", None)
    return own if inner is None else f"{own}({digest(inner)})"


@functools.lru_cache(maxsize=1024)
def _code_digest(code: CodeType) -> str:
    tree = syntax_of(code)
    return "" if tree is None else _hashed(_spelled([tree.args, tree.body]))


@functools.lru_cache(maxsize=1024)
def syntax_of(code: CodeType) -> ast.FunctionDef | None:
    """Return the definition of `code` without its docstring, or `None` if its source is lost."""
    trees, codes = _parsed("".join(linecache.getlines(code.co_filename)))
    # The file may have been edited since it was imported, so it must compile to this very code.
    return trees.get((code.co_name, code.co_firstlineno)) if code in codes else None


@functools.lru_cache(maxsize=8)
def _parsed(source: str) -> tuple[dict[tuple[str, int], ast.FunctionDef], set[CodeType]]:
    """Return the functions of a file, by name and first line, and all that they compile to."""
    try:
        with _parsing, warnings.catch_warnings(action="ignore"):  # the import gave them already
            module = ast.parse(source)
            codes = set(_codes_in(compile(module, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return {}, set()
    trees = {}
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
            first = node.decorator_list[0] if node.decorator_list else node
            trees[node.name, first.lineno] = node
    return trees, codes


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _spelled(node: Any) -> str:
    """Spell a tree as `ast.dump` does, but without the empty fields that each Python adds."""
    if isinstance(node, list):
        return f"[{','.join(map(_spelled, node))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = [
        f"{name}={_spelled(value)}"
        for name, value in ast.iter_fields(node)
        if name not in _IGNORED_FIELDS and value not in (None, [])
    ]
    return f"{type(node).__name__}({','.join(fields)})"


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
