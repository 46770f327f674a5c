"""Test classes as a library would write them, some right and some wrong on purpose.

``record_tools.py`` records what Chainer makes of them.
"""

import sys
import types
import unittest
import warnings

import numpy as np


def outcomes(make):
    """Runs the classes that ``make`` defines. Returns ok, skip or the error's type, by test."""
    module = sys.modules["a_suite"] = types.ModuleType("a_suite")
    found = {}

    class Result(unittest.TestResult):
        def note(self, test, outcome):
            found[f"{type(test).__name__}.{test._testMethodName}"] = outcome

        def addSuccess(self, test):
            self.note(test, "ok")

        def addSkip(self, test, reason):
            self.note(test, "skip")

        def addError(self, test, error):
            self.note(test, error[0].__name__)

        addFailure = addError

    try:
        make(lambda name, base, **members: type(name, (base,), members | {"__module__": "a_suite"}))
        np.random.seed(0)
        unittest.defaultTestLoader.loadTestsFromModule(module).run(Result())
    finally:
        del sys.modules["a_suite"]
    return {name: outcome for name, outcome in found.items() if not name.endswith("gpu")}


def cube(chainer, value=1.0, slope=1.0, curve=1.0, spoil=False):
    """x ** 3, where a factor other than 1 makes that derivative wrong, and only that."""

    class Slope(chainer.FunctionNode):
        def forward(self, inputs):
            self.retain_inputs((0,))
            return (np.asarray(3 * slope * inputs[0] ** 2, inputs[0].dtype),)

        def backward(self, indexes, grads):
            return (grads[0] * 6 * slope * curve * self.get_retained_inputs()[0],)

    class Cube(chainer.FunctionNode):
        def forward(self, inputs):
            self.retain_inputs((0,))
            return (np.asarray(inputs[0] ** 3 + (value - 1), inputs[0].dtype),)

        def backward(self, indexes, grads):
            return (grads[0] * Slope().apply(self.get_retained_inputs())[0],)

    def function(x):
        (y,) = Cube().apply((x,))
        if spoil and y.array.size:
            x.array[...] = 0
        return y

    return function


def uniform(*shape):
    return np.random.uniform(-1, 1, shape).astype("f")


def short(found):
    return {name.split("_use_")[0] + "." + name.split(".")[-1]: v for name, v in found.items()}


def function_cases(chainer, _):
    def skip(self, name):
        if name == self.test_name == "test_backward":
            raise unittest.SkipTest

    def layout(self, xs, device):
        if xs[0].dtype == "f":
            assert xs[0].array.flags.c_contiguous == (self.contiguous == "C")
        return (xs[0] ** 3,)

    def using(**factors):
        return {"forward": lambda self, xs, device: (cube(chainer, **factors)(xs[0]),)}

    def near_kink(self):
        self.draws = getattr(self, "draws", 0) + 1
        return (np.float32([1e-5 if self.draws == 1 else 0.5]),)

    relu = {
        "forward": lambda self, xs, device: (chainer.functions.relu(xs[0]),),
        "forward_expected": lambda self, xs: (np.maximum(xs[0], 0),),
        "generate_inputs": near_kink,
    }
    variants = {
        "Right": {},
        "Value": using(value=1.01),
        "Slope": using(slope=1.05),
        "Curve": using(curve=1.05),
        "Spoils": using(spoil=True) | {"skip_backward_test": 1, "skip_double_backward_test": 1},
        "Shape": {"forward_expected": lambda self, xs: (xs[0][None] ** 3,)},
        "Dtype": {"forward_expected": lambda self, xs: (xs[0].astype("d") ** 3,)},
        "Count": {"forward_expected": lambda self, xs: xs * 2, "skip_double_backward_test": True},
        "NoTuple": {"forward": lambda self, xs, device: xs[0] ** 3},
        "Arrays": {"forward": lambda self, xs, device: (xs[0].array ** 3,)},
        "BareInput": {"generate_inputs": lambda self: uniform(2)},
        "Labels": {"generate_inputs": lambda self: (uniform(2), np.ones(2, "i"))},
        "Skips": {"before_test": skip, "skip_forward_test": True},
        "Gaps": {"forward": layout},
        "Dense": {"forward": layout, "contiguous": "C"},
        "Loose": using(slope=1.05)
        | {"setUp": lambda self: self.check_backward_options.update(rtol=0.1)},
        "Kink": relu,
        "Dodged": relu | {"dodge_nondifferentiable": True},
    }
    usual = using() | {
        "generate_inputs": lambda self: (uniform(2, 3),),
        "forward_expected": lambda self, xs: (xs[0] ** 3,),
    }
    inject = chainer.testing.inject_backend_tests(None, [{}])

    def make(define):
        for name, members in variants.items():
            inject(define(name, chainer.testing.FunctionTestCase, **usual | members))

    return short(outcomes(make))


def link_cases(chainer, _):
    testing = chainer.testing

    def linear(self, inits):
        return chainer.links.Linear(None, 3, initialW=inits[0], initial_bias=inits[1])

    def deaf(self, link, xs, device):
        link(*xs)
        return (chainer.functions.linear(xs[0], link.W, link.b.array),)

    def trying(*biases):
        return {"get_initializers": lambda self: ([chainer.initializers.Constant(1), 2], biases)}

    usual = trying(3, testing.InitializerArgument(None, 0)) | {
        "param_names": ("W", "b"),
        "generate_params": lambda self: (uniform(3, 2), uniform(3)),
        "generate_inputs": lambda self: (uniform(4, 2),),
        "create_link": linear,
        "forward_expected": lambda self, link, xs: (xs[0] @ link.W.array.T + link.b.array,),
    }
    variants = {
        "Right": {},
        "Value": {"forward_expected": lambda self, link, xs: (xs[0] @ link.W.array.T,)},
        "NoGradient": {"forward": deaf},
        "NoLink": {"create_link": lambda self, inits: len},
        "NoTuple": {"generate_params": lambda self: uniform(3, 2)},
        "NoInitializer": {"generate_params": lambda self: ({}, 0)},
        "NoSuchName": {"param_names": ("W", "c")},
        "Misread": trying(testing.InitializerArgument(None, 1)),
        "BareNone": trying(None),
        "NoLists": {"get_initializers": lambda self: (1, 2)},
    }

    def make(define):
        for name, members in variants.items():
            for base in testing.LinkTestCase, testing.LinkInitializersTestCase:
                testing.inject_backend_tests(None, [{}])(
                    define(name + base.__name__, base, **usual | members)
                )

    return short(outcomes(make))


def unary_cases(chainer, _):
    def make(define):
        decorator = chainer.testing.unary_math_function_unittest
        decorator(chainer.functions.sin)(define("Sin", unittest.TestCase))
        for name in "value", "slope", "curve":
            decorator(cube(chainer, **{name: 3.0}), lambda x, dtype: x**3, make_data=data)(
                define(name, unittest.TestCase)
            )

    def data(shape, dtype):
        return [np.full(shape, 0.9, dtype)] * 3

    return {k: v for k, v in outcomes(make).items() if "Sin" in k or "float16" not in k}


def distribution_cases(chainer, _):
    from scipy import stats

    def configure(self):
        self.dist, self.scipy_dist = chainer.distributions.Normal, stats.norm
        self.params = {"loc": uniform(2), "scale": uniform(2) / 4 + 1}
        self.scipy_params = {key: value + self.error for key, value in self.params.items()}
        self.test_targets = {"batch_shape", "cdf", "entropy", "log_prob", "mean", "prob"}
        self.test_targets |= {"sample", "stddev", "support", "survival", "variance"}

    def make(define):
        usual = {"shape": (2,), "sample_shape": (1,), "setUp_configure": configure}
        usual["sample_for_test"] = lambda self: uniform(1, 2)
        chainer.testing.parameterize(
            {"error": 0, "is_variable": True, "scipy_onebyone": True},
            {"error": 0, "is_variable": False},
            {"error": 0.2, "is_variable": False},
        )(define("Normal", chainer.testing.distribution_unittest, **usual))

    return outcomes(make)


def generated_names(chainer, _):
    testing = chainer.testing

    def test_on(self, config):
        with config:
            assert config.get_array(np.ones(1)).size and chainer.config.use_cudnn == "never"

    def make(define):
        case = define("A", unittest.TestCase, test_on=test_on, test_plain=lambda self: None)
        case = testing.inject_backend_tests(["test_on"], [{}])(case)
        case = testing.parameterize_pytest("a,b", [(len, "x" * 120), (np.float32, [1])])(case)
        testing.parameterize(*testing.product({"c": [None]}))(case)
        for i, needs in enumerate(["numpy>=1.10", "numpy<1", "no-such-package"]):
            for decorator in testing.with_requires, testing.without_requires:
                test = decorator(needs)(lambda self: None)
                testing.parameterize({})(
                    define(f"{decorator.__name__}{i}", unittest.TestCase, test=test)
                )

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return outcomes(make)


def attempt(action):
    try:
        return action()
    except Exception as error:
        return type(error).__name__


def gradient_checks(chainer, _):
    check, x, i = chainer.gradient_check, np.float32([1, 2, 3]), np.ones(3, "i")
    once, twice, slope = check.check_backward, check.check_double_backward, check.numerical_grad
    W, points = chainer.Parameter(x.copy()), []

    def noted(a, b):
        points.append([a.array.tolist(), b.array.tolist()])
        return a * b

    np.random.seed(0)
    once(noted, (np.zeros(2), np.zeros(2)), np.ones(2), eps=1.0, detect_nondifferentiable=True)
    actions = [
        lambda: once(lambda a, b: a * b, (x, x), x, no_grads=[False, True], dtype="d"),
        lambda: once(lambda a, b: a * b.array, (x, x), x, no_grads=[False, True], dtype="d"),
        lambda: once(lambda a, b: a * b.array, (x, x), x, dtype="d"),
        lambda: once(lambda a, b: a * 2, (x, None), x, dtype="d"),
        lambda: once(lambda a, b: a * 2, (x, i), x, dtype="d"),
        lambda: once(lambda a: (a * 2, a * 3), x, (x, None), dtype="d"),
        lambda: once(lambda a: a, x, x, dtype="d"),
        lambda: once(lambda a: a * 2, x[:0], x[:0]),
        lambda: once(lambda a: a * 2, x, x, dtype="i"),
        lambda: once(lambda a: a * 2, x, x, no_grads=[False, False]),
        *(lambda gy=gy: once(lambda a: a * 2, x, gy) for gy in (None, (x, x), x[:2], i)),
        lambda: twice(lambda a: a * 2, x, x, x, dtype="d"),
        lambda: twice(lambda a, b: a * a, (x, i), x, x, dtype="d"),
        lambda: twice(lambda a: chainer.functions.cast(a * a, "f"), x, x, x, dtype="d", eps=0.1),
        lambda: twice(lambda a: a * a * W * W, x, x, x, W, x, dtype="d"),
        lambda: slope(lambda: (x,), (x,), (x,), eps=0),
        lambda: slope(lambda: (i,), (i,), (i,)),
        lambda: slope(lambda: (x,), (x.copy(),), ()),
        lambda: slope(lambda: (x, x * x), (x,), (None, 2.0), eps=0.5)[0].tolist(),
        lambda: slope(lambda: (x**3,), (x,), (x,), 2**-4, True)[0].tolist(),
        lambda: slope(lambda: (x * 0 + 0.7,), (x,), (x,), 0.5, True)[0].tolist(),
        lambda: slope(lambda: (abs(x - 1),), (x,), (x,), 0.5, True),
    ]
    return [points, [attempt(action) for action in actions]]


def kinks(chainer, _):
    functions = {
        "zero": lambda x: 0 * x,
        "line": lambda x: 2 * x,
        "square": lambda x: x * x + 2,
        "cube": lambda x: -3 * x**3 + 2 * x**2 + 1,
        "abs": abs,
        "step": lambda x: (x > 0).astype(x.dtype),
        "clip": lambda x: x.clip(-1, 1),
        "floor": np.floor,
        "exp": np.exp,
        "nan": lambda x: x * np.nan,
        "inf": lambda x: x + np.inf,
        "edge": lambda x: np.where(x < -1, np.nan, x),
    }

    def is_smooth(f, x, eps):
        options = {"eps": eps, "detect_nondifferentiable": True}
        slope = chainer.gradient_check.numerical_grad
        return attempt(lambda: bool(slope(lambda: (f(x),), (x,), (x + 1,), **options))) is True

    return {
        f"{name} {dtype} {eps}": [
            is_smooth(f, np.array([x], dtype), eps) for x in (-10, -1, 0, 0.3, 1)
        ]
        for name, f in functions.items()
        for dtype in "fd"
        for eps in (1e-2, 1e-3)
    }


def small_tools(chainer, _):
    testing, states = chainer.testing, []
    updater = testing.get_trainer_with_mock_updater(iter_per_epoch=2).updater
    for _ in range(3):
        updater.update()
        names = ["iteration", "epoch", "epoch_detail", "is_new_epoch", "previous_epoch_detail"]
        states.append([getattr(updater, name) for name in names])
    with testing.patch("os.path.basename") as spy:
        patched = [sys.modules["os"].path.basename("a/b"), spy.call_count]
    matrix = testing.generate_matrix((2, 3, 2), "F", singular_values=[2, 0.5])
    refused = [
        lambda: testing.generate_matrix((2, 2)),
        lambda: testing.generate_matrix((2,), singular_values=1),
        lambda: testing.generate_matrix((2, 2), singular_values=-1),
        lambda: testing.generate_matrix((2, 2), "i", singular_values=1),
        lambda: testing.BackendConfig({"use_gpu": True}),
        lambda: testing.inject_backend_tests("test", [{}]),
        lambda: testing.product([1]),
        lambda: testing.InitializerArgument(None, None),
        lambda: testing.unary_math_function_unittest(chainer.functions.relu),
        testing.generate_seed,
    ]

    def test_draws(self):
        states.append([np.random.rand(), testing.generate_seed()])

    testing.fix_random()(test_draws)(None)

    values = np.linalg.svd(matrix, compute_uv=False).tolist()
    return [states, patched, values, [*map(attempt, refused)]]


CASES = [
    function_cases,
    link_cases,
    unary_cases,
    distribution_cases,
    generated_names,
    gradient_checks,
    kinks,
    small_tools,
]
