"""Base classes that test a function's or a link's values, gradients and initializers."""

import unittest
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import numpy as np

from nnkit._base.devices import HOST, is_array
from nnkit.compat._registry import provides
from nnkit.compat._tools.testing.gradients import check_backward, check_double_backward
from nnkit.compat._tools.testing.helpers import assert_allclose
from nnkit.core import Link, Parameter, Variable
from nnkit.core.initializers import as_initializer
from nnkit.gradient_check import NondifferentiableError

_MOST_DRAWS = 1000  # of inputs, in search of a differentiable point


class _TestError(AssertionError):
    @classmethod
    def check(cls, expr: Any, message: str) -> None:
        if not expr:
            raise cls(message)

    @classmethod
    def fail(cls, message: str, exc: BaseException | None = None) -> NoReturn:
        raise cls(message) from exc

    @classmethod
    @contextmanager
    def raise_if_fail(cls, message: str, error_types: Any = AssertionError) -> Iterator[None]:
        try:
            yield
        except error_types as error:
            cls.fail(f"{message}\n{error}", error)


@provides("testing.FunctionTestError")
class FunctionTestError(_TestError):
    """The function under test is wrong."""


@provides("testing.LinkTestError")
class LinkTestError(_TestError):
    """The link under test is wrong."""


@provides("testing.InitializerArgument")
class InitializerArgument:
    """What a link's constructor gets, and the initializer that this should stand for."""

    def __init__(self, argument_value: Any, expected_initializer: Any) -> None:
        if expected_initializer is None:
            raise ValueError("InitializerArgument: expected_initializer must not be None.")
        self.argument_value, self.expected_initializer = argument_value, expected_initializer


@provides("testing.array._as_noncontiguous_array")
def _with_gaps(array: Any) -> Any:
    """Returns an equal array, or a sequence of them, that is not contiguous if that can be."""
    if isinstance(array, tuple | list):
        return type(array)(map(_with_gaps, array))
    if array is None or array.size <= 1:
        return array
    return array[..., None].repeat(2, axis=-1)[..., 0]


def _holds_only(kind: Any, values: Any) -> bool:
    return isinstance(values, tuple | list) and all(isinstance(v, kind | None) for v in values)


def _arrays(method: str, values: Any) -> tuple:
    if not _holds_only(np.ndarray | np.generic, values):
        raise TypeError(f"{method} must return a tuple of NumPy arrays, got {values!r}.")
    return tuple(None if value is None else np.asarray(value) for value in values)


def _variables(arrays: Sequence[Any]) -> tuple:
    return tuple(x if x is None else Variable(x, requires_grad=x.dtype.kind == "f") for x in arrays)


def _values(variables: Sequence[Any]) -> tuple:
    return tuple(None if y is None else y.array for y in variables)


def _noise_like(templates: Sequence[Any]) -> tuple:
    return tuple(
        None if a is None else np.random.uniform(-1, 1, a.shape).astype(a.dtype) for a in templates
    )


class _Base:
    _error: type[_TestError]
    _options: tuple[str, ...] = ()
    backend_config: Any = None
    contiguous: str | None = None
    dodge_nondifferentiable = False
    numerical_grad_dtype: Any = np.float64
    check_forward_options: Any = None
    check_backward_options: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for kind in "forward", "backward", *self._options:  # a setUp may update them in place
            name = f"check_{kind}_options"
            with suppress(AttributeError):  # a subclass's property
                setattr(self, name, dict(getattr(self, name) or {}))

    def before_test(self, test_name: str) -> None:
        """May raise ``unittest.SkipTest``."""

    def generate_inputs(self) -> Any:
        self._lacks("generate_inputs")

    def generate_grad_outputs(self, outputs_template: Any) -> Any:
        return _noise_like(outputs_template)

    def check_forward_outputs(self, outputs: Any, expected_outputs: Any) -> None:
        self._compare("The outputs", outputs, expected_outputs, self.check_forward_options)

    def _lacks(self, method: str) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} does not define {method}.")

    def _begin(self, test_name: str, backend_config: Any) -> None:
        if getattr(self, f"skip_{test_name.removeprefix('test_')}_test", False):
            raise unittest.SkipTest(f"{type(self).__name__} skips {test_name}")
        self.backend_config, self.test_name = backend_config, test_name
        self.before_test(test_name)

    def _compare(
        self, what: str, got: Sequence[Any], expected: Sequence[Any], options: Any
    ) -> None:
        kinds, wanted = (
            [a if a is None else (a.shape, a.dtype) for a in each] for each in (got, expected)
        )
        self._error.check(kinds == wanted, f"{what} are {kinds}, but should be {wanted}.")
        for i, (a, b) in enumerate(zip(got, expected)):
            if a is not None:
                with self._error.raise_if_fail(f"{what} have wrong values, in number {i}."):
                    assert_allclose(a, b, **(options or {}))

    def _placed(self, arrays: Sequence[Any]) -> tuple:
        """Returns copies on the device, in the memory order that ``contiguous`` asks for."""
        if self.contiguous not in (None, "C"):
            raise ValueError(f"contiguous must be None or 'C', got {self.contiguous!r}.")
        copies = tuple(a if a is None else self.backend_config.get_array(a.copy()) for a in arrays)
        return copies if self.contiguous else _with_gaps(copies)

    def _inputs(self) -> tuple:
        return _arrays("generate_inputs", self.generate_inputs())

    def _grad_outputs(self, expected: Any) -> tuple:
        grads = self.generate_grad_outputs(_arrays("forward_expected", expected))
        return self._placed(_arrays("generate_grad_outputs", grads))

    def _outputs(self, *args: Any) -> tuple:
        device = self.backend_config.device
        with self.backend_config:
            ys = self.forward(*args, device)  # type: ignore[attr-defined]
        if not (_holds_only(Variable, ys) and all(y is None or y.xp is device.xp for y in ys)):
            self._error.fail(f"forward must return a tuple of Variables on {device}, got {ys!r}.")
        return tuple(ys)

    def _check_gradients(self, check: Any, draw: Callable[[], tuple], options: Any) -> None:
        """Calls ``check`` on the arguments that ``draw`` gives, and draws again near a kink."""
        dodge = self.dodge_nondifferentiable
        options = {"dtype": self.numerical_grad_dtype, "detect_nondifferentiable": dodge} | options
        for _ in range(_MOST_DRAWS):
            arguments = draw()
            try:
                with self._error.raise_if_fail(f"{check.__name__} failed."):
                    return check(*arguments, **options)
            except NondifferentiableError:
                if not dodge:
                    raise
        self._error.fail(f"None of {_MOST_DRAWS} sets of inputs is a differentiable point.")


@provides("testing.function_link.FunctionTestBase")
class FunctionTestBase(_Base):
    """The checks of ``FunctionTestCase``, for a class that writes its own test methods."""

    _error = FunctionTestError
    _options = ("double_backward",)
    check_double_backward_options: Any = None
    skip_forward_test = skip_backward_test = skip_double_backward_test = False

    def forward(self, inputs: Any, device: Any) -> Any:
        self._lacks("forward")

    def forward_expected(self, inputs: Any) -> Any:
        self._lacks("forward_expected")

    def generate_grad_grad_inputs(self, inputs_template: Any) -> Any:
        return _noise_like(inputs_template)

    def run_test_forward(self, backend_config: Any) -> None:
        self._begin("test_forward", backend_config)
        inputs = self._inputs()
        given, originals = self._placed(inputs), self._placed(inputs)
        expected = _arrays("forward_expected", self.forward_expected(inputs))
        outputs = _values(self._outputs(_variables(given)))
        self._compare("The inputs after forward", given, originals, {"atol": 0, "rtol": 0})
        self.check_forward_outputs(outputs, expected)

    def _draw(self, is_double: bool) -> tuple:
        inputs = self._inputs()
        arguments = [self._placed(inputs), self._grad_outputs(self.forward_expected(inputs))]
        if is_double:
            ggxs = _arrays("generate_grad_grad_inputs", self.generate_grad_grad_inputs(inputs))
            if len(ggxs) == len(inputs):
                pairs = zip(ggxs, inputs)
                ggxs = tuple(ggx for ggx, x in pairs if x is not None and x.dtype.kind == "f")
            arguments.append(self._placed(ggxs))
        return lambda *xs: self._outputs(xs), *arguments

    def run_test_backward(self, backend_config: Any) -> None:
        self._begin("test_backward", backend_config)
        with backend_config:
            options = self.check_backward_options or {}
            self._check_gradients(check_backward, lambda: self._draw(False), options)

    def run_test_double_backward(self, backend_config: Any) -> None:
        self._begin("test_double_backward", backend_config)
        with backend_config:
            options = self.check_double_backward_options or {}
            self._check_gradients(check_double_backward, lambda: self._draw(True), options)


@provides("testing.FunctionTestCase")
class FunctionTestCase(FunctionTestBase, unittest.TestCase):
    """Define ``generate_inputs``, ``forward`` and ``forward_expected``, and inject back ends."""

    def test_forward(self, backend_config: Any) -> None:
        self.run_test_forward(backend_config)

    def test_backward(self, backend_config: Any) -> None:
        self.run_test_backward(backend_config)

    def test_double_backward(self, backend_config: Any) -> None:
        self.run_test_double_backward(backend_config)


class _LinkBase(_Base):
    _error = LinkTestError
    param_names: Sequence[str] = ()

    def generate_params(self) -> Any:
        self._lacks("generate_params")

    def create_link(self, initializers: Any) -> Any:
        self._lacks("create_link")

    def forward(self, link: Any, inputs: Any, device: Any) -> Any:
        outputs = link(*inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    def _initializers(self) -> list[Any]:
        initializers = self.generate_params()
        if not isinstance(initializers, tuple | list):
            raise TypeError(f"generate_params must return a tuple, got {initializers!r}.")
        return list(initializers)

    def _run_new_link(self, initializers: Sequence[Any]) -> tuple[Any, tuple, tuple]:
        """Returns a link that its first call has shaped, and that call's inputs and outputs."""
        for each in initializers:
            _check_initializer(each)
        link = self.create_link(
            tuple(getattr(each, "argument_value", each) for each in initializers)
        )
        if not isinstance(link, Link):
            raise TypeError(f"create_link must return a Link, got {link!r}.")
        link.to_device(self.backend_config.device)
        inputs = self._inputs()
        return link, inputs, _values(self._outputs(link, _variables(self._placed(inputs))))

    def _params(self, link: Any) -> list[Parameter]:
        params = [getattr(link, name, None) for name in self.param_names]
        for name, param in zip(self.param_names, params):
            self._error.check(param is not None, f"The link has no parameter {name!r}.")
        return params  # type: ignore[return-value]


def _check_initializer(value: Any) -> None:
    value = getattr(value, "expected_initializer", value)
    if not (value is None or callable(value) or is_array(value) or np.isscalar(value)):
        raise TypeError(f"An initializer is a callable, an array or a number, got {value!r}.")


@provides("testing.LinkTestCase")
class LinkTestCase(_LinkBase, unittest.TestCase):
    """Define ``generate_params``, ``create_link``, ``generate_inputs`` and ``forward_expected``."""

    skip_forward_test = skip_backward_test = False

    def forward_expected(self, link: Any, inputs: Any) -> Any:
        self._lacks("forward_expected")

    def test_forward(self, backend_config: Any) -> None:
        self._begin("test_forward", backend_config)
        link, inputs, outputs = self._run_new_link(self._initializers())
        link.to_device(HOST)
        expected = _arrays("forward_expected", self.forward_expected(link, inputs))
        self.check_forward_outputs(outputs, expected)

    def _draw(self) -> tuple:
        link, inputs, outputs = self._run_new_link(self._initializers())
        params = self._params(link)
        link.cleargrads()
        for param, array in zip(params, self._placed(_values(params))):
            param.array = array
        gys = self._grad_outputs(HOST.send(outputs))
        return lambda *xs: self._outputs(link, xs), self._placed(inputs), gys, params

    def test_backward(self, backend_config: Any) -> None:
        self._begin("test_backward", backend_config)
        with backend_config:
            self._check_gradients(check_backward, self._draw, self.check_backward_options or {})


@provides("testing.LinkInitializersTestCase")
class LinkInitializersTestCase(_LinkBase, unittest.TestCase):
    """Tries each of ``get_initializers()[i]`` on the parameter ``param_names[i]``."""

    _options = ("initializers",)
    check_initializers_options: Any = None

    def get_initializers(self) -> Any:
        self._lacks("get_initializers")

    def test_initializers(self, backend_config: Any) -> None:
        self._begin("test_initializers", backend_config)
        choices = self.get_initializers()
        if not all(isinstance(each, tuple | list) for each in (choices, *choices)):
            raise TypeError(f"get_initializers must return a tuple of lists, got {choices!r}.")
        for i, tried in enumerate(choices):
            for initializer in tried:
                self._check_one(i, initializer)

    def _check_one(self, i: int, initializer: Any) -> None:
        if initializer is None:
            raise ValueError("Say what None stands for, with InitializerArgument(None, expected).")
        initializers = self._initializers()
        initializers[i] = initializer
        got = self._params(self._run_new_link(initializers)[0])[i].array
        expected = np.empty(got.shape, got.dtype)
        as_initializer(getattr(initializer, "expected_initializer", initializer))(expected)
        what = f"The values of {self.param_names[i]}"
        self._compare(what, [got], [expected], self.check_initializers_options)
