import os

import numpy as np
import pytest

import phi_lite as phi


@pytest.mark.parametrize("call", [phi.where_index, lambda mask: phi.where(mask, True, False)])
def test_more_than_the_machine_has_is_refused_even_if_it_would_be_granted(call, monkeypatch):
    sysconf = os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: 8 if name == "SC_PHYS_PAGES" else sysconf(name))
    with (
        phi.options(variant="reference"),
        pytest.raises(phi.OutOfMemoryError, match=f"cpu cannot allocate {2**31} bytes"),
    ):
        call(np.broadcast_to(False, 2**31))
