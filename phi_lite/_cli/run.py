"""`phi-lite run`: one call, on files or literals.

Examples:

- `phi-lite run where_index '[[0,1],[1,0]]' --place xpu --trace`
- `phi-lite run where_index_static mask.npy --attr size=8 -o out.npz`
- `phi-lite run gather_nd x.npy out.npz:indices --attr mode=fill`
- `phi-lite run compress keep.npy table.npz -o kept.npz`

An input is one of these:

- A literal, in Python's or JSON's spelling, such as `'[true, False]'` or `'[nan, -inf]'`. It is
  typed as the same list or number is in Python. Where the place has only a 32-bit kernel, literals
  take that dtype, unless that would change a value and the CPU fallback can serve.
- A `.npy` file, in either byte order and either memory order. Pickles are never loaded, and a file
  whose length differs from what its header says is refused. Times, strings and records pass through
  the ops that move them, on the CPU. NumPy saves bfloat16 and float8 as raw bytes, which
  `--dtype bfloat16` or, say, `--dtype float8_e4m3fn` reads.
- A `.npz` file, compressed or not, if it holds one array. `FILE:NAME` picks one of several. The
  `arrays` of `compress` take them all, as does a list input.
- `None`, for an optional input.

`--dtype` rounds floats, the tiniest to zero, and to bool it tests for zero. Any other change of a
value is refused: an overflow, a dropped fraction or imaginary part. So is a literal or a
`fill_value` that overflows the dtype of the array that it meets, and a list in which a float would
round a large integer. The value of an `--attr` is a literal, `None` or a word, as in `axis=0,1`.

`-o` names the arrays of a `.npz` after the outputs. Where their number varies, they are `out0`,
`out1` and so on, or keep the names that they had in their archive. An input that the op writes is
saved with the outputs, as `NAME.input` if an output has its name, and its own file stays as it is.
A failure leaves an existing file whole. The file may be a named pipe.

Put `--trace` after the inputs. It replaces only a `.json` file, an empty one or an earlier trace.

JSON keys:

- `op`, `place`, `kernel`, `fallback`: what ran.
- `outputs`: for each, `name`, `dtype`, `shape` and `values`, which is null with `-o`. A complex
  number is a pair, and NaN and infinities are `"nan"`, `"inf"` and `"-inf"`. A time is a string,
  bytes are Latin-1 text, and a record is an object.
- `file`: the file of `-o`, or null.
- `trace`: null without `--trace`, else `events` and `summary`. An event has `kind`, `name`, `op`,
  `kernel`, `place`, `nbytes`, `start_ns`, `duration_ns` and `modelled`. A row of the summary has
  `op`, `calls`, `fallbacks`, `launches`, `waits`, `bytes_moved` and `host_ns`.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
from typing import Any

import numpy as np

import phi_lite as phi
from phi_lite_registry.catalog import table
from phi_lite_registry.dispatch.inputs.call import require_op
from phi_lite_registry.dispatch.inputs.containers import flatten
from phi_lite_registry.dispatch.inputs.placement import resolve_place
from phi_lite_registry.dispatch.verification import outputs_of
from phi_lite_registry.model.schema import Schema, schema_named

from . import array_files, output
from .array_files import HostArray
from .inputs import arguments_for, read_attributes, read_dtype, read_inputs, require_literals_fit
from .records import json_values, kernel_json

HELP = "run an op on .npy files, .npz files or literals"

Outputs = dict[str, HostArray | None]
#: Their `name` gives only a number of bits.
_SIZED_BY_STR = (np.str_, np.bytes_, np.void)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("op", metavar="OP", help="such as where_index")
    add("inputs", metavar="INPUT", nargs="*", help="x.npy, x.npz:NAME, or a literal like '[0,1]'")
    add("--place", default="cpu", help="such as cuda or xpu:1 (default: cpu)")
    add("--dtype", help="convert the input that picks the kernel to this dtype")
    add("--attr", metavar="NAME=VALUE", action="append", default=[], help="such as mode=clip")
    add("-o", "--output", metavar="FILE", help="write a .npy file, or a .npz for several outputs")
    add(
        "--trace",
        metavar="FILE",
        nargs="?",
        const=True,
        help="print the call's events, or write them to FILE as Chrome trace JSON",
    )


def main(args: argparse.Namespace) -> int:
    _, place = resolve_place(args.place)
    _check_destinations(args.output, args.trace)
    args.op = require_op(args.op)
    schema = table.schemas.get(args.op)
    dtype = None if args.dtype is None else read_dtype(args.dtype)
    attrs = read_attributes(args.attr, schema)
    inputs = read_inputs(args.inputs, schema, dtype)
    arguments = arguments_for(args.op, schema, inputs, place, dtype)

    with phi.trace() as trace:
        result = phi.run(args.op, *arguments, **attrs)
    outputs = _on_host(result, schema, attrs, [getattr(one, "name", "") for one in inputs])
    if (first := next(iter(outputs.values()), None)) is not None:
        require_literals_fit(schema, inputs, attrs, first.dtype)
    if schema and schema.mutates:
        for name, array in _written(schema, arguments).items():
            outputs[f"{name}.input" if name in outputs else name] = array

    if isinstance(args.trace, str):
        with array_files.explaining_write_errors("--trace", args.trace):
            trace.export_chrome(args.trace)
        output.say(f"Wrote the trace to {args.trace}", stderr=True)
    if args.output is not None:
        _save(args.output, outputs)
    if args.json:
        output.print_json(_document(args, place, outputs, trace))
        return 0
    _print_outputs(outputs, place, with_values=args.output is None)
    if args.trace is True:
        output.print_lines(f"\n{trace}\n\n{trace.summary()}")
    return 0


def _check_destinations(path: str | None, trace: str | bool | None) -> None:
    if path is not None:
        if not path.lower().endswith(array_files.SUFFIXES):
            raise phi.InvalidArgumentError(
                f"-o {path} must end in .npy, or in .npz for several outputs."
            )
        array_files.require_writable("-o", path)
    if isinstance(trace, str):
        is_literal = trace.startswith("[") and trace.endswith("]")
        if is_literal or trace in table.op_names() or trace.lower().endswith(array_files.SUFFIXES):
            raise phi.InvalidArgumentError(
                f"--trace would write JSON to {trace!r}, which looks like an op or an input. "
                "Put --trace last, or name a .json file."
            )
        array_files.require_writable("--trace", trace)
        if not _may_replace_with_trace(trace):
            raise phi.InvalidArgumentError(
                f"--trace would replace {trace!r}, which is not a trace. Name a .json file."
            )


def _may_replace_with_trace(path: str) -> bool:
    if path.lower().endswith(".json") or not os.path.isfile(path):
        return True
    with array_files.explaining_write_errors("--trace", path), open(path, "rb") as file:
        start = file.read(256)
    return not start or (start.startswith(b"{") and b'"traceEvents"' in start)


def _on_host(
    result: Any, schema: Schema | None, attrs: dict[str, Any], input_names: list[str]
) -> Outputs:
    results = outputs_of(schema, result)
    names = schema.outputs if schema else ("out",)
    if schema and schema.traits.output_names:
        names = schema.traits.output_names(**attrs)
    if len(names) != len(results):
        names = tuple(f"out{position}" for position in range(len(results)))
    if schema and schema.traits.is_variadic:  # the arrays of an archive keep their names
        given = input_names[len(schema.inputs) - 1 :]
        if all(given) and len(set(given)) == len(given) == len(results):
            names = tuple(given)
    arrays = (o if o is None or type(o) is np.ndarray else phi.to_numpy(o) for o in results)
    return dict(zip(names, arrays, strict=True))


def _written(schema: Schema, arguments: list[Any]) -> Outputs:
    """Return the inputs that the call wrote, since the files that they came from stay unchanged."""
    op, arrays = flatten(schema, schema.name, tuple(arguments))
    flat = schema_named(op) or schema
    return {name: phi.to_numpy(arrays[flat.inputs.index(name)]) for name in flat.mutates}


def _save(path: str, outputs: Outputs) -> None:
    arrays = {name: array for name, array in outputs.items() if array is not None}
    if len(arrays) != 1 and not array_files.is_archive(path):
        raise phi.InvalidArgumentError(
            f"-o {path} can hold one array, but the call gave {len(arrays)}. Name a .npz file."
        )
    array_files.save(path, arrays)
    for dtype in dict.fromkeys(array.dtype for array in arrays.values()):
        if array_files.is_saved_raw(dtype):
            output.warn(f"NumPy's files have no {dtype}. Load with .view(ml_dtypes.{dtype}).")
    output.say(f"Wrote {path}", stderr=True)


def _print_outputs(outputs: Outputs, place: phi.Place, *, with_values: bool) -> None:
    for name, array in outputs.items():
        facts = "None" if array is None else f"{array.dtype}, shape {array.shape}, on {place}"
        output.say(f"{name}: {facts}", "bold")
        if array is None or not with_values:
            continue
        values = array.astype("float32") if array_files.is_saved_raw(array.dtype) else array
        columns = output.width(sys.stdout) - 1  # NumPy leaves out the last comma
        text = np.array2string(values, columns, separator=", ", floatmode="unique")
        output.print_lines(text)
        if array.size > np.get_printoptions()["threshold"]:
            output.say("For every value, pass -o FILE or --json.", "dim", stderr=True)


def _document(
    args: argparse.Namespace, place: phi.Place, outputs: Outputs, trace: phi.Trace
) -> dict[str, Any]:
    def described(name: str, array: HostArray | None) -> dict[str, Any]:
        if array is None:
            return {"name": name, "dtype": None, "shape": None, "values": None}
        values = json_values(array) if args.output is None else None
        dtype = str(array.dtype) if array.dtype.type in _SIZED_BY_STR else array.dtype.name
        return {"name": name, "dtype": dtype, "shape": array.shape, "values": values}

    events = trace.events
    summary = [{"op": op, **dataclasses.asdict(totals)} for op, totals in trace.summary().items()]
    rows = [{**vars(e), "kernel": kernel_json(e.kernel), "place": str(e.place)} for e in events]
    return {
        "op": args.op,
        "place": str(place),
        "kernel": kernel_json(next(event.kernel for event in events if event.kind == "dispatch")),
        "fallback": any(event.kind == "fallback" for event in events),
        "outputs": [described(name, array) for name, array in outputs.items()],
        "file": args.output,
        "trace": None if args.trace is None else {"events": rows, "summary": summary},
    }
