"""The functions that only Chainer has give its recorded results on the device too."""

import pytest

from tests.compat.conftest import chainer  # noqa: F401
from tests.compat.function_cases import ORDERS
from tests.compat.test_functions import assert_as_recorded

# The links' weights stay on the host, and the host harness has no cuFFT.
CALLS = [call for call in ORDERS if not call.startswith(("L.", "F.fft", "F.ifft"))]


@pytest.mark.parametrize("call", CALLS)
def test_results_and_gradients(chainer, cupy, call):  # noqa: F811
    assert_as_recorded(chainer, call, cupy)
