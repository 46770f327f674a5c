"""A base class that compares a distribution with SciPy's."""

import unittest
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnkit import get_device
from nnkit._base.devices import HOST
from nnkit.compat._registry import provides
from nnkit.compat._tools.testing.conditions import gpu
from nnkit.compat._tools.testing.helpers import assert_allclose
from nnkit.core import Variable, as_array

_DRAWS = 100_000
# By target: our member and SciPy's. A density's name depends on whether it is continuous.
_MOMENTS = {"entropy": "entropy", "mean": "mean", "stddev": "std", "variance": "var"}
_CURVES = {
    "cdf": ("cdf", "cdf"),
    "icdf": ("icdf", "ppf"),
    "log_cdf": ("log_cdf", "logcdf"),
    "log_prob": ("log_prob", "logp{}f"),
    "log_survival": ("log_survival_function", "logsf"),
    "prob": ("prob", "p{}f"),
    "survival": ("survival_function", "sf"),
}
_FACTS = {"batch_shape": "shape", "event_shape": "event_shape", "support": "support"}
_TARGETS = (*_MOMENTS, *_CURVES, *_FACTS, "sample")


@provides("testing.distribution_unittest")
class distribution_unittest(unittest.TestCase):
    """Tests the members that ``test_targets`` names.

    A subclass has ``shape``, ``sample_shape``, ``is_variable`` and ``sample_for_test()``. Its
    ``setUp_configure()`` sets ``dist``, ``params``, ``scipy_dist``, ``scipy_params`` and
    ``test_targets``. ``scipy_onebyone`` is for SciPy distributions that take no batch.
    """

    scipy_onebyone = False
    shape: tuple[int, ...]
    sample_shape: tuple[int, ...]
    is_variable: bool
    dist: Any
    params: dict[str, Any]
    scipy_dist: Any
    scipy_params: dict[str, Any]
    setUp_configure: Any
    sample_for_test: Any

    def setUp(self) -> None:
        self.support, self.continuous = "real", True
        self.event_shape = getattr(self, "event_shape", ())
        self.test_targets: Any = set()
        self.options: dict[str, Any] = {}
        self.setUp_configure()
        if unknown := set(self.test_targets) - set(_TARGETS):
            raise ValueError(f"test_targets has {sorted(unknown)}, but may only have {_TARGETS}.")
        if self.is_variable:
            self.params = {key: Variable(value) for key, value in self.params.items()}

    def scipy_onebyone_params_iter(self) -> Iterator[dict[str, Any]]:
        for index in np.ndindex(*self.shape):
            yield {key: value[index] for key, value in self.scipy_params.items()}

    @property
    def cpu_dist(self) -> Any:
        return self.dist(**self.params, **self.options)

    @property
    def gpu_dist(self) -> Any:
        wrap: Any = Variable if self.is_variable else as_array
        params = {key: wrap(_sent(as_array(value), True)) for key, value in self.params.items()}
        return self.dist(**params, **self.options)

    def _member(self, name: str, is_gpu: bool) -> Any:
        return getattr(self.gpu_dist if is_gpu else self.cpu_dist, name)

    def _check_moment(self, target: str, is_gpu: bool) -> None:
        theirs = getattr(self.scipy_dist, _MOMENTS[target])
        if self.scipy_onebyone and target != "stddev":
            expected = np.array([theirs(**each) for each in self.scipy_onebyone_params_iter()])
            expected = expected.reshape(self.shape + self.event_shape * (target != "entropy"))
        else:
            expected = theirs(**self.scipy_params)
        assert_allclose(self._member(target, is_gpu), expected)

    def _check_curve(self, target: str, is_gpu: bool) -> None:
        ours, name = _CURVES[target]
        theirs = getattr(self.scipy_dist, name.format("d" if self.continuous else "m"))
        shape = self.sample_shape + self.shape
        if target == "icdf":
            x = np.random.uniform(1e-5, 1 - 1e-5, shape).astype(np.float32)
        else:
            x = self.sample_for_test()
        if self.scipy_onebyone and target.endswith("prob"):
            batch = list(self.scipy_onebyone_params_iter())
            rows = x.reshape(-1, len(batch), *self.event_shape)
            values = [[theirs(one, **each) for one, each in zip(row, batch)] for row in rows]
            expected = np.reshape(values, shape)
        else:
            expected = theirs(x, **self.scipy_params)
        assert_allclose(self._member(ours, is_gpu)(_sent(x, is_gpu)), expected)

    def _check_fact(self, target: str, is_gpu: bool) -> None:
        self.assertEqual(self._member(target, is_gpu), getattr(self, _FACTS[target]))

    def check_sample(self, is_gpu: bool) -> None:
        size = (_DRAWS, *self.sample_shape)
        ours = HOST.send(as_array(self._member("sample", is_gpu)(sample_shape=size)))
        if self.scipy_onebyone:
            batch = self.scipy_onebyone_params_iter()
            draws = [self.scipy_dist.rvs(size=size, **each) for each in batch]
            theirs = np.stack(draws, len(size)).reshape(size + self.shape + self.event_shape)
        else:
            theirs = self.scipy_dist.rvs(size=size + self.shape, **self.scipy_params)
        for moment in np.mean, np.std:
            assert_allclose(moment(ours, 0, np.float64), moment(theirs, 0, np.float64), 3e-2, 3e-2)


def _sent(array: Any, is_gpu: bool) -> Any:
    return get_device("@cupy:0").send(array) if is_gpu else array


def _add_tests(target: str) -> None:
    kind = "moment" if target in _MOMENTS else "curve" if target in _CURVES else "fact"

    def check(self: Any, is_gpu: bool) -> None:
        getattr(self, f"_check_{kind}")(target, is_gpu)

    def test_on(is_gpu: bool) -> Any:
        def test(self: Any) -> None:
            if target not in self.test_targets:
                self.skipTest(f"{target} is not in test_targets")
            getattr(self, f"check_{target}")(is_gpu)

        return test

    if target != "sample":
        setattr(distribution_unittest, f"check_{target}", check)
    setattr(distribution_unittest, f"test_{target}_cpu", test_on(False))
    setattr(distribution_unittest, f"test_{target}_gpu", _if_gpu(test_on(True)))


def _if_gpu(test: Any) -> Any:
    """Looks for a GPU when the test runs, since that imports CuPy."""
    return lambda self: gpu(test)(self)


for _target in _TARGETS:
    _add_tests(_target)
