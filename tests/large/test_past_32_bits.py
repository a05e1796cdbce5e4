"""Each op where a 32-bit count or offset would wrap. Needs 20 GB on the place under test."""

import numpy as np
import pytest

import phi_lite as phi

pytestmark = pytest.mark.large

N = 2**31 + 5
SIZES = [2**31 - 1, N]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def xp(request):
    if request.param == "cpu":
        yield np
    else:
        import cupy

        yield cupy
        cupy.get_default_memory_pool().free_all_blocks()


def marked(xp, size, dtype="uint8"):
    """Zeros, but for 1, 2, 3, ... at a few places around the 32-bit edges, and those places."""
    edges = {0, 2**31 - 2, 2**31 - 1, 2**31, 2**32 - 1, 2**32, size - 1}
    places = sorted(place for place in edges if place < size)
    x = xp.zeros(size, dtype)
    for number, place in enumerate(places, 1):
        x[place] = number
    return x, places


def numbers(places):
    return list(range(1, len(places) + 1))


def values_at(x, places):
    return [x[place].item() for place in places]


def total(x):
    return sum(int(x[start : start + 2**28].sum()) for start in range(0, len(x), 2**28))


@pytest.mark.parametrize("size", [*SIZES, 2**32 + 6])
def test_where_index_and_count_of_a_sparse_mask(xp, size):
    mask, places = marked(xp, size, "bool")
    assert phi.where_index(mask).tolist() == [[place] for place in places]
    assert phi.count_nonzero(mask).item() == len(places)
    indices, count = phi.where_index_static(mask, size=len(places) + 1)
    assert (indices.ravel().tolist(), count.item()) == ([*places, size], len(places))
    if size % 2 == 0:
        pairs = mask.reshape(-1, 2)
        assert phi.where_index(pairs).tolist() == [list(divmod(place, 2)) for place in places]
        by_column = sorted([place % 2, place // 2] for place in places)
        assert phi.where_index(pairs.T).tolist() == by_column


def test_counts_past_2_to_the_32(xp):
    ones = xp.ones((2, 2**32 + 3), "bool")
    assert phi.count_nonzero(ones).item() == 2**33 + 6
    assert phi.count_nonzero(ones, axis=1).tolist() == [2**32 + 3] * 2
    assert phi.where_index_static(ones[0], size=1)[1].item() == 2**32 + 3
    assert phi.masked_select_static(ones[0], ones[1], size=1)[1].item() == 2**32 + 3


def test_where_index_with_more_than_2_to_the_31_rows(xp):
    out = phi.where_index(xp.broadcast_to(xp.asarray(True), (N,)))
    places = [0, 2**30, 2**31 - 1, 2**31, N - 1]
    assert out.shape == (N, 1) and values_at(out, places) == places


@pytest.mark.parametrize("size", SIZES)
def test_selecting_nearly_everything(xp, size):
    x, places = marked(xp, size)
    mask = xp.ones(size, "bool")
    mask[1] = False
    shifted = [max(place - 1, 0) for place in places]
    for select in (
        phi.masked_select,
        phi.boolean_mask,
        lambda x, mask: phi.masked_select_static(x, mask, size=size - 1)[0],
    ):
        out = select(x, mask)
        assert out.shape == (size - 1,) and values_at(out, shifted) == numbers(places)
        assert total(out) == sum(numbers(places))
    back = phi.masked_scatter(xp.full((), 9, "uint8"), mask, out)
    assert values_at(back, [1, *places]) == [9, *numbers(places)]
    assert total(back) == 9 + sum(numbers(places))


@pytest.mark.parametrize("size", SIZES)
def test_where_and_its_gradient(xp, size):
    x, places = marked(xp, size)
    mask = xp.ones(size, "bool")
    mask[size - 1] = False
    *kept, last = numbers(places)
    out = phi.where(mask, x, 77)
    assert values_at(out, places) == [*kept, 77] and total(out) == sum(kept) + 77
    dx, dy = phi.where_grad(mask, x)
    assert values_at(dx, places) == [*kept, 0] and total(dx) == sum(kept)
    assert dy[size - 1].item() == last == total(dy)


@pytest.mark.parametrize("size", SIZES)
def test_gather_and_scatter_in_a_long_axis(xp, size):
    x, places = marked(xp, size)
    index = xp.asarray(places)[:, None]
    assert phi.gather_nd(x, index).tolist() == numbers(places)
    assert phi.gather_nd(x, xp.asarray([[-1]], "int32")).tolist() == [len(places)]
    for reduce, expected in ("set", [10] * len(places)), ("add", [10 + n for n in numbers(places)]):
        out = phi.scatter_nd(x, index, 10, reduce=reduce)
        assert values_at(out, places) == expected and total(out) == sum(expected)
    with pytest.raises(phi.OutOfRangeError, match=f"is {size}, .* size {size}"):
        phi.gather_nd(x, index + 1)


def test_rows_whose_int32_index_times_their_length_overflows(xp):
    rows, width = 2**11 + 2, 2**20
    x = xp.zeros((rows, width), "uint8")
    x[-1, -1] = 5
    index = xp.arange(rows, dtype="int32")[::-1, None]
    out = phi.gather_nd(x, index)
    assert out[0, -1].item() == 5 == total(out.ravel())
    assert phi.scatter_nd(x, index, out)[-1, -1].item() == 5
    assert total(phi.boolean_mask(x, xp.ones(rows, "bool"))[-1]) == 5
    assert phi.count_nonzero(x, axis=0)[-1].item() == 1


def test_an_index_with_more_than_2_to_the_31_rows(xp):
    index = xp.broadcast_to(xp.asarray([[0], [1]], "int32"), (2**30 + 2, 2, 1))
    out = phi.gather_nd(xp.asarray([3, 4], "uint8"), index)
    assert out[-1].tolist() == [3, 4] and total(out.ravel()) == 7 * (2**30 + 2)


def test_past_the_limit_only_after_broadcasting(xp):
    mask = xp.zeros((2**16 + 1, 1), "bool")
    mask[-1] = True
    row = (xp.arange(2**15) % 251).astype("uint8")
    assert phi.masked_select(row, mask).tolist() == row.tolist()
    out = phi.where(mask, row, 0)
    assert out[-1].tolist() == row.tolist() and total(out.ravel()) == total(row)


def test_a_small_view_that_spans_over_4_gib(xp):
    view = xp.zeros(2**32 + 1, "uint8")[:: 2**31]
    view[1], view[2] = 7, 8
    for x, expected in (view, [0, 7, 8]), (view[::-1], [8, 7, 0]):
        mask = xp.asarray(expected) > 0
        assert phi.where_index(x).ravel().tolist() == np.flatnonzero(expected).tolist()
        assert phi.masked_select(x, mask).tolist() == [value for value in expected if value]
        assert phi.where(mask, x, 0).tolist() == expected
        assert phi.gather_nd(x, [[0], [1], [2]]).tolist() == expected
