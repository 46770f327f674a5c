from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from tests.gpu import ways

settings.register_profile("nnkit", derandomize=True, deadline=None)
settings.load_profile("nnkit")

GPU_TESTS = Path(__file__).parent / "gpu"


@pytest.fixture(autouse=True)
def seed_numpy():
    np.random.seed(0)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail without a real GPU")
    parser.addoption(
        "--require-cupy", action="store_true", help="fail if tests/gpu would be skipped"
    )


def names_gpu_tests(config):
    paths = [config.invocation_params.dir / arg.partition("::")[0] for arg in config.args]
    return any(path.resolve().is_relative_to(GPU_TESTS.resolve()) for path in paths)


def pytest_ignore_collect(collection_path, config):
    """The GPU tests run only when they are named, so that the others never load CuPy."""
    return True if collection_path == GPU_TESTS and not names_gpu_tests(config) else None


def pytest_sessionstart(session):
    for option, allowed in ("--require-gpu", ["gpu"]), ("--require-cupy", ["gpu", "host"]):
        if session.config.getoption(option) and ways.choose().name not in allowed:
            pytest.exit(f"{option}, but the GPU tests would be {ways.choose().description}", 1)


def pytest_report_header(config):
    return [f"GPU tests: {ways.choose().description}"] if names_gpu_tests(config) else []


def pytest_terminal_summary(terminalreporter, config):
    for line in pytest_report_header(config):
        terminalreporter.write_line(line)
