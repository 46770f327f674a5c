"""Runs tests once for each back end. Those that this machine or nnkit lacks are skipped."""

import functools
import inspect
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Self

from nnkit import get_device, using_config, using_device
from nnkit.compat._registry import provides
from nnkit.compat._tools.testing import conditions
from nnkit.compat._tools.testing.cases import Decorator, is_list_of_dicts, multiplying

_DEFAULTS = {
    "use_chainerx": False,
    "chainerx_device": None,
    "use_cuda": False,
    "cuda_device": None,
    "use_cudnn": "never",
    "cudnn_deterministic": False,
    "autotune": False,
    "cudnn_fast_batch_normalization": False,
    "use_ideep": "never",
}
_SETTINGS = ("use_cudnn", "cudnn_deterministic", "autotune", "use_ideep")


@provides("testing.BackendConfig")
class BackendConfig:
    """A device and its settings, which a ``with`` block puts in force."""

    use_chainerx: bool
    chainerx_device: str | None
    use_cuda: bool
    cuda_device: Any
    use_cudnn: str
    use_ideep: str

    def __init__(self, params: dict[str, Any]) -> None:
        if not isinstance(params, dict):
            raise TypeError(f"BackendConfig: params must be a dict, got {params!r}.")
        if unknown := params.keys() - _DEFAULTS.keys():
            raise ValueError(f"BackendConfig: got {sorted(unknown)}, but knows {[*_DEFAULTS]}.")
        vars(self).update(_DEFAULTS | params)
        self._entered: list[ExitStack] = []
        if self.use_cuda and self.cuda_device is None:
            self.cuda_device = 0
        if self.use_chainerx and not isinstance(self.chainerx_device, str):
            raise AssertionError("BackendConfig: use_chainerx needs a chainerx_device.")

    @property
    def device(self) -> Any:
        if self.use_chainerx:
            return get_device(self.chainerx_device)
        return get_device(f"@cupy:{self.cuda_device}" if self.use_cuda else "@numpy")

    @property
    def xp(self) -> Any:
        return self.device.xp

    def get_array(self, np_array: Any) -> Any:
        return self.device.send(np_array)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for name in _SETTINGS:
                stack.enter_context(using_config(name, getattr(self, name)))
            stack.enter_context(using_device(self.device))
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().close()

    def __repr__(self) -> str:
        return f"<BackendConfig {' '.join(f'{k}={getattr(self, k)!r}' for k in _DEFAULTS)}>"

    def get_func_str(self) -> str:
        """Returns the settings as a part of a test's name."""
        values = {key: getattr(self, key) for key in _DEFAULTS}
        return "__".join(
            f"{key}_{str(value).lower() if isinstance(value, bool) else value}"
            for key, value in values.items()
        )

    def get_pytest_marks(self) -> list[Decorator]:
        if self.use_chainerx:
            return [conditions.chainerx]
        if not self.use_cuda:
            return [conditions.ideep] * (self.use_ideep != "never")
        marks = [conditions.gpu] + [conditions.cudnn] * (self.use_cudnn != "never")
        return marks + [conditions.multi_gpu(self.cuda_device + 1)] * (self.cuda_device > 0)


def _given(method: Any, config: BackendConfig) -> Any:
    @functools.wraps(method)
    def test(self: Any, *args: Any, **kwargs: Any) -> Any:
        return method(self, config, *args, **kwargs)

    # Or pytest would look for a fixture of that argument's name.
    parameters = list(inspect.signature(method).parameters.values())
    if parameters[1:] and parameters[1].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[1]
    test.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    for mark in config.get_pytest_marks():
        test = mark(test)
    return test


@provides("testing.inject_backend_tests")
def inject_backend_tests(method_names: list[str] | None, params: list[dict]) -> Decorator:
    """Runs the named tests, or all for None, with a ``BackendConfig`` of each of ``params``."""
    if not isinstance(method_names, list | None) or not is_list_of_dicts(params):
        raise TypeError("inject_backend_tests: takes a list of names or None, and a list of dicts.")

    def variants(base: type) -> Iterator[tuple[str, dict[str, Any]]]:
        tests = [name for name in dir(base) if name[:4] == "test" and callable(getattr(base, name))]
        chosen = [name for name in tests if method_names is None or name in method_names]
        if method_names is not None:
            yield "", dict.fromkeys(chosen)
        for config in map(BackendConfig, params):
            methods = {name: _given(getattr(base, name), config) for name in chosen}
            yield f"_{config.get_func_str()}", dict.fromkeys(tests) | methods

    return multiplying(variants)
