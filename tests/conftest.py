import pytest
from hypothesis import HealthCheck, settings
from support.gpu import cuda_missing_reason

import phi_lite as phi

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and (reason := cuda_missing_reason()):
        pytest.skip(reason)


@pytest.fixture
def sandbox():
    """Undoes the test's registrations."""
    with phi.sandbox():
        yield
