"""Runs where_index on each place, shows the XPU's round trip, and times the CPU beside NumPy."""

import statistics
import timeit

import numpy as np

import phi_lite as phi

x = np.array([[0, 3], [5, 0]], dtype="float32")
print(f"where_index({x.tolist()})")
for place in "cpu", "xpu", "cuda":
    try:
        on_place = phi.to_tensor(x, place=place)
    except phi.BackendUnavailableError as error:
        print(f"  {error}")
        continue
    indices = phi.to_numpy(phi.run("where_index", on_place))
    kernel = phi.explain("where_index", on_place).kernel
    print(f"  {phi.place_of(on_place)!s:7} {indices.tolist()}  by the {kernel.variant} kernel")

print("\nOn the XPU, the host must learn the count before it can allocate the result:")
on_xpu = phi.to_tensor(x, place="xpu")
with phi.trace() as trace:
    phi.run("where_index", on_xpu)
for event in trace.events:
    if event.kind in ("dispatch", "launch", "copy"):
        size = f" ({event.nbytes} bytes)" if event.kind == "copy" else ""
        print(f"  {event.kind:9}{event.name}{size}")

print("\nwhere_index on the CPU: a 256 x 256 x 256 mask, half true")
mask = np.random.default_rng(0).integers(2, size=(256, 256, 256), dtype="uint8").view(bool)
assert np.array_equal(phi.where_index(mask), np.argwhere(mask))
numpy_time, our_time = (
    statistics.median(timeit.repeat(lambda find=find: find(mask), number=1, repeat=5))
    for find in (np.argwhere, phi.where_index)
)
print(f"  np.argwhere      {numpy_time * 1e3:6.1f} ms")
print(f"  phi.where_index  {our_time * 1e3:6.1f} ms  ({numpy_time / our_time:.1f}x as fast)")
