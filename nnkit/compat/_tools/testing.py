"""What programs' own test suites call. It all works under unittest and under pytest."""

import functools
import itertools
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

from nnkit import serializers
from nnkit._base.devices import HOST, is_array
from nnkit._base.numbers import integer
from nnkit._base.optional import require
from nnkit._base.seeding import seeded
from nnkit.compat._registry import provides
from nnkit.compat._tools.utils import usable_gpus
from nnkit.core import as_array

Decorator = Callable[[Any], Any]

_FIXED_SEED = 100


@provides("testing.assert_allclose", "gradient_check.assert_allclose")
def assert_allclose(
    x: Any, y: Any, atol: float = 1e-5, rtol: float = 1e-4, verbose: bool = True
) -> None:
    x, y = (HOST.send(a) if is_array(a) else a for a in (as_array(x), as_array(y)))
    np.testing.assert_allclose(x, y, atol=atol, rtol=rtol, verbose=verbose)


@provides("testing.assert_warns")
@contextmanager
def assert_warns(expected: Any) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    if not any(issubclass(warning.category, expected) for warning in caught):
        raise AssertionError(f"Expected a warning of {expected}, got {[*map(str, caught)]}.")


@provides("testing.run_module")
def run_module(name: str, file: str) -> None:
    """Runs the tests of a file that was started as a script, and exits with their result."""
    if name == "__main__":
        sys.exit(require("pytest", "testing.run_module").main([file, "-v"]))


@provides("testing.save_and_load")
def save_and_load(src: Any, dst: Any, filename: str, saver: Any, loader: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        saver(os.path.join(folder, filename), src)
        loader(os.path.join(folder, filename), dst)


@provides("testing.save_and_load_npz")
def save_and_load_npz(src: Any, dst: Any) -> None:
    save_and_load(src, dst, "saved.npz", serializers.save_npz, serializers.load_npz)


@provides("testing.save_and_load_hdf5")
def save_and_load_hdf5(src: Any, dst: Any) -> None:
    save_and_load(src, dst, "saved.h5", serializers.save_hdf5, serializers.load_hdf5)


@provides("testing.product_dict")
def product_dict(*parameters: list[dict]) -> list[dict]:
    """Returns each union of one dict from each list."""
    return [
        {key: value for part in parts for key, value in part.items()}
        for parts in itertools.product(*parameters)
    ]


@provides("testing.product")
def product(parameter: Any) -> list[dict]:
    """Returns each choice from a dict of lists, or ``product_dict`` of a list."""
    if isinstance(parameter, dict):
        parameter = [[{key: value} for value in parameter[key]] for key in sorted(parameter)]
    return product_dict(*parameter)


class _Cases:
    """Takes the place of a parameterized class, which must not run itself."""

    def __init__(self, classes: list[type]) -> None:
        self.classes = classes


def _for_each_case(decorate: Decorator) -> Decorator:
    """Lets a decorator that changes a class in place stand above ``parameterize``."""

    def wrapper(target: Any) -> Any:
        if isinstance(target, _Cases):
            return _Cases([decorate(case) for case in target.classes])
        return decorate(target)

    return wrapper


@provides("testing.parameterize")
def parameterize(*params: dict[str, Any]) -> Decorator:
    """Replaces a class by a subclass in its module for each dict of attributes."""

    def decorate(target: Any) -> _Cases:
        cases = []
        for base in target.classes if isinstance(target, _Cases) else [target]:
            module = vars(sys.modules[base.__module__])
            if isinstance(target, _Cases):
                del module[base.__name__]
            for i, param in enumerate(params):
                members = {key: staticmethod(v) if callable(v) else v for key, v in param.items()}
                name = f"{base.__name__}_param_{i}_{{{_describe(param)}}}"
                module[name] = type(base)(name, (base,), members | {"__module__": base.__module__})
                cases.append(module[name])
        return _Cases(cases)

    return decorate


def _describe(param: dict[str, Any]) -> str:
    """Leaves out addresses, since parallel workers must agree on the tests' names."""
    texts = {key: getattr(value, "__name__", None) or repr(value) for key, value in param.items()}
    return ", ".join(
        f"{key}={' '.join(text.partition(' at 0x')[0].split())[:40]}"
        for key, text in sorted(texts.items())
    )


@provides("testing.fix_random")
def fix_random(*, setup_method: str = "setUp", teardown_method: str = "tearDown") -> Decorator:
    """Seeds ``numpy.random`` for a test, or for each one of a class, and restores it after."""

    def decorate(target: Any) -> Any:
        if not isinstance(target, type):
            return seeded(_FIXED_SEED)(target)
        set_up, tear_down = getattr(target, setup_method), getattr(target, teardown_method)
        states = []

        @functools.wraps(set_up)
        def seed(*args: Any, **kwargs: Any) -> None:
            states.append(np.random.get_state())
            np.random.seed(_FIXED_SEED)
            set_up(*args, **kwargs)

        @functools.wraps(tear_down)
        def restore(*args: Any, **kwargs: Any) -> None:
            try:
                tear_down(*args, **kwargs)
            finally:
                np.random.set_state(states.pop())

        setattr(target, setup_method, seed)
        setattr(target, teardown_method, restore)
        return target

    return _for_each_case(decorate)


@provides("testing.condition.repeat_with_success_at_least")
def repeat_with_success_at_least(times: int, min_success: int) -> Decorator:
    """Runs a test up to ``times`` times, each after a fresh ``setUp``, until it is decided."""
    from unittest import SkipTest, TestCase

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
    import unittest

    def decorate(target: Any) -> Any:
        if pytest := sys.modules.get("pytest"):
            for mark in marks:
                target = getattr(pytest.mark, mark)(target)
            if skip:
                target = pytest.mark.skip(reason=skip)(target)
        return unittest.skip(skip)(target) if skip else target

    return _for_each_case(decorate)


def _too_few_gpus(needed: int) -> str | None:
    limit = int(os.environ.get("CHAINER_TEST_GPU_LIMIT", -1))
    return f"needs {needed} GPU(s)" if 0 <= limit < needed or usable_gpus() < needed else None


def _attribute(name: str, make: Callable[[], Decorator]) -> None:
    """Provides a decorator that works with or without parentheses."""
    provides(f"testing.attr.{name}")(lambda test=None: make() if test is None else make()(test))


_attribute("slow", lambda: _marking("slow"))
_attribute("gpu", lambda: _marking("gpu", skip=_too_few_gpus(1)))
_attribute("cudnn", lambda: _marking("cudnn", skip=_too_few_gpus(1)))
_attribute("chainerx", lambda: _marking("chainerx", skip="nnkit has no ChainerX"))
_attribute("ideep", lambda: _marking("ideep", skip="nnkit has no iDeep"))


@provides("testing.attr.multi_gpu")
def multi_gpu(gpu_num: int) -> Decorator:
    return _marking("gpu", "multi_gpu", skip=_too_few_gpus(gpu_num))


@provides("testing.attr.is_available")
def is_available() -> bool:
    """Tells whether pytest, which the marks are for, is installed."""
    return find_spec("pytest") is not None


@provides("testing.attr.check_available")
def check_available() -> None:
    if not is_available():
        raise RuntimeError("The marks of testing.attr need pytest: pip install pytest")
