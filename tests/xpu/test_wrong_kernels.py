"""Each kernel here would be wrong on a real device."""

import numpy as np
import pytest

import phi_lite as phi
import phi_lite_xpu as xpu
from phi_lite_xpu import check, xdnn


@xpu.routine
def copy(x, out, source, target):
    out[target[0] : target[1]] = x[source[0] : source[1]]


def fault_of(run_kernel, kernel, *inputs):
    with pytest.raises(phi.DeviceError) as caught:
        phi.to_numpy(run_kernel(kernel, *inputs))
    assert caught.value.code == 2
    return str(caught.value)


def test_reading_memory_never_written(run_kernel):
    def kernel(ctx, x):
        half_done, out = ctx.empty(3, "int32"), ctx.empty(3, "int32")
        check(copy(ctx.stream, x, half_done, (0, 2), (0, 2)))
        check(copy(ctx.stream, half_done, out, (0, 3), (0, 3)))
        return out

    first_line = kernel.__code__.co_firstlineno
    message = fault_of(run_kernel, kernel)
    assert message.startswith(f"copy on xpu:0 (launched at {__file__}:{first_line + 3})")
    assert (
        "never written, at element 2 of allocation #2 "
        f"(int32[3], 12 bytes of GM on xpu:0, made at {__file__}:{first_line + 1})"
    ) in message


def test_returning_an_output_that_is_partly_written(run_kernel):
    def kernel(ctx, x):
        out = ctx.empty((3, 1), "int64")  # two are true
        check(xdnn.where(ctx.stream, x, out, 3))
        return out

    assert "never written, at element 2 of allocation #2" in fault_of(run_kernel, kernel)


def test_ignoring_a_status(run_kernel):
    def kernel(ctx, x):
        out = ctx.empty((), "int64")
        xdnn.nonzero_count(ctx.stream, x, out)
        return out

    with xpu.inject_fault("nonzero_count"):
        assert "never written" in fault_of(run_kernel, kernel)


def test_an_output_that_is_too_small(run_kernel):
    def kernel(ctx, x):
        out = ctx.empty((1, 1), "int64")
        check(xdnn.where(ctx.stream, x, out, 2))
        return out

    message = fault_of(run_kernel, kernel)
    assert message.startswith("where on xpu:0")
    assert "out-of-bounds write of element 1 of allocation #2" in message


@pytest.mark.parametrize(
    ("key", "offset"),
    [(3, 3), (-1, -1), (slice(0, 4), 3), (slice(-1, 2), -1), ([0, 9], 9), (slice(1, 5, 2), 3)],
)
@pytest.mark.parametrize("verb", ["read", "write"])
def test_offsets_neither_wrap_nor_clamp(run_kernel, key, offset, verb):
    @xpu.routine
    def touch(x):
        if verb == "read":
            x[key]
        else:
            x[key] = 0

    def kernel(ctx, x):
        check(touch(ctx.stream, x))
        return x

    assert f"out-of-bounds {verb} of element {offset} of" in fault_of(run_kernel, kernel)


def test_scratch_used_after_its_scope(run_kernel):
    def launches_on_it(ctx, x):
        with ctx.scratch() as scratch:
            count = scratch.alloc_l3_or_gm(1, "int32")
        check(xdnn.nonzero_count(ctx.stream, x, count))
        return x

    def returns_it(ctx, x):
        with ctx.scratch() as scratch:
            count = scratch.empty(1, "int32")
            check(xdnn.nonzero_count(ctx.stream, x, count))
        return count

    message = fault_of(run_kernel, launches_on_it)
    assert message.startswith("nonzero_count on xpu:0")
    assert "use after free of allocation #2 (int32[1], 4 bytes of L3" in message
    assert "use after free" in fault_of(run_kernel, returns_it)


def test_another_devices_pointer(run_kernel):
    table = phi.to_tensor([7, 8, 9], "xpu:1", "int32")

    def kernel(ctx, x):
        out = ctx.empty(3, "int32")
        check(copy(ctx.stream, table, out, (0, 3), (0, 3)))
        return out

    message = fault_of(run_kernel, kernel)
    assert message.startswith("copy on xpu:0")
    assert (
        "another device's pointer, to allocation #1 (int32[3], 12 bytes of GM on xpu:1" in message
    )


@pytest.mark.parametrize(
    "read",
    [
        *(int, float, bool, list, np.asarray, range),
        lambda count: count[0],
        lambda count: count.item(),
        lambda count: count == 0,
        lambda count: count != 0,
        lambda count: count > 0,
        lambda count: np.zeros(1) + count,
    ],
)
def test_reading_the_count_without_copying_it(run_kernel, read):
    def kernel(ctx, x):
        with ctx.scratch() as scratch:
            count = scratch.alloc_l3_or_gm(1, "int32")
            check(xdnn.nonzero_count(ctx.stream, x, count))
            read(count)

    with pytest.raises(TypeError, match=r"host cannot read.*to_numpy.*ctx.copy_to_host"):
        run_kernel(kernel)
    assert xpu.memory_stats().l3_used == 0


def test_a_routine_cannot_hand_the_host_a_value(run_kernel):
    seen = []

    @xpu.routine
    def leak(x):
        seen.append(x)
        return x[0]

    def kernel(ctx, x):
        check(leak(ctx.stream, x))
        assert seen == []  # it has not run yet
        return x

    assert "it returned a value" in fault_of(run_kernel, kernel)
    with pytest.raises(phi.DeviceError, match="after the launch ended"):
        seen[0][0]


def test_a_routine_cannot_use_the_hosts_runtime(run_kernel):
    def kernel(ctx, x):
        @xpu.routine
        def cheat():
            ctx.copy_to_host(x)

        check(cheat(ctx.stream))
        return x

    assert "a routine cannot launch, copy or wait" in fault_of(run_kernel, kernel)


def test_a_routine_cannot_swallow_its_fault(run_kernel):
    @xpu.routine
    def careless(x):
        try:
            x[3]
        except Exception:
            x[0] = 0

    def kernel(ctx, x):
        check(careless(ctx.stream, x))
        return x

    assert "out-of-bounds read" in fault_of(run_kernel, kernel)


def test_an_exception_in_a_routine_gives_its_line(run_kernel):
    def broken(x):
        x[0] = 1 // 0

    def kernel(ctx, x):
        check(xpu.routine(broken)(ctx.stream, x))
        return x

    message = fault_of(run_kernel, kernel)
    assert "it raised ZeroDivisionError" in message
    assert message.endswith(f"stopped at {__file__}:{broken.__code__.co_firstlineno + 1}.")


def overruns(ctx, x):
    check(copy(ctx.stream, x, x, (0, 4), (0, 4)))
    return x


def test_a_fault_waits_for_its_own_device_and_is_raised_once(run_kernel):
    x = run_kernel(overruns)
    assert phi.to_numpy(phi.to_tensor([5], "xpu:1")).tolist() == [5]
    with pytest.raises(phi.DeviceError, match="out-of-bounds"):
        phi.to_numpy(x)
    assert phi.to_numpy(phi.where_index(x)).tolist() == [[0], [2]]


def test_reading_a_trace_does_not_hide_a_fault(run_kernel):
    with phi.trace() as trace:
        x = run_kernel(overruns)
    assert "launch copy" in str(trace)
    with pytest.raises(phi.DeviceError, match="out-of-bounds"):
        phi.to_numpy(x)


def test_a_fault_that_nobody_waited_for_ends_the_simulation(run_kernel):
    with pytest.raises(phi.DeviceError, match="out-of-bounds"), xpu.simulate():
        run_kernel(overruns)


@pytest.mark.parametrize(
    ("launch", "code", "reason"),
    [
        (lambda s, x, new: xdnn.nonzero_count(s, np.ones(3), new(1, "int32")), 1, "host memory"),
        (lambda s, x, new: xdnn.nonzero_count(x, new(1, "int32")), 1, "must be ctx.stream"),
        (lambda s, x, new: xdnn.nonzero_count(s, x), 1, "missing .* 'count'"),
        (lambda s, x, new: xdnn.nonzero_count(s, x, new(1, "int8")), 1, "int32 or int64"),
        (lambda s, x, new: xdnn.nonzero_count(s, x, new(1, "int32"), (1,)), 1, "axes of x"),
        (lambda s, x, new: xdnn.nonzero_count(s, new(1, "float64"), x), 4, "x is float64"),
        (lambda s, x, new: xdnn.nonzero_count(s, new(2**31, "bool"), x), 1, "int32 count"),
        (lambda s, x, new: xdnn.where(s, x, new(2, "int64"), x), 1, "ctx.copy_to_host"),
        (lambda s, x, new: xdnn.select(s, new(2, "bool"), x, x, x), 1, "do not broadcast"),
        (lambda s, x, new: xdnn.fill(s, x, (1, 2)), 1, "tiles out"),
        (lambda s, x, new: xdnn.gather_nd(s, x, x, x, new(2, "int64"), 0, "clip", 0), 1, "cannot"),
    ],
)
def test_what_is_known_at_launch_is_a_status_and_no_exception(run_kernel, launch, code, reason):
    def kernel(ctx, x):
        return launch(ctx.stream, x, ctx.empty)

    status = run_kernel(kernel)
    assert status == code
    with pytest.raises(phi.DeviceError, match=reason):
        check(status)


def test_an_own_routine_validates_and_takes_injected_faults(run_kernel):
    @xpu.routine(validate=lambda x, n: (3, "n is too large.") if n > 2 else None)
    def head(x, n):
        x[:n]

    def kernel(ctx, x):
        with xpu.inject_fault("head", 4):
            return head(ctx.stream, x, 1), head(ctx.stream, x, 3), head(ctx.stream, x, n=2)

    assert run_kernel(kernel) == (4, 3, 0)


@pytest.mark.parametrize("use", [lambda p: p * 2, lambda p: 1 - p, lambda p: p > 0, range])
def test_a_pointer_in_arithmetic_says_how_to_read_it(run_kernel, use):
    @xpu.routine
    def forgetful(x):
        assert x.ndim == 1
        use(x)

    def kernel(ctx, x):
        xpu.check(forgetful(ctx.stream, x))
        ctx.stream.synchronize()

    with pytest.raises(phi.DeviceError, match=r"Read them with pointer\[:\]"):
        run_kernel(kernel)


def test_copies_refuse_what_the_link_cannot_carry(run_kernel):
    def copies_a_status(ctx, x):
        ctx.copy_to_host(0)

    def copies_objects(ctx, x):
        ctx.copy_from_host(np.array([{}]))

    with pytest.raises(phi.InvalidArgumentError, match="takes an XPU array, not int"):
        run_kernel(copies_a_status)
    with pytest.raises(phi.InvalidArgumentError, match="Python objects points to host memory"):
        run_kernel(copies_objects)
