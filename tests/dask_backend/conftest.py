import pytest


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    """Tests that want a cluster ask its client to compute."""
    dask = pytest.importorskip("dask", reason="Dask is not installed")
    with dask.config.set(scheduler="synchronous"):
        yield
