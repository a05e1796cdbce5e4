"""Every test here runs on each backend and variant. Pick one with `-k cuda` or `-k cpu-native`."""

import pytest
from support.targets import target_parameters

import phi_lite as phi


@pytest.fixture(params=list(target_parameters()))
def target(request):
    try:
        phi.to_tensor([0], place=request.param.backend)
    except phi.BackendUnavailableError as error:
        pytest.skip(str(error))
    return request.param
