"""On a real cluster: two worker processes on loopback."""

import logging
import os
import signal
import time

import numpy as np
import pytest
from support.chunked import OPS, assert_same, chunked, outputs_of, random_call, volume

import phi_lite as phi

da = pytest.importorskip("dask.array", reason="Dask is not installed")
distributed = pytest.importorskip("distributed", reason="Dask's distributed is not installed")


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def wait_until(is_done):
    deadline = time.monotonic() + 60
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("op", OPS)
def test_results_match_one_machine(client, op):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        call = random_call(rng, op)
        lazy = outputs_of(phi.run(op, *chunked(rng, call.inputs), **call.attrs))
        local = outputs_of(phi.run(op, *call.inputs, **call.attrs))
        actual = client.compute(list(lazy), sync=True)
        for found, single, expected in zip(actual, local, call.expected, strict=True):
            assert_same(found, single, f"seed {seed}")
            assert_same(found, expected, f"seed {seed}")


def test_a_volume_whose_chunks_cross_between_workers(client):
    x, mask = volume((48, 40, 36))
    lazy_x, lazy_mask = da.from_array(x, (24, 20, 12)), da.from_array(mask, (16, 40, 20))
    places = phi.where_index(lazy_mask)
    lazy = [places, phi.masked_select(lazy_x, lazy_mask), phi.gather_nd(lazy_x, places)]
    expected = np.argwhere(mask), x[mask], x[mask]
    for found, wanted in zip(client.compute(lazy, sync=True), expected, strict=True):
        assert_same(found, wanted)


def test_out_of_range_arrives_as_itself(client):
    index = np.zeros((12, 2), "int64")
    index[7, 1], index[8:] = 6, 99
    result = phi.gather_nd(da.ones((4, 6), chunks=2), da.from_array(index, 2))
    with pytest.raises(phi.OutOfRangeError, match=r"index\[7, 1\] is 6") as caught:
        client.compute(result).result()
    error = caught.value
    assert type(error) is phi.OutOfRangeError
    assert (error.position, error.value, error.axis, error.size) == ((7, 1), 6, 1, 6)


def test_options_reach_the_workers(client):
    def register():
        @phi.register_kernel("where", "cpu", "int64", variant="report-threads", priority=-99)
        def report_threads(ctx, condition, x, y):
            return np.full(x.shape, ctx.options["threads"])

    def first_element(**options):
        with phi.options(**options):
            lazy = phi.where(True, da.zeros(4, dtype="int64", chunks=2), 0)
        return client.compute(lazy).result()[0]

    client.run(register)
    assert first_element() == 0
    assert first_element(variant="report-threads") == 1  # Dask has a task on each core already
    assert first_element(variant="report-threads", threads=3) == 3
    with pytest.raises(phi.VerificationError):
        first_element(variant="report-threads", verify=True)


def test_a_worker_that_dies_midway_changes_nothing(client, tmp_path):
    x, mask = volume((16, 12, 12))
    loads, resume = tmp_path / "loads", tmp_path / "resume"
    loads.touch()

    def load(chunk):
        """Counts its calls, and holds the job halfway until the test lets it go on."""
        with loads.open("a") as log:
            log.write(".")
        while loads.stat().st_size > 8 and not resume.exists():
            time.sleep(0.02)
        return chunk

    lazy = da.from_array(x, (4, 6, 6)).map_blocks(load, meta=x[:0, :0, :0])
    places = phi.where_index(phi.where(mask, lazy, 0))
    jobs = client.compute([places, phi.masked_select(lazy, mask), phi.gather_nd(lazy, places)])
    try:
        wait_until(lambda: loads.stat().st_size > 8)
        held = client.run(lambda dask_worker: sum("load" in key[0] for key in dask_worker.data))
        pid = client.run(os.getpid)[max(held, key=held.get)]
        assert pid in [nanny.pid for nanny in client.cluster.workers.values()]
        assert not any(job.done() for job in jobs)
        os.kill(pid, signal.SIGKILL)
    finally:
        resume.touch()
    for found, wanted in zip(client.gather(jobs), [np.argwhere(mask), *[x[mask]] * 2], strict=True):
        assert_same(found, wanted)
    assert loads.stat().st_size > lazy.npartitions  # what the worker held was made again
    client.wait_for_workers(2, timeout=60)
