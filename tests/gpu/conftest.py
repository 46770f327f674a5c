"""Tests here take CuPy from the ``cupy`` fixture, and never import it themselves."""

import pytest

from nnkit._base import faults
from tests.gpu import ways


@pytest.fixture(scope="session", autouse=True)
def cupy():
    """CuPy on a real GPU, or else on the host. Skips if neither can be had."""
    if ways.choose().name == "skip":
        pytest.skip(ways.choose().description)
    return ways.import_cupy()


@pytest.fixture(autouse=True)
def faults_stay_in_their_test():
    yield
    faults.raise_found()


@pytest.fixture
def on_host():
    """Skips on a real GPU, for a test that needs the harness's checks or counters."""
    if ways.choose().name != "host":
        pytest.skip("needs the host harness")


@pytest.fixture
def on_gpu():
    """Skips on the host, for a test that is too large for it."""
    if ways.choose().name != "gpu":
        pytest.skip("needs a real GPU")


@pytest.fixture
def two_devices(cupy):
    """Skips unless there are devices 0 and 1, as there are on the host."""
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two devices")
