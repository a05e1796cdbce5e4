"""A tour of phi-lite: call the ops, add a kernel, speed up a program, and bring up a device."""

import importlib.util
import statistics
import textwrap
import timeit

import numpy as np

import phi_lite as phi

rng = np.random.default_rng(0)


def compare(functions):
    """Print the median time of each function, and its speed against the first."""
    runs = [[timeit.timeit(one, number=1) for one in functions.values()] for _ in range(7)]
    medians = [statistics.median(times) for times in zip(*runs, strict=True)]
    for name, seconds in zip(functions, medians, strict=True):
        print(f"  {name:22}{seconds * 1e3:7.1f} ms  {medians[0] / seconds:4.1f}x")


def call_the_ops():
    x = np.array([[0, 3], [5, 0]], dtype="float32")
    print(f"where_index({x.tolist()}) on each place:")
    for place in "cpu", "xpu", "cuda":
        try:
            on_place = phi.to_tensor(x, place=place)
        except phi.BackendUnavailableError as error:
            print(textwrap.fill(str(error), 80, initial_indent="  ", subsequent_indent="  "))
            continue
        indices = phi.to_numpy(phi.run("where_index", on_place))
        kernel = phi.explain("where_index", on_place).kernel
        print(f"  {phi.place_of(on_place)!s:7} {indices.tolist()}  by the {kernel.variant} kernel")

    print("\nSelect half of 16M floats:")
    values = rng.random(2**24, "float32")
    mask = values > 0.5
    assert np.array_equal(phi.masked_select(values, mask), values[mask])
    compare(
        {
            "values[mask]": lambda: values[mask],
            "np.compress": lambda: np.compress(mask, values),
            "phi.masked_select": lambda: phi.masked_select(values, mask),
        }
    )


def group_and_pass_messages():
    users, spent = np.array([907, 12, 907]), np.array([1.0, 2.0, 4.0])
    keys, ids = phi.unique(users, return_inverse=True)
    totals = phi.segment_reduce(spent, ids)
    print(f"Sum {spent} by the keys {users}: {keys} have {totals}")

    x, sources, targets = np.eye(3), np.array([0, 1, 1, 2]), np.array([0, 0, 1, 2])
    attention = phi.segment_softmax(phi.gather_dot(x, sources, x, targets), targets)
    print(f"\nAttention along the edges {sources} -> {targets}, with no row for each edge:")
    print(phi.gather_reduce(x, sources, targets, attention).round(2))


def add_a_kernel():
    @phi.register_kernel("ascending", "cpu", "int64", variant="reference")
    def by_numpy(ctx, x):
        return np.sort(x)

    @phi.register_kernel("ascending", "cpu", "int64", variant="list", priority=1)
    def by_list(ctx, x):
        return np.array(sorted(x.tolist()))

    @phi.register_kernel("ascending", "cpu", "int64", variant="copy", priority=-1)
    def by_copy(ctx, x):
        return x.copy()

    print("Of three kernels that sort, the preferred one is slow and the fastest is wrong:")
    with phi.tune() as tuning:
        phi.run("ascending", rng.integers(1000, size=10_000))
    print(tuning)


def speed_up_a_program():
    import torch

    x, ids = torch.randn(100_000, 32), torch.randint(100_000, (1_000_000,))

    def step():
        messages = x[ids]
        return messages[messages[:, 0] > 0]

    def accelerated_step():
        with phi.accelerate():
            return step()

    print("Gather 1M rows and filter them, with unchanged PyTorch code:")
    assert torch.equal(accelerated_step(), step())
    compare({"PyTorch": step, "under phi.accelerate": accelerated_step})
    with phi.accelerate() as run:
        step()
        step()  # in the memory that the first one freed
    print(f"\n{run}")


def bring_up_a_device():
    x = phi.to_tensor([[0, 3], [5, 0]], place="xpu", dtype="float32")
    print("On the simulated XPU, the host must learn a count to allocate the result:")
    with phi.trace() as trace:
        phi.run("where_index", x)
    for event in trace.events:
        if event.kind in ("dispatch", "launch", "copy"):
            size = f" ({event.nbytes} bytes)" if event.kind == "copy" else ""
            print(f"  {event.kind:9}{event.name}{size}")


def run_a_model():
    import torch

    device = phi.torch_device("xpu")
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()).to(device)
    for _ in range(2):  # the first step also pays for setting each op up
        with phi.options(fallback="allow"), phi.trace() as trace:
            model(torch.ones(8, 64).to(device)).sum().backward()
    print("A PyTorch model trains there already. These are the kernels to write:")
    print(trace.summary())


def with_torch(show):
    if importlib.util.find_spec("torch"):
        show()
    else:
        print("This part needs PyTorch. Run `make everything`, then `make demo` again.")


print("== Speed up a program")
with_torch(speed_up_a_program)
print("\n== Call the ops")
call_the_ops()
print()
group_and_pass_messages()
print("\n== Add a kernel")
add_a_kernel()
print("\n== Bring up a device")
bring_up_a_device()
print()
with_torch(run_a_model)
