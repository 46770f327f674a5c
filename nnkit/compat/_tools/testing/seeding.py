"""Fixes the global random generators for the length of a test."""

import functools
import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from nnkit._base.seeding import seeded
from nnkit.compat._registry import provides
from nnkit.compat._tools.testing.cases import Decorator, for_each_case

_NUMPY_SEED, _PYTHON_SEED = 100, 99

_open: list[ExitStack] = []


@provides("testing.random.do_setup")
def do_setup(deterministic: bool = True) -> None:
    """Seeds NumPy and Python until ``do_teardown``. Only the outermost of nested calls counts."""
    stack = ExitStack()
    if not _open:
        stack.callback(random.setstate, random.getstate())
        random.seed(_PYTHON_SEED if deterministic else None)
        stack.enter_context(seeded(_NUMPY_SEED if deterministic else random.getrandbits(32)))
    _open.append(stack)


@provides("testing.random.do_teardown")
def do_teardown() -> None:
    _open.pop().close()


def _begin() -> None:
    do_setup(os.environ.get("CHAINER_TEST_RANDOM_NONDETERMINISTIC", "0") == "0")


@contextmanager
def _fixed() -> Iterator[None]:
    _begin()
    try:
        yield
    finally:
        do_teardown()


@provides("testing.generate_seed")
def generate_seed() -> int:
    """Draws a seed for a generator of the test's own."""
    if not _open:
        raise AssertionError("generate_seed: call it in a test that has fix_random.")
    return np.random.randint(0xFFFFFFFF)


@provides("testing.fix_random")
def fix_random(*, setup_method: str = "setUp", teardown_method: str = "tearDown") -> Decorator:
    """Seeds the generators for a test, or for each one of a class, and restores them after."""

    def decorate(target: Any) -> Any:
        if not isinstance(target, type):
            return _fixed()(target)
        set_up, tear_down = (
            getattr(target, name, lambda self: None) for name in (setup_method, teardown_method)
        )

        @functools.wraps(set_up)
        def seed(*args: Any, **kwargs: Any) -> None:
            _begin()
            try:
                set_up(*args, **kwargs)
            except BaseException:  # no teardown follows
                do_teardown()
                raise

        @functools.wraps(tear_down)
        def restore(*args: Any, **kwargs: Any) -> None:
            try:
                tear_down(*args, **kwargs)
            finally:
                do_teardown()

        setattr(target, setup_method, seed)
        setattr(target, teardown_method, restore)
        return target

    return for_each_case(decorate)
