"""Writes the reference pages of docs/ from the code. With --check, fails if they are stale."""

from __future__ import annotations

import argparse
import importlib
import inspect
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

import phi_lite as phi
from phi_lite._cli import command_parsers
from phi_lite._cli.records import dtype_list

DOCS = Path(__file__).parent.parent / "docs"
MODULES = "phi_lite", "phi_lite.testing", "phi_lite_xpu"
NOTICE = "<!-- Written by tools/generate_docs.py. -->"
#: Their messages could be fused, but they do not call `propagate`, or always pass it a sparse
#: adjacency or several aggregations.
NEVER_FUSED = {"FusedGATConv", "GravNetConv", "MessagePassing", "PANConv"}
CLI_PREFACE = """\
`phi-lite` and `python -m phi_lite` are the same program, and `--help` prints each section of this
page. Results go to stdout, and progress and warnings to stderr. With `--json`, what a plugin prints
goes to stderr too. Text other than code fits 80 columns, and is plain when piped or under
`NO_COLOR`. A mistake gets a short message and exit status 2. The
[`PHI_LITE_*` variables](guide.md#options) apply as they do in Python.
"""


def support_page() -> str:
    kernels = phi.kernels()
    backends = sorted({kernel.backend for kernel in kernels})
    every_dtype = max((kernel.dtypes for kernel in kernels), key=len)

    def cell(op: str, backend: str) -> str:
        claimed = {dtype for kernel in phi.kernels(op, backend) for dtype in kernel.dtypes}
        return dtype_list(claimed) or "none"

    lines = [
        f"# Support\n\n{NOTICE}\n",
        "The dtypes for which each backend has a kernel. Other calls go through the CPU fallback,",
        "except on Dask, where they raise. `phi-lite list` shows the same with your plugins.\n",
        f"| op | {' | '.join(backends)} |",
        "|---" * (1 + len(backends)) + "|",
    ]
    for op in sorted({kernel.op for kernel in kernels}):
        lines.append(f"| `{op}` | {' | '.join(cell(op, backend) for backend in backends)} |")
    return "\n".join([*lines, f"\nAll means: {', '.join(every_dtype)}. Floats are real.\n"])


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
        is_public &= not getattr(function, "__name__", "").startswith("_")
        if is_public and (inspect.isfunction(function) or type(function) is property):
            shown = member if type(function) is property else signature(member, function)
            needed = " (required)" if getattr(function, "__isabstractmethod__", False) else ""
            text = " ".join((inspect.getdoc(function) or "").split())
            members.append(f"- `{shown}`{needed}: {text}".removesuffix(": "))
    parts = [f"### `{name}`", doc, "\n".join([*attributes(value), *members])]
    return "\n\n".join(filter(None, parts)) + "\n"


def attributes(owner: Any) -> list[str]:
    """List the annotated attributes of a class, each with its default and its `#:` comment."""
    items = []
    for name in inspect.get_annotations(owner) if inspect.isclass(owner) else ():
        pattern = rf"((?:^    #: .*\n)*)^    {name}: [^=\n]*?(?:( = (?!field).*)| = .*)?$"
        found = re.search(pattern, source_of(owner), re.MULTILINE)
        if found and not name.startswith("_"):
            text = " ".join(found[1].replace("#:", "").split())
            items.append(f"- `{name}{found[2] or ''}`: {text}".removesuffix(": "))
    return items


def source_of(kind: type) -> str:
    """Return the source from the class on. `inspect` looks for it in the public module instead."""
    for name, module in list(sys.modules.items()):
        is_holder = name.startswith("phi_lite") and vars(module).get(kind.__name__) is kind
        if is_holder and (
            found := re.search(rf"^class {kind.__name__}\b", inspect.getsource(module), re.M)
        ):
            return found.string[found.start() :]
    raise LookupError(f"No module of phi-lite defines {kind.__name__}.")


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
        "These are all the public names; see the [promises](limits.md#the-promises).\n",
    ]
    for module in map(importlib.import_module, MODULES):
        parts.append(f"## `{module.__name__}`\n")
        names = sorted(module.__all__, key=lambda name: (name[0].isupper(), name))
        parts += [entry(name, getattr(module, name)) for name in names]
    return "\n".join(parts)


def command_section(name: str, parser: argparse.ArgumentParser) -> str:
    usage = " ".join(parser.format_usage().split()[1:]).replace(" [-h]", "")
    rows = [
        f"| `{' '.join(filter(None, [', '.join(action.option_strings), action.metavar]))}` "
        f"| {action.help} |"
        for action in parser._actions
        if action.dest not in ("help", "json")
    ]
    parts = [
        f"## {name}",
        f"{parser.description[0].upper()}{parser.description[1:]}.",
        "```text\n" + textwrap.fill(usage, 100, subsequent_indent="    ") + "\n```",
        rows and "\n".join(["| argument | meaning |", "|---|---|", *rows]),
        parser.epilog.strip(),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def cli_page() -> str:
    sections = [command_section(*item) for item in command_parsers()[1].items()]
    return "\n".join([f"# Command line\n\n{NOTICE}\n", CLI_PREFACE, *sections])


def graphs_page() -> str:
    """Return the page with its table of fused layers, or as it is without torch_geometric."""
    page = (DOCS / "graphs.md").read_text()
    try:
        from torch_geometric.nn import MessagePassing, conv
    except (ImportError, AttributeError):  # the second, on a PyTorch with no TorchScript
        return page
    from phi_lite._torch.graph_layers.propagation import ops_of

    by_ops: dict[tuple[str, ...], list[str]] = {}
    for name in sorted(set(conv.classes) - NEVER_FUSED):
        if issubclass(kind := getattr(conv, name), MessagePassing) and (ops := ops_of(kind)):
            by_ops.setdefault(ops, []).append(name)
    lines = ["| layers | ops |", "|---|---|"]
    for ops, names in by_ops.items():
        cells = [", ".join(f"`{one}`" for one in cell) for cell in (names, ops)]
        lines.append(f"| {' | '.join(cells)} |")
    table = "\n\n" + "\n".join(lines) + "\n\n"
    return re.sub("(?<=<!-- layers:start -->).*(?=<!-- layers:end -->)", table, page, flags=re.S)


def main() -> None:
    for name, text in {
        "support.md": support_page(),
        "api.md": api_page(),
        "cli.md": cli_page(),
        "graphs.md": graphs_page(),
    }.items():
        if "--check" not in sys.argv:
            (DOCS / name).write_text(text)
        elif (DOCS / name).read_text() != text:
            sys.exit(f"docs/{name} is stale. Run: python tools/generate_docs.py")


if __name__ == "__main__":
    main()
