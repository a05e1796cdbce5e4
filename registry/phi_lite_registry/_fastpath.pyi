from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

def connect(
    python_run: Callable[..., Any],
    shortcut: Callable[..., Any],
    overrides: ContextVar[Any],
    open_traces: ContextVar[Any],
    ndarray: type,
    /,
) -> None: ...
def clear() -> None: ...
def run(op: str, /, *inputs: Any, **attrs: Any) -> Any: ...
