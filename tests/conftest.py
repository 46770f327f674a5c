import contextlib
import gc
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.gpu import ways

with contextlib.suppress(ImportError):  # `make gpu-check` makes do with what is installed
    from hypothesis import settings

    settings.register_profile("nnkit", derandomize=True, deadline=None)
    settings.load_profile("nnkit")

GPU_TESTS = Path(__file__).parent / "gpu"
SLOW_TESTS = Path(__file__).parent / "slow"


@pytest.fixture(autouse=True)
def seed_numpy():
    np.random.seed(0)


@pytest.fixture(autouse=True, scope="session")
def cpu_tests_never_import_cupy(request):
    yield
    assert names_gpu_tests(request.config) or "cupy" not in sys.modules


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail without a real GPU")
    parser.addoption(
        "--require-cupy", action="store_true", help="fail if tests/gpu would be skipped"
    )
    parser.addoption("--shard", metavar="I/N", help="run every Nth test, from the Ith (0 first)")


def names_gpu_tests(config):
    return names(config, GPU_TESTS)


def names(config, folder):
    paths = [config.invocation_params.dir / arg.partition("::")[0] for arg in config.args]
    return any(path.resolve().is_relative_to(folder.resolve()) for path in paths)


def pytest_ignore_collect(collection_path, config):
    """The GPU tests run only when they are named, so that the others never load CuPy.

    So do the slow ones.
    """
    is_optional = collection_path in (GPU_TESTS, SLOW_TESTS)
    return True if is_optional and not names(config, collection_path) else None


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of a test's name. An archive's hold the time, and workers must agree."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_modifyitems(config, items):
    if shard := config.getoption("--shard"):
        first, step = map(int, shard.split("/"))
        items[:] = items[first::step]


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk thousands of tests and their tables


def pytest_sessionstart(session):
    for option, allowed in ("--require-gpu", ["gpu"]), ("--require-cupy", ["gpu", "host"]):
        if session.config.getoption(option) and ways.choose().name not in allowed:
            pytest.exit(f"{option}, but the GPU tests would be {ways.choose().description}", 1)


def pytest_report_header(config):
    if names_gpu_tests(config):
        return f"GPU tests: {ways.choose().description}"
    return "GPU tests: left out; `make test-gpu` runs them"


def pytest_terminal_summary(terminalreporter, config):
    if names_gpu_tests(config):
        terminalreporter.write_line(pytest_report_header(config))
