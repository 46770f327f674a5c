"""Decorators that repeat, mark or skip a test."""

import functools
import os
import sys
import unittest
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any
from unittest import SkipTest, TestCase

from nnkit._base.numbers import integer
from nnkit._base.optional import require
from nnkit.compat._registry import provides
from nnkit.compat._tools.testing.cases import Decorator, for_each_case
from nnkit.compat._tools.utils import usable_gpus


@provides("testing.condition.repeat_with_success_at_least")
def repeat_with_success_at_least(times: int, min_success: int) -> Decorator:
    """Runs a test up to ``times`` times, each after a fresh ``setUp``, until it is decided."""
    integer("repeat_with_success_at_least", "min_success", min_success, 1, times)

    def decorate(test: Any) -> Any:
        @functools.wraps(test)
        def wrapper(*args: Any, **kwargs: Any) -> None:
            passed = failed = 0
            while passed < min_success:
                if passed + failed and args and isinstance(args[0], TestCase):
                    args[0].tearDown()
                    args[0].doCleanups()
                    args[0].setUp()
                try:
                    test(*args, **kwargs)
                    passed += 1
                except SkipTest:
                    raise
                except Exception as error:
                    failed += 1
                    if failed > times - min_success:
                        raise AssertionError(
                            f"{failed} runs failed and {passed} passed. The last: {error}"
                        ) from error

        return wrapper

    return decorate


@provides("testing.condition.repeat")
def repeat(times: int) -> Decorator:
    return repeat_with_success_at_least(times, times)


@provides("testing.condition.retry")
def retry(times: int) -> Decorator:
    return repeat_with_success_at_least(times, 1)


def _marking(*marks: str, skip: str | None = None) -> Decorator:
    """Adds the marks that ``pytest -m`` selects by, and skips if ``skip`` gives a reason."""

    def decorate(target: Any) -> Any:
        if pytest := sys.modules.get("pytest"):
            for mark in marks:
                target = getattr(pytest.mark, mark)(target)
            if skip:
                target = pytest.mark.skip(reason=skip)(target)
        return unittest.skip(skip)(target) if skip else target

    return for_each_case(decorate)


_gpus = functools.cache(usable_gpus)  # a suite asks for each of thousands of tests


def _too_few_gpus(needed: int) -> str | None:
    limit = int(os.environ.get("CHAINER_TEST_GPU_LIMIT", -1))
    return f"needs {needed} GPU(s)" if 0 <= limit < needed or _gpus() < needed else None


def _attribute(name: str, make: Callable[[], Decorator]) -> Any:
    """Provides a decorator that works with or without parentheses."""
    return provides(f"testing.attr.{name}")(
        lambda test=None: make() if test is None else make()(test)
    )


_attribute("slow", lambda: _marking("slow"))
gpu = _attribute("gpu", lambda: _marking("gpu", skip=_too_few_gpus(1)))
cudnn = _attribute("cudnn", lambda: _marking("cudnn", skip=_too_few_gpus(1)))
chainerx = _attribute("chainerx", lambda: _marking("chainerx", skip="nnkit has no ChainerX"))
ideep = _attribute("ideep", lambda: _marking("ideep", skip="nnkit has no iDeep"))


@provides("testing.attr.multi_gpu")
def multi_gpu(gpu_num: int) -> Decorator:
    return _marking("gpu", "multi_gpu", skip=_too_few_gpus(gpu_num))


_USERS_OF_PYTEST = ("attr", "training", "unary_math_function_test")


@provides(*(f"testing.{module}.is_available" for module in _USERS_OF_PYTEST))
def is_available() -> bool:
    """Tells whether pytest, which the marks are for, is installed."""
    return find_spec("pytest") is not None


@provides(*(f"testing.{module}.check_available" for module in _USERS_OF_PYTEST))
def check_available() -> None:
    if not is_available():
        raise RuntimeError("The marks of testing.attr need pytest: pip install pytest")


@provides("testing.attr.get_error", "testing.training.get_error")
def get_error() -> ImportError | None:
    return None if is_available() else ImportError("No module named 'pytest'")


def _are_installed(requirements: tuple[str, ...]) -> bool:
    from importlib import metadata

    parse = require("packaging.requirements", "testing.with_requires").Requirement
    for wanted in map(parse, requirements):
        try:
            version = "7.8.1" if wanted.name == "chainer" else metadata.version(wanted.name)
        except metadata.PackageNotFoundError:
            return False
        if not wanted.specifier.contains(version, prereleases=True):
            return False
    return True


@provides("testing.with_requires")
def with_requires(*requirements: str) -> Decorator:
    """Skips a test unless all of the requirements, such as ``"numpy>=1.10"``, are met."""
    return _marking(skip=None if _are_installed(requirements) else f"needs {requirements}")


@provides("testing.without_requires")
def without_requires(*requirements: str) -> Decorator:
    return _marking(
        skip=f"cannot run with {requirements}" if _are_installed(requirements) else None
    )


@provides("testing.doctest_helper.skipif")
def skipif(condition: bool) -> bool:
    """For the ``:skipif:`` option of Sphinx's doctests, as are the next two."""
    return condition


@provides("testing.doctest_helper.skipif_requires_satisfied")
def skipif_requires_satisfied(*requirements: str) -> bool:
    return _are_installed(requirements)


@provides("testing.doctest_helper.skipif_not_enough_cuda_devices")
def skipif_not_enough_cuda_devices(device_count: int) -> bool:
    return usable_gpus() < device_count


@provides("testing.condition.QuietTestRunner")
class QuietTestRunner:
    def run(self, suite: Any) -> unittest.TestResult:
        suite(result := unittest.TestResult())
        return result
