import sys

import numpy as np
import pytest
from support.processes import run_python

import phi_lite as phi

HUGE = (2**25, 2**25)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("call", ["where_index(mask.reshape(-1, 64))", "masked_select(x, mask)"])
def test_extra_memory_is_one_bit_per_element(call):
    size = 1 << 27
    code = f"""
        import re, numpy as np, phi_lite as phi

        def bytes_of(field):
            return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

        x, mask = np.ones({size}, "uint8"), np.ones({size}, bool)
        mask[: {size} - {size} // 64] = False
        phi.where_index(mask[:9])
        before = bytes_of("VmRSS")
        with phi.options(threads=2):
            out = phi.{call}
        print(bytes_of("VmHWM") - before - out.nbytes)
    """
    assert int(run_python(code).stdout) < size // 8 + (4 << 20)


@pytest.mark.parametrize("shape", [HUGE, (2**19, 2**19)])
def test_an_output_that_cannot_fit_is_refused_with_its_size(shape):
    mask = np.broadcast_to(True, shape)
    with pytest.raises(phi.OutOfMemoryError, match=f"cpu cannot allocate {mask.size * 16} bytes"):
        phi.where_index(mask)


def test_a_huge_broadcast_with_a_small_result_is_not_walked():
    nothing = np.broadcast_to(False, HUGE)
    assert phi.where_index(nothing).shape == (0, 2)
    assert phi.masked_select(np.float32(1), nothing).shape == (0,)

    column = np.zeros((2**10, 1), bool)
    column[[700, 900]] = True
    mask = np.broadcast_to(column, (2**10, 2**40))
    assert phi.count_nonzero(mask) == 2**41
    rows, count = phi.where_index_static(mask, size=2)
    assert (rows.tolist(), count) == ([[700, 0], [700, 1]], 2**41)
    values, count = phi.masked_select_static(np.arange(2**10)[:, None], mask, size=2)
    assert (values.tolist(), count) == ([700, 700], 2**41)
