import time

import numpy as np
import pytest
from support.cuda_calls import CALLS, LENGTHS, WAITING, host_inputs, on_gpu

import phi_lite as phi

pytestmark = pytest.mark.cuda

#: These sort or tally even a small input.
GROUPING = ["gather_reduce", "gather_reduce_fill", "softmax_fill", "unique"]


def events_of(call, *inputs):
    with phi.trace() as trace:
        call(*inputs)
    return trace.events


def names(events, kind):
    return [event.name for event in events if event.kind == kind]


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("name", CALLS)
def test_waits_no_more_often_than_it_must(name, length):
    events = events_of(CALLS[name], *on_gpu(host_inputs(length)))
    waits = 2 if name == "unique" else name in WAITING
    assert len(names(events, "sync")) == names(events, "copy").count("d2h") == waits


@pytest.mark.parametrize("name", [name for name in CALLS if name not in GROUPING])
def test_small_inputs_take_one_launch(name):
    launches = names(events_of(CALLS[name], *on_gpu(host_inputs(LENGTHS[0]))), "launch")
    earlier = {
        "where_promoted": ["cast"],
        "boolean_mask": ["compact_small"],
        "compress": ["compact_small", "take_rows"],
    }
    assert launches[:-1] == earlier.get(name, [])
    assert launches


def test_where_index_shows_each_step():
    events = events_of(phi.where_index, phi.to_tensor(np.arange(100_000) < 10, "cuda"))
    assert [(event.kind, event.name) for event in events] == [
        ("dispatch", "where_index"),
        ("alloc", "workspace"),
        ("launch", "pack_bits"),
        ("sync", "wait"),
        ("copy", "d2h"),
        ("alloc", "empty"),
        ("launch", "compact"),
    ]
    assert [event.nbytes for event in events[4:6]] == [8 * 4, 80]  # a count for each chunk
    assert {(event.op, str(event.place)) for event in events} == {("where_index", "cuda:0")}


def test_transfers_show_their_bytes():
    with phi.trace() as trace:
        phi.to_numpy(phi.to_tensor(np.ones(1000, "int16"), "cuda"))
    assert [(event.kind, event.name, event.nbytes) for event in trace.events] == [
        ("alloc", "empty", 2000),
        ("copy", "h2d", 2000),
        ("sync", "wait", 0),
        ("copy", "d2h", 2000),
    ]


def test_a_launch_has_the_times_at_which_the_device_ran_it(delay):
    mask = phi.to_tensor([True], "cuda")
    events_of(phi.count_nonzero, mask)
    delay()
    call, *_, launch = events_of(phi.count_nonzero, mask)
    assert call.start_ns + call.duration_ns < launch.start_ns < time.perf_counter_ns()
    assert launch.duration_ns > 0
    assert not launch.modelled
