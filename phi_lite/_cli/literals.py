"""Arrays and attributes as they are typed in a shell, in Python's or JSON's spelling."""

from __future__ import annotations

import ast
import math
import warnings
from collections.abc import Iterator
from typing import Any

_WORDS = {"true": True, "false": False, "nan": math.nan, "inf": math.inf, "infinity": math.inf}


def parse(text: str) -> Any:
    """The number, or nested lists of numbers, that `text` spells. `ValueError` says why not."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the parser's advice is about programs
            tree = ast.parse(text.strip(), mode="eval")
        return _value(tree.body)
    except SyntaxError as error:
        raise ValueError(error.msg.partition(";")[0].rstrip(".?")) from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None


def attribute(text: str) -> Any:
    """A literal, `None`, or else the text itself, as in `mode=clip`."""
    if text.strip().lower() in ("none", "null"):
        return None
    try:
        value = parse(text)
    except ValueError:
        is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        return text[1:-1] if is_quoted else text
    return tuple(value) if isinstance(value, list) else value


def numbers_in(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from numbers_in(item)
    else:
        yield value


def default_dtype(value: Any) -> str:
    """bool, int32 (int64 if they do not fit), float32 or complex64."""
    numbers = list(numbers_in(value))
    kinds = set(map(type, numbers))
    if complex in kinds:
        return "complex64"
    if float in kinds or not kinds:
        return "float32"
    if int in kinds:
        return "int32" if min(numbers) >= -(2**31) and max(numbers) < 2**31 else "int64"
    return "bool"


def _value(node: ast.expr) -> Any:
    return [*map(_value, node.elts)] if isinstance(node, ast.List | ast.Tuple) else _number(node)


def _number(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int() | float() | complex() as number):
            return number
        case ast.Name(id=word) if word.lower() in _WORDS:
            return _WORDS[word.lower()]
        case ast.UnaryOp(op=ast.USub()):
            return -_number(node.operand)
        case ast.UnaryOp(op=ast.UAdd()):
            return _number(node.operand)
        case ast.BinOp(op=ast.Add() | ast.Sub(), right=ast.Constant(value=complex() as number)):
            return _number(node.left) + (number if isinstance(node.op, ast.Add) else -number)
    raise ValueError(f"{ast.unparse(node)[:40]} is not a number")
