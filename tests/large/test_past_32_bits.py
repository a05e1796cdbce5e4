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


def test_nonzero_of_a_sparse_mask(xp):
    mask, places = marked(xp, 2**32 + 6, "bool")
    assert [found.tolist() for found in phi.nonzero(mask)] == [places]
    rows, columns = phi.nonzero(mask.reshape(2, -1))
    assert list(zip(rows.tolist(), columns.tolist(), strict=True)) == [
        divmod(place, 2**31 + 3) for place in places
    ]


def test_take_from_a_long_axis(xp):
    x, places = marked(xp, 2**32 + 6)
    assert phi.take(x, xp.asarray(places)).tolist() == numbers(places)
    # The halves hold 1, 2, 3, 4 and 5, 6, 7, and the second starts at 2**31 + 3.
    ends = phi.take(x.reshape(2, -1), xp.asarray([0, -1, -3], "int32"), axis=1)
    assert ends.tolist() == [[1, 0, 4], [0, 7, 0]]
    with pytest.raises(phi.OutOfRangeError, match=f"is {x.size}, .* size {x.size}"):
        phi.take(x, xp.asarray(places) + 1)


def test_take_with_more_than_2_to_the_31_indices(xp):
    index = xp.broadcast_to(xp.asarray([0, 1], "int32"), (2**30 + 2, 2))
    out = phi.take(xp.asarray([3, 4], "uint8"), index)
    assert out[-1].tolist() == [3, 4] and total(out.ravel()) == 7 * (2**30 + 2)


def test_compress_and_boolean_scatter_of_nearly_everything(xp):
    x, places = marked(xp, N)
    mask = xp.ones(N, "bool")
    mask[1] = False
    out, flags = phi.compress(mask, (x, mask))
    assert values_at(out, [max(place - 1, 0) for place in places]) == numbers(places)
    assert out.shape == flags.shape == (N - 1,) and flags.all()
    del flags
    back = phi.boolean_scatter(xp.broadcast_to(xp.asarray(9, "uint8"), (N,)), mask, out)
    assert values_at(back, [1, *places]) == [9, *numbers(places)]
    assert total(back) == 9 + sum(numbers(places))


def test_segment_reduce_into_more_than_2_to_the_31_slots(xp):
    ids, values = xp.asarray([N - 1, 2**31, 0, N - 1]), xp.asarray([1, 2, 3, 4], "uint8")
    for reduce, last in ("add", 5), ("min", 1):
        out = phi.segment_reduce(values, ids, size=N, reduce=reduce)
        assert values_at(out, [0, 2**31, N - 1]) == [3, 2, last] and total(out) == 5 + last


def test_segment_reduce_of_more_than_2_to_the_31_values(xp):
    rows, width = 2**11 + 2, 2**20
    values = xp.zeros((rows, width), "uint8")
    values[1, -1], values[-1, -1] = 2, 5
    out = phi.segment_reduce(values, xp.arange(rows, dtype="int32") % 2, size=2)
    assert out[1, -1].item() == 7 == total(out.ravel())


def test_segment_reduce_of_more_than_2_to_the_31_ids(xp):
    if xp is not np:
        pytest.skip("a GPU sorts the ids, which needs more than 20 GB")
    values, places = marked(xp, N)
    ids = xp.broadcast_to(xp.asarray(1, "int32"), (N,))
    assert phi.segment_reduce(values, ids, size=2).tolist() == [0, sum(numbers(places))]


def test_updates_in_place(xp):
    x, places = marked(xp, N)
    index = xp.asarray(places)[:, None]
    added = [10 + number for number in numbers(places)]
    assert phi.scatter_nd(x, index, 10, reduce="add", out=x) is x
    with pytest.raises(phi.OutOfRangeError):  # only the last index is bad
        phi.scatter_nd(x, index + 1, 10, out=x)
    assert values_at(x, places) == added and total(x) == sum(added)

    mask, _ = marked(xp, N, "bool")
    phi.boolean_scatter(x, mask, xp.asarray(numbers(places), "uint8"), out=x)
    assert values_at(x, places) == numbers(places) and total(x) == sum(numbers(places))


def test_an_out_that_is_an_input_backwards(xp):
    x, places = marked(xp, N)
    phi.where(xp.asarray(True), x, 0, out=x[::-1])
    assert values_at(x, [N - 1 - place for place in places]) == numbers(places)
    assert total(x) == sum(numbers(places))


@pytest.mark.parametrize("size", [N, 2**32 + 6])
def test_unique_counts_and_places(size):
    x, places = marked(np, size)
    values, index, counts = phi.unique(x, return_index=True, return_counts=True)
    assert values.tolist() == [0, *numbers(places)] and index.tolist() == [1, *places]
    assert counts.tolist() == [size - len(places), *[1] * len(places)]
