import pytest

from nnkit._kernels.cpu import runtime


@pytest.fixture(autouse=True, scope="module")
def _restore_runtime():
    isa, threads = runtime.get_isa(), runtime.get_num_threads()
    yield
    runtime.set_isa(isa)
    runtime.set_num_threads(threads)
