import functools

import pytest
from hypothesis import HealthCheck, settings

import phi_lite as phi

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@functools.cache
def cuda_missing_reason():
    try:
        phi.to_tensor([0], place="cuda")
    except phi.BackendUnavailableError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and (reason := cuda_missing_reason()):
        pytest.skip(reason)


@pytest.fixture
def sandbox():
    """Undoes the test's registrations."""
    with phi.sandbox():
        yield
