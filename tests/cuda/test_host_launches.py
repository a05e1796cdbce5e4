"""Which kernels a call launches, and when it compiles. These run against the stand-in."""

import struct

import pytest
from support.cuda_stand_in import CALLS, LENGTHS, WAITING, array, inputs

import phi_lite as phi


def launches(gpu, function, *arrays, **attrs):
    gpu.forget()
    function(*arrays, **attrs)
    return [(work.name, work.blocks) for work in gpu.work]


def test_where_picks_its_walk_by_layout(gpu):
    mask, x = array((512, 512), "bool"), array((512, 512))
    assert launches(gpu, phi.where, mask, x, x) == [("where_dense", 256)]  # 1024 elements a block
    assert launches(gpu, phi.where, mask, x, array((512, 512), offset=1)) == [("where_linear", 256)]
    assert launches(gpu, phi.where, mask, x, array(512)) == [("where_strided", 256)]
    assert launches(gpu, phi.where, mask, x, array((512, 512), order="F")) == [("where_tiled", 64)]
    assert launches(gpu, phi.where, array((0, 512), "bool"), 1.0, 2.0) == []


def test_where_takes_a_number_by_value(gpu):
    assert launches(gpu, phi.where, array(8, "bool"), array(8), 2.5) == [("where_dense", 1)]
    assert struct.pack("f", 2.5) in gpu.work[0].arguments


def test_a_mask_takes_as_few_launches_as_its_length_allows(gpu):
    def plan(length):
        return launches(gpu, phi.where_index, array(length, "bool"))

    assert plan(0) == []
    assert plan(8192) == [("compact_small_positions", 1), ("copy_bytes", 1)]
    assert plan(8193) == [("pack_bits_dense", 1), ("compact_positions", 4)]
    assert plan(2**23) == [("pack_bits_dense", 256), ("compact_positions", 1024)]
    assert [name for name, _ in plan(2**23 + 1)] == [
        "pack_bits_dense",
        "scan_chunks",
        "compact_positions",
    ]


@pytest.mark.parametrize("is_busy", [False, True])
def test_the_count_sizes_the_result(gpu, is_busy):
    gpu.is_busy, gpu.count = is_busy, 77
    for length in LENGTHS:
        gpu.forget()
        assert phi.where_index(array((length // 2, 2), "bool")).shape == (77, 2)
        assert gpu.waits == ([0] if is_busy else [])  # a prompt count is seen without the driver


def test_compress_of_one_array_gives_an_array_and_no_tuple(gpu):
    for length in LENGTHS:
        mask, x, index = inputs(length)
        assert phi.compress(mask, x).shape == (3,)
        assert [one.shape for one in phi.compress(mask, [index])] == [(3, 1)]


def test_only_the_calls_that_need_the_host_wait(gpu):
    gpu.is_busy = True
    for length in LENGTHS:
        for name, call in CALLS.items():
            gpu.forget()
            call(*inputs(length))
            assert len(gpu.waits) == (name in WAITING), name


def test_an_update_in_place_neither_waits_nor_visits_the_whole_array(gpu):
    gpu.is_busy, x = True, array((2**20, 32))
    index, updates, mask = array((8192, 1), "int64"), array((8192, 32)), array(2**20, "bool")
    first = len(gpu.blocks)
    for reduce in "set", "add", "max":
        phi.scatter_nd(x, index, updates, reduce=reduce, mode="fill", out=x)
    phi.boolean_scatter(x, mask, 1.5, out=x)
    assert not gpu.waits
    assert max(work.blocks for work in gpu.work) <= 4096  # a copy of `x` would take 32,768
    assert max(block.size for block in gpu.blocks[first:]) < x.nbytes // 8


@pytest.mark.parametrize("is_in_place", [False, True])
def test_nothing_is_launched_on_out_before_a_check_has_passed(gpu, is_in_place):
    gpu.is_flag_set, gpu.finding = True, (0, -9)
    for length in LENGTHS:
        mask, x, index = inputs(length)
        out = x if is_in_place else array(length)
        for function, arguments in [
            (phi.scatter_nd, (x, index, 1)),
            (phi.masked_scatter, (x, mask, [1, 2])),
            (phi.boolean_scatter, (x, mask, [1, 2])),
            (phi.gather_nd, (array(length), index)),
        ]:
            gpu.forget()
            with pytest.raises((phi.OutOfRangeError, phi.InvalidArgumentError)):
                function(*arguments, out=out)
            assert gpu.work and all(out.data.mem.block not in work.memory for work in gpu.work)


def test_a_short_sum_takes_few_launches(gpu):
    def count(*shape):
        values, ids = array(shape), array(shape[0], "int64")
        return len(launches(gpu, phi.segment_reduce, values, ids, size=8192, mode="fill"))

    assert [count(65_536), count(8192, 64), count(65_536, 64)] == [4, 5, 6]


def test_the_sort_takes_nine_bits_in_a_pass(gpu):
    def passes(size):
        values, ids = array((5000, 8)), array(5000, "int64")
        names = [name for name, _ in launches(gpu, phi.segment_reduce, values, ids, size=size)]
        return names.count("move_by_digit_short")

    assert [passes(size) for size in (512, 513, 2**18, 2**18 + 1)] == [1, 2, 2, 3]


def test_edges_take_few_launches_and_a_few_words_each(gpu):
    ids = array(1_000_000, "int64")
    for width, most_launches in (1, 10), (64, 11), (1024, 16), (100_000, 1000):
        with phi.trace() as trace:
            phi.gather_reduce(array((10, width)), ids, ids, size=100_000, weight=array(ids.size))
        assert sum(event.kind == "launch" for event in trace.events) <= most_launches
        scratch = sum(event.nbytes for event in trace.events if event.name == "workspace")
        assert 0 < scratch <= 48 * ids.size


def test_a_softmax_takes_no_memory_for_a_great_many_empty_segments(gpu):
    with phi.trace() as trace:
        phi.segment_softmax(array((1000, 4)), array(1000, "int64"), size=2**40)
    assert 0 < sum(event.nbytes for event in trace.events if event.kind == "alloc") < 200_000


def test_few_edges_take_no_scratch_for_a_great_many_empty_slots(gpu):
    ids = array(1000, "int64")
    with phi.trace() as trace:
        phi.gather_reduce(array(10), ids, ids, size=10_000_000)
    assert 0 < sum(event.nbytes for event in trace.events if event.name == "workspace") < 200_000


def test_a_bad_index_is_named(gpu):
    gpu.is_flag_set, gpu.finding = True, (7, -9)
    with pytest.raises(phi.OutOfRangeError) as caught:
        phi.gather_nd(array((5, 6)), array((1000, 2), "int32"))
    error = caught.value
    assert (error.position, error.value, error.axis, error.size) == ((3, 1), -9, 1, 6)


@pytest.mark.parametrize("name", ["gather", "scatter"])
def test_a_bad_index_that_another_stream_mends_still_raises(gpu, name):
    gpu.is_flag_set, gpu.finding = True, None
    with pytest.raises(phi.InvalidArgumentError, match=f"{name}_nd: index .* changed while"):
        CALLS[name](*inputs(200))


def test_a_trace_shows_each_step(gpu):
    mask = array(100_000, "bool")
    with phi.trace() as trace:
        phi.where_index(mask)
    assert [(event.kind, event.name) for event in trace.events] == [
        ("dispatch", "where_index"),
        ("alloc", "workspace"),
        ("launch", "pack_bits"),
        ("sync", "wait"),
        ("copy", "d2h"),
        ("alloc", "empty"),
        ("launch", "compact"),
    ]


def calls_of_every_op(shape, **layout):
    mask, x = array(shape, "bool", **layout), array(shape, **layout)
    index = array((shape[0], 1), "int64", **layout)
    rows, ids = array(shape[0], "bool", **layout), array(shape[0], "int64", **layout)
    table = x if len(shape) > 1 else array((*shape, 1), **layout)
    return [
        lambda: phi.where(mask, x, x),
        lambda: phi.where_grad(mask, x),
        lambda: phi.where_index(x),
        lambda: phi.where_index_static(x, size=70_000),
        lambda: phi.count_nonzero(x, axis=0),
        lambda: phi.masked_select(x, mask),
        lambda: phi.masked_select_static(x, mask, size=70_000),
        lambda: phi.boolean_mask(x, rows),
        lambda: phi.masked_scatter(x, mask, x, exact=False),
        lambda: phi.gather_nd(x, index),
        lambda: phi.scatter_nd(x, index, x, reduce="add"),
        lambda: (phi.take(x, ids), phi.take(x, ids, out=x)),
        lambda: phi.nonzero(x),
        lambda: phi.compress(rows, (x, x)),
        lambda: (phi.boolean_scatter(x, rows, 1), phi.boolean_scatter(x, mask, 1, out=x)),
        lambda: phi.segment_reduce(x, ids, size=shape[0], out=x),
        lambda: phi.gather_reduce(x, ids, ids, size=shape[0], weight=x),
        lambda: phi.gather_dot(table, ids, table, ids),
        lambda: phi.segment_softmax(x, ids, size=shape[0]),
        lambda: phi.unique(x, axis=0, return_inverse=True),
    ]


SHAPES = [(7,), (10_000_000,), (300, 400), (30_000, 3), (3, 4, 5, 6, 7, 8, 3, 2)]
LAYOUTS = [{}, {"offset": 1}, {"step": 2}, {"order": "F"}]


@pytest.mark.parametrize("position", range(20))
def test_one_small_call_compiles_for_every_size_rank_and_offset(gpu, position):
    calls_of_every_op((4, 4))[position]()
    assert gpu.compiled
    gpu.forget()
    for shape in SHAPES:
        for layout in LAYOUTS:
            calls_of_every_op(shape, **layout)[position]()
    assert gpu.work and not gpu.compiled


def test_no_call_compiles_after_a_warm_up(gpu):
    phi.warm_up("cuda", dtypes="float32")
    assert len(set(gpu.compiled)) == len(gpu.compiled) and not gpu.work
    gpu.forget()
    for shape in SHAPES:
        for call in calls_of_every_op(shape):
            call()
    phi.scatter_nd(array(4), [[0]], 1, reduce="max")
    assert gpu.work and not gpu.compiled


def test_a_warm_up_keeps_to_its_place_ops_and_dtypes(gpu):
    phi.warm_up("cuda:1", "where", ["int32", "float32"])
    assert len(gpu.compiled) == 3  # the dtypes share one for `where`, `out=` and lists each
    assert list(gpu.contexts) == [1]
    phi.warm_up("cpu")
    assert len(gpu.compiled) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ops": "were"}, "warm_up: ops has 'were'.*Did you mean 'where'"),
        ({"ops": [3]}, "warm_up: ops has 3"),
        ({"dtypes": "float"}, "warm_up: dtype 'float'.*'float32'"),
    ],
)
def test_a_warm_up_names_a_bad_argument(arguments, message):
    with pytest.raises(phi.InvalidArgumentError, match=message):
        phi.warm_up("cpu", **arguments)
