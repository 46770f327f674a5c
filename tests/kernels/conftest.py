import pytest

from nnkit._kernels.cpu.isa import get_isa, set_isa
from nnkit._kernels.cpu.threads import get_num_threads, set_num_threads


@pytest.fixture(autouse=True, scope="module")
def _restore_runtime():
    isa, threads = get_isa(), get_num_threads()
    yield
    set_isa(isa)
    set_num_threads(threads)
