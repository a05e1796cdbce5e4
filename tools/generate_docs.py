"""Writes docs/support.md and docs/api.md from the code. With --check, fails if they are stale."""

from __future__ import annotations

import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

import phi_lite as phi

DOCS = Path(__file__).parent.parent / "docs"
MODULES = "phi_lite", "phi_lite.testing", "phi_lite_xpu"
NOTICE = "<!-- Written by tools/generate_docs.py. -->"


def support_page() -> str:
    kernels = phi.kernels()
    backends = sorted({kernel.backend for kernel in kernels})
    every_dtype = max((kernel.dtypes for kernel in kernels), key=len)

    def cell(op: str, backend: str) -> str:
        claimed = {dtype for kernel in phi.kernels(op, backend) for dtype in kernel.dtypes}
        dtypes = [dtype for dtype in every_dtype if dtype in claimed]
        return "all" if len(dtypes) == len(every_dtype) else ", ".join(dtypes) or "none"

    lines = [
        f"# Support\n\n{NOTICE}\n",
        "The dtypes for which each backend has a kernel. Other calls go through the CPU fallback,",
        "except on Dask, where they raise. `phi-lite list` shows the same with your plugins.\n",
        f"| op | {' | '.join(backends)} |",
        "|---" * (1 + len(backends)) + "|",
    ]
    for op in sorted({kernel.op for kernel in kernels}):
        lines.append(f"| `{op}` | {' | '.join(cell(op, backend) for backend in backends)} |")
    return "\n".join([*lines, f"\nAll means: {', '.join(every_dtype)}.\n"])


def signature(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name not in ("self", "cls")]
    return f"{name}{inspect.Signature(bare)}"


def entry(name: str, value: Any) -> str:
    doc = inspect.getdoc(value) or ""
    if inspect.isroutine(value):
        return f"### `{name}`\n\n```text\n{signature(name, value)}\n```\n\n{as_markdown(doc)}\n"
    members = []
    for member, attribute in vars(value).items():
        function = getattr(attribute, "__func__", attribute)
        is_public = member in getattr(value, "__all__", [member]) and not member.startswith("_")
        if is_public and (inspect.isfunction(function) or type(function) is property):
            shown = member if type(function) is property else signature(member, function)
            summary = (inspect.getdoc(function) or "").split("\n\n")[0].replace("\n", " ")
            members.append(f"- `{shown}`: {summary}".removesuffix(": "))
    own = [*getattr(value, "__annotations__", {})]
    fields = ", ".join(f"`{field}`" for field in own if not field.startswith("_"))
    parts = [f"### `{name}`", doc, fields and f"Attributes: {fields}.", "\n".join(members)]
    return "\n\n".join(filter(None, parts)) + "\n"


def as_markdown(doc: str) -> str:
    """Turn a docstring's `Args:` block into a list."""
    text, _, rest = doc.partition("Args:\n")
    arguments, gap, ending = rest.partition("\n\n")
    lines = [
        f"  {line.strip()}"
        if line.startswith(" " * 8)
        else "- `" + line.strip().replace(":", "`:", 1)
        for line in arguments.splitlines()
    ]
    return text + "\n".join(lines) + gap + ending


def api_page() -> str:
    parts = [
        f"# API reference\n\n{NOTICE}\n",
        "These are all the public names; see the [compatibility promise](limits.md).\n",
    ]
    for module in map(importlib.import_module, MODULES):
        parts.append(f"## `{module.__name__}`\n")
        names = sorted(module.__all__, key=lambda name: (name[0].isupper(), name))
        parts += [entry(name, getattr(module, name)) for name in names]
    return "\n".join(parts)


def main() -> None:
    for name, text in ("support.md", support_page()), ("api.md", api_page()):
        if "--check" not in sys.argv:
            (DOCS / name).write_text(text)
        elif (DOCS / name).read_text() != text:
            sys.exit(f"docs/{name} is stale. Run: python tools/generate_docs.py")


if __name__ == "__main__":
    main()
