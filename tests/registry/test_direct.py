"""Decisions that are cached by an array's signature, and a backend's own way to carry them out."""

import numpy as np
import pytest
from support.toy import ToyArray, ToyBackend

import phi_lite as phi


def add(ctx, x, y, *, scale=1):
    return ToyArray((x.values + y.values) * scale, x.device)


class Boxed:
    def __init__(self, values):
        self.values = np.array(values, "float32")


class Boxes(phi.Adapter):
    name, interface_version = "boxes", 1
    unwrapped = 0

    def owns(self, value):
        return isinstance(value, Boxed)

    def unwrap(self, array):
        self.unwrapped += 1
        return ToyArray(array.values, 0)

    def wrap(self, array, like):
        return Boxed(array.values)

    def signature_of(self, array):
        return array.values.shape if array.values.size else None


class Quick(ToyBackend):
    """Has a direct call for `add`, and counts how often it is planned and made."""

    planned = made = 0

    def signature_of(self, array):
        return array.device, array.shape, array.dtype

    def direct_call(self, ctx, kernel, inputs, attrs):
        if kernel is not add:
            return None
        self.planned += 1

        def call(x, y):
            self.made += 1
            values = (x.values + getattr(y, "values", y)) * attrs.get("scale", 1)
            return Boxed(values) if ctx.adapter else ToyArray(values, x.device)

        return call


@pytest.fixture
def quick():
    phi.register_backend(backend := Quick())
    phi.register_kernel("add", "toy", "all")(add)
    return backend


def toy(values, dtype="float32", place="toy"):
    array = phi.to_tensor(values, place, dtype)
    phi.place_of(array)  # a call on a type that was never seen takes the general path
    return array


def test_it_is_planned_once_for_each_signature_and_set_of_attributes(run, quick):
    for value in 1, 2:
        assert run("add", toy([value]), toy([10])).values.tolist() == [value + 10]
        assert run("add", toy([value, 0]), toy([10])).values.tolist() == [value + 10, 10]
        assert run("add", toy([value]), toy([10]), scale=2).values.tolist() == [2 * value + 20]
    assert (quick.planned, quick.made) == (3, 6)


def test_numbers_are_converted_on_each_call(run, quick):
    phi.define_op("add", inputs=["x", "y"], check=lambda x, y: {"y": x.dtype})
    x = toy([1], "uint8")
    assert [run("add", x, number).values.tolist() for number in (1, 2)] == [[2], [3]]
    with pytest.raises(phi.InvalidArgumentError, match="300"):
        run("add", x, 300)
    assert (quick.planned, quick.made) == (1, 2)


def test_what_needs_more_than_the_kernel_takes_the_general_path(run, quick):
    phi.define_op("add", inputs=["x", "y"], check=lambda x, y: {"y": x.dtype})
    x = toy([1])
    results = [run("add", x, x), run("add", x, toy([1], "float16")), run("add", x, [1])]
    with phi.trace() as trace:
        results.append(run("add", x, x))
    with phi.options(verify=True):
        results.append(run("add", x, x))
    assert [result.values.tolist() for result in results] == [[2]] * 5
    assert (trace.events[0].kind, quick.made) == ("dispatch", 1)


def test_a_new_kernel_takes_over_and_a_pin_brings_the_old_one_back(run, quick):
    x, (first,) = toy([1]), phi.kernels("add")
    assert run("add", x, x).values.tolist() == [2]
    phi.register_kernel("add", "toy", "all", priority=1, when=lambda x, y: x.values[0] > 0)(
        lambda ctx, x, y: "newer"
    )
    assert run("add", toy([1]), x) == "newer"
    assert run("add", toy([-1]), x).values.tolist() == [0]
    with phi.options(kernel=first):
        assert run("add", x, x).values.tolist() == [2]
    assert quick.made == 2


def test_places_are_still_checked(run, quick):
    run("add", toy([1]), toy([1]))
    with pytest.raises(phi.InvalidArgumentError, match=r"toy:0 but .* toy:1"):
        run("add", toy([1]), toy([1], place="toy:1"))


def test_an_adapters_arrays_are_unwrapped_only_to_plan(run, quick):
    phi.register_adapter(boxes := Boxes())
    assert [run("add", Boxed([n]), Boxed([1])).values.tolist() for n in (1, 2)] == [[2], [3]]
    assert (boxes.unwrapped, quick.made) == (2, 2)
    assert run("add", Boxed([]), Boxed([1])).values.shape == (0,)
    assert (boxes.unwrapped, quick.made) == (4, 2)
