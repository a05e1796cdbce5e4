"""The benchmark's programs and calls work under `accelerate`."""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from support.aten_differences import assert_indistinguishable

import phi_lite as phi

sys.path.append(str(Path(__file__).parents[2]))  # the benchmark is not installed

from benchmarks.programs import calls, catalog

SHRINK = 64


def each(programs):
    return pytest.mark.parametrize("program", programs, ids=lambda program: program.name)


@each([program for program in catalog.PROGRAMS if not program.variant])
def test_a_tiny_program_gives_pytorchs_checksum(program, device):
    if reason := program.missing():
        pytest.skip(f"a benchmark's library: {reason}")
    torch.manual_seed(0)
    step = program.load()(device, SHRINK)
    expected = step()
    with phi.accelerate(always=True):
        assert step() == pytest.approx(expected, rel=1e-3)


@each([program for program in catalog.PROGRAMS if program.is_one_call])
def test_each_small_call_is_declined(program):
    step = program.load()("cpu", 1)
    with phi.accelerate() as run:
        step()
    assert not any(count["taken"] for count in run.counts.values())
    assert max(count["declined"] for count in run.counts.values()) == catalog.SMALL_CALLS


def test_we_serve_each_ordinary_call_of_the_crossover_tables():
    for case in calls.ordinary_cases():
        call = case.set_up(2**12, "cpu")
        with phi.accelerate(always=True) as run:
            call()
        assert sum(count["taken"] for count in run.counts.values()) == 1, case


def test_the_awkward_calls_of_the_sweep_give_pytorchs_results():
    def results(case):
        torch.manual_seed(0)
        found = case.set_up(2**11, "cpu")()
        return found if isinstance(found, tuple) else [found]

    assert_indistinguishable([(str(one), partial(results, one)) for one in calls.awkward_cases()])
