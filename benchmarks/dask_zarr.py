"""Selections and ops along edges on a local Dask cluster, over Zarr arrays.

    python benchmarks/dask_zarr.py scale     # four times the workers' memory, and a tenth of that
    python benchmarks/dask_zarr.py compare   # beside dask.array's argwhere and x[mask]
    python benchmarks/dask_zarr.py edges     # as scale, for a list of edges

Each timing covers building the graph, reading the store and making every chunk of the result,
which is then reduced to a digest on the workers. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import logging
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster

import phi_lite as phi

WORKERS = 2
PLANE = (512, 512)
#: 8 MiB of float32, and four chunks to each layer of the volume.
CHUNK = (32, 256, 256)
LAYER_BYTES = CHUNK[0] * math.prod(PLANE) * 4
NODES, EDGE_CHUNK = 100_000, 1 << 20

Select = Callable[[Any, Any], Any]
OURS: dict[str, Select] = {
    "where_index": lambda x, mask: phi.where_index(mask),
    "masked_select": phi.masked_select,
}
#: These also take NumPy arrays, and so give the expected results.
THEIRS: dict[str, Select] = {
    "where_index": lambda x, mask: np.argwhere(mask),
    "masked_select": lambda x, mask: x[mask],
}


def layer(number: int) -> Any:
    return np.random.default_rng(number).random((CHUNK[0], *PLANE), np.float32)


def write_volume(path: Path, layers: int) -> Any:
    """Uniform noise in [0, 1), uncompressed so that no codec is timed."""
    shape = (layers * CHUNK[0], *PLANE)
    store = zarr.create_array(path, shape=shape, chunks=CHUNK, dtype="float32", compressors=None)
    for number in range(layers):
        store[number * CHUNK[0] : (number + 1) * CHUNK[0]] = layer(number)
    return da.from_zarr(str(path))


def digest(chunk: Any) -> Any:
    """A chunk's length and the bits of its last entry: cheap, and wrong if the order is."""
    last = chunk[-1:].reshape(-1).view(f"i{chunk.itemsize}")
    return np.array([len(chunk), *last], np.int64)


def timed(select: Select, x: Any, density: float) -> tuple[float, list[Any]]:
    start = time.perf_counter()
    result = select(x, x < density)
    each = da.map_blocks(digest, result, meta=np.empty((0,) * result.ndim, np.int64))
    keys = list(dask.core.flatten(each.__dask_keys__()))
    digests = Client.current().get(each.__dask_optimize__(each.dask, keys), keys)
    seconds = time.perf_counter() - start
    columns = math.prod(result.numblocks[1:])  # argwhere gives each column its own chunks
    rows = [digests[at : at + columns] for at in range(0, len(digests), columns)]
    return seconds, [np.concatenate([row[0][:1], *(one[1:] for one in row)]) for row in rows]


def require_right(op: str, digests: list[Any], layers: int, density: float) -> None:
    """Compare with NumPy, a layer at a time: the length, and the entry that ends each chunk."""
    ends = np.cumsum([one[0] for one in digests])
    seen = 0
    for number in range(layers):
        values = layer(number)
        expected = THEIRS[op](values, values < density)
        if op == "where_index":
            expected[:, 0] += number * CHUNK[0]
        for end, found in zip(ends, digests, strict=True):
            is_here = found[0] and seen < end <= seen + len(expected)
            if is_here and not np.array_equal(found[1:], digest(expected[: end - seen])[1:]):
                sys.exit(f"{op}: entry {end - 1} differs from NumPy's")
        seen += len(expected)
    if seen != ends[-1]:
        sys.exit(f"{op}: {ends[-1]} entries, but NumPy has {seen}")


@contextmanager
def cluster(memory_limit: int) -> Iterator[Client]:
    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as local,
        Client(local) as client,
    ):
        yield client


def peak_memory() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def scale(folder: Path, memory_limit: int, densities: list[float], repeats: int) -> bool:
    tenth = math.ceil(4 * WORKERS * memory_limit / LAYER_BYTES / 10)
    volumes = {n: write_volume(folder / f"{n}.zarr", n) for n in (tenth, 10 * tenth)}
    small, large = (format_bytes(x.nbytes) for x in volumes.values())
    print(f"{WORKERS} workers limited to {format_bytes(memory_limit)} each; target: at most 12x")
    print(f"{'op':14}{'true':>5}{small:>13}{large:>13}{'ratio':>8}")
    ratios = []
    with cluster(memory_limit) as client:
        workers = set(client.nthreads())
        for op, select in OURS.items():
            for density in densities:
                timed(select, volumes[tenth], density)  # the workers import what they need
                runs = [
                    [timed(select, x, density) for x in volumes.values()] for _ in range(repeats)
                ]
                for layers, (_, digests) in zip(volumes, runs[-1], strict=True):
                    require_right(op, digests, layers, density)
                short, long = (statistics.median(run[i][0] for run in runs) for i in (0, 1))
                ratios.append(long / short)
                print(f"{op:14}{density:5.0%}{short:11.2f} s{long:11.2f} s{ratios[-1]:7.1f}x")
        return report_memory(client, workers) and max(ratios) <= 12


def write_edges(path: Path, chunks: int) -> tuple[Any, Any, Any]:
    """Return random sources and targets, and how many edges end at each node."""
    shape, degrees = (2, chunks * EDGE_CHUNK), np.zeros(NODES, np.int64)
    store = zarr.create_array(
        path, shape=shape, chunks=(1, EDGE_CHUNK), dtype="int64", compressors=None
    )
    for number in range(chunks):
        pairs = np.random.default_rng(number).integers(0, NODES, (2, EDGE_CHUNK))
        store[:, number * EDGE_CHUNK : (number + 1) * EDGE_CHUNK] = pairs
        degrees += np.bincount(pairs[1], minlength=NODES)
    return *da.from_zarr(str(path)), degrees


def edge_results(op: str, sources: Any, targets: Any, degrees: Any) -> tuple[Any, Any]:
    """Return a lazy result of `op` that reads every edge, and what it must be."""
    x = np.ones((NODES, 16), np.float32)
    if op == "gather_reduce":
        return phi.gather_reduce(x, sources, targets, size=NODES), degrees[:, None] * x
    if op == "gather_dot":
        return phi.gather_dot(x, sources, x, targets).sum(dtype=float), 16 * len(sources)
    shares = phi.segment_softmax((sources % 3).astype(np.float32), targets, size=NODES)
    return shares.sum(dtype=float), np.count_nonzero(degrees)


def edges(folder: Path, memory_limit: int) -> bool:
    tenth = math.ceil(4 * WORKERS * memory_limit / (16 * EDGE_CHUNK) / 10)
    graphs = [write_edges(folder / f"{n}.zarr", n) for n in (tenth, 10 * tenth)]
    print(f"{WORKERS} workers limited to {format_bytes(memory_limit)} each")
    print(f"{'op':16}" + "".join(f"{format_bytes(2 * one[0].nbytes):>13}" for one in graphs))
    with cluster(memory_limit) as client:
        workers = set(client.nthreads())
        for op in "gather_reduce", "gather_dot", "segment_softmax":
            seconds = []
            for graph in graphs[0], *graphs:  # in the first run, the workers import what they need
                start = time.perf_counter()
                found, expected = edge_results(op, *graph)
                found = found.compute()
                seconds.append(time.perf_counter() - start)
                np.testing.assert_allclose(found, expected, 1e-5)
            print(f"{op:16}" + "".join(f"{one:11.2f} s" for one in seconds[1:]), flush=True)
        return report_memory(client, workers)


def report_memory(client: Client, workers: set[str]) -> bool:
    """Return whether each of the workers that the run began with is still there."""
    restarted = workers - set(client.nthreads())
    peak = max(client.run(peak_memory).values())
    print(f"peak memory of a worker: {format_bytes(peak)}; restarts: {len(restarted)}")
    return not restarted


def compare(folder: Path, layers: int, densities: list[float], repeats: int) -> bool:
    x = write_volume(folder / "volume.zarr", layers)
    print(f"{x.shape} in chunks of {CHUNK}, {format_bytes(x.nbytes)}; target: at least 2x")
    print(f"{'op':14}{'true':>5}{'read only':>13}{'phi-lite':>13}{'dask.array':>13}{'ratio':>8}")
    ratios = []
    with cluster(parse_bytes("4GiB")):  # room enough that nobody spills
        for op in OURS:
            for density in densities:
                contenders = OURS[op], THEIRS[op]
                for select in contenders:
                    require_right(op, timed(select, x, density)[1], layers, density)
                times = [
                    [time_to_read(x, density), *(timed(one, x, density)[0] for one in contenders)]
                    for _ in range(repeats)
                ]
                floor, ours, theirs = map(statistics.median, zip(*times, strict=True))
                ratios.append(theirs / ours)
                seconds = "".join(f"{one:11.2f} s" for one in (floor, ours, theirs))
                print(f"{op:14}{density:5.0%}{seconds}{ratios[-1]:7.1f}x")
    return min(ratios) >= 2


def time_to_read(x: Any, density: float) -> float:
    """The floor: load each chunk, make its mask and drop it."""
    start = time.perf_counter()
    (x < density).any().compute()
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["scale", "compare", "edges"])
    parser.add_argument(
        "--memory-limit", default="320MiB", help="of each worker, for scale and edges"
    )
    parser.add_argument("--layers", type=int, default=6, help="of 32 MiB each, for compare")
    parser.add_argument("--density", type=float, nargs="+", help="shares of true elements")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", help="where to put the volumes, which are deleted afterwards")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        limit = parse_bytes(args.memory_limit)
        if args.part == "edges":
            with dask.config.set({"array.chunk-size": limit // 10}):
                is_met = edges(Path(folder), limit)
        elif args.part == "scale":
            with dask.config.set({"array.chunk-size": limit // 10}):
                is_met = scale(Path(folder), limit, args.density or [0.01], args.repeats)
        else:
            densities = args.density or [0.01, 0.5]
            is_met = compare(Path(folder), args.layers, densities, args.repeats)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
