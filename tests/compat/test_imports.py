"""Every way of importing ``chainer``."""

import importlib
import importlib.util
import inspect
import pickle
import pkgutil
import sys
import types

import pytest

import nnkit
from nnkit.compat import _install, _names, _registry, install
from nnkit.compat._modules import MODULES
from tests.kernels.process import output_of

SAME = {
    "links.connection.linear.Linear": "links.Linear",
    "links.normalization.batch_normalization.BatchNormalization": "links.BatchNormalization",
    "functions.activation.elu.elu": "functions.elu",
    "functions.array.reshape.reshape": "functions.reshape",
    "functions.math.exponential.exp": "functions.exp",
    "functions.loss.huber_loss.huber_loss": "functions.huber_loss",
    "links.connection.lstm.LSTM": "links.LSTM",
    "links.rnn.lstm.LSTM": "links.LSTM",
    "variable.Variable": "Variable",
    "variable.Parameter": "Parameter",
    "link.Chain": "Chain",
    "function.Function": "Function",
    "function.no_backprop_mode": "no_backprop_mode",
    "function_node.FunctionNode": "FunctionNode",
    "configuration.config": "config",
    "initializer.Initializer": "Initializer",
    "initializers.normal.HeNormal": "initializers.HeNormal",
    "backends.cuda.to_cpu": "cuda.to_cpu",
    "dataset.convert.concat_examples": "dataset.concat_examples",
    "optimizer_hooks.weight_decay.WeightDecay": "optimizer_hooks.WeightDecay",
    "optimizers.rmsprop.RMSprop": "optimizers.RMSprop",
    "training.updater.StandardUpdater": "training.StandardUpdater",
    "training.updaters.standard_updater.StandardUpdater": "training.StandardUpdater",
}


@pytest.mark.parametrize("path", SAME)
@pytest.mark.parametrize(
    "program",
    [
        "import chainer; found = chainer.{module}.{name}",
        "import chainer.{module}; found = chainer.{module}.{name}",
        "import chainer.{module} as m; found = m.{name}",
        "from chainer.{module} import {name} as found",
    ],
)
def test_deep_paths_give_nnkits_own_objects(chainer, program, path):
    module, _, name = path.rpartition(".")
    scope = {}
    exec(program.format(module=module, name=name), scope)
    assert inspect.unwrap(scope["found"]) is pkgutil.resolve_name(f"nnkit:{SAME[path]}")


def test_star_imports(chainer):
    scope = {}
    exec("from chainer import *; from chainer.links.connection.linear import *", scope)
    assert scope["Variable"] is nnkit.Variable and scope["Linear"] is nnkit.links.Linear
    assert scope["links"] is chainer.links and "Convolution2D" not in scope


def test_every_module_imports_and_leaves_nnkit_alone(chainer):
    assert len(MODULES) > 450
    for path in filter(None, MODULES):
        module = importlib.import_module(f"chainer.{path}")
        assert all(hasattr(module, name) for name in module.__all__ if "cuda" not in path)
    assert (
        chainer.functions.pooling.max_pooling_2d.max_pooling_2d is chainer.functions.max_pooling_2d
    )
    assert chainer.backends.cuda is chainer.cuda is sys.modules["chainer.backends.cuda"]
    chainer.functions.tanh = None
    assert callable(nnkit.functions.tanh) and not hasattr(nnkit.functions, "math")
    assert nnkit.functions.array.__name__ == "nnkit.functions.array"


def test_a_deep_function_is_the_short_one_even_if_wrapped(chainer):
    compared = 0
    for path, names in MODULES.items():
        if path.startswith(("functions.", "links.", "datasets.", "serializers.", "dataset.")):
            package = getattr(chainer, path.partition(".")[0])
            for name in names:
                if isinstance(short := getattr(package, name, None), types.FunctionType):
                    assert getattr(importlib.import_module(f"chainer.{path}"), name) is short
                    compared += 1
    assert compared > 150


def test_a_deep_name_does_not_turn_into_a_namesake(chainer, monkeypatch):
    monkeypatch.setitem(_registry.ADDED, "functions.BatchNormalization", nnkit.Chain)
    module = chainer.functions.normalization.batch_normalization
    assert getattr(module, "BatchNormalization", None) is not nnkit.Chain
    assert getattr(chainer.links.connection.parameter, "Parameter", None) is not nnkit.Parameter


def test_provided_names_imply_modules_and_survive_imports(chainer, monkeypatch):
    monkeypatch.setitem(_registry.ADDED, "new.inner.value", 3)
    monkeypatch.setitem(_registry.ADDED, "utils.experimental", len)
    assert importlib.import_module("chainer.new.inner").value == 3
    importlib.import_module("chainer.utils.experimental")
    assert chainer.utils.experimental is len


@pytest.mark.parametrize(
    ("program", "error", "words"),
    [
        ("chainer.links.Linaer", AttributeError, "nearest name is chainer.links.Linear"),
        ("chainer.links.TheanoFunction", AttributeError, "write it as a FunctionNode"),
        ("chainer.links.connection.linear.LSTM", AttributeError, "linear.LSTM"),
        ("chainer.functions.array.pad.Pad", AttributeError, "call chainer.functions.pad"),
        ("chainer.functions.arithmetic", AttributeError, "arithmetic"),
        ("from chainer.links import Nothing", ImportError, "chainer.links.Nothing"),
        ("from chainer.links.made.up import Linear", ModuleNotFoundError, "chainer.links.made"),
        ("import chainer.core", ModuleNotFoundError, "chainer.core"),
        ("from chainerx import zeros", ImportError, "use NumPy"),
    ],
)
def test_a_missing_name_says_what_to_do(chainer, program, error, words):
    with pytest.raises(error, match=f"nnkit lacks .*{words}.*docs/chainer.md"):
        exec(program, {"chainer": chainer})


def test_probing_for_a_missing_name_raises_nothing(chainer):
    assert not hasattr(chainer.links, "Nothing") and not hasattr(chainer, "__wrapped__")
    assert importlib.util.find_spec("chainer.nothing") is None
    assert importlib.util.find_spec("chainer.links.connection")


def test_version_and_chainerx(chainer):
    import chainerx

    assert chainer.__version__ == "7.8.1"
    assert chainerx.is_available() is False and not isinstance(1, chainerx.ndarray)
    with pytest.raises(RuntimeError, match="not available"):
        chainerx.ndarray()


def test_pickles_find_chainers_classes(chainer):
    assert pickle.loads(b"cchainer.links.connection.linear\nLinear\n.") is nnkit.links.Linear


def test_install_twice_then_uninstall(chainer):
    finders, init = list(sys.meta_path), nnkit.Chain.__init__
    install()
    assert (sys.meta_path, nnkit.Chain.__init__) == (finders, init)
    assert importlib.import_module("chainer") is chainer
    _install.uninstall()
    assert len(sys.meta_path) == len(finders) - 1
    assert not [name for name in sys.modules if name.partition(".")[0] in _names.ROOTS]


def test_a_real_chainer_is_not_replaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "chainer", types.ModuleType("chainer"))
    with pytest.raises(RuntimeError, match="already imported: restart Python"):
        install()


def test_nnkit_alone_touches_nothing_and_install_leaves_numpy_alone():
    program = """if True:
        import sys, numpy, nnkit, nnkit.__main__
        finders = list(sys.meta_path)
        [getattr(nnkit, name) for name in nnkit.__all__]
        sys.argv[1:], sys.modules["cupy"] = ["info"], None
        nnkit.__main__.main()
        assert not [name for name in sys.modules if name.startswith(("chainer", "nnkit.compat"))]
        import nnkit.compat
        assert sys.meta_path == finders
        nnkit.compat.install()
        assert "float" not in vars(numpy)
        assert not {"h5py", "PIL", "scipy", "matplotlib", "pytest"} & set(sys.modules)
    """
    assert "Threads" in output_of("-c", program)
