import pytest
from cpu import fuzzer
from cpu.makers import MAKERS

OPS = len(MAKERS)
each_op = pytest.mark.parametrize("op", range(OPS), ids=[m.__name__ for m in MAKERS])


@each_op
def test_native_agrees_with_reference(op):
    for case in range(150):
        fuzzer.check(case * OPS + op)


@pytest.mark.slow
@each_op
def test_native_agrees_with_reference_at_length(op):
    for case in range(150, 2500):
        fuzzer.check(case * OPS + op)
