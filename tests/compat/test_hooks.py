"""The hooks of chainer.link_hooks and chainer.function_hooks."""

import io
import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest

PROFILING = "nnkit.compat._layers.profiling"
X = np.arange(6, dtype="f").reshape(2, 3)


@pytest.fixture
def clock(chainer, monkeypatch):
    """Each reading is a millisecond after the last."""
    ticks = itertools.count()
    fake = SimpleNamespace(**vars(time) | {"perf_counter": lambda: next(ticks) / 1000})
    monkeypatch.setattr(f"{PROFILING}.time", fake)


def report(hook, unit):
    file = io.StringIO()
    hook.print_report(unit, file)
    return file.getvalue().splitlines()


def test_the_link_timer_counts_inner_calls_once_in_its_total(chainer, clock):
    model = chainer.Sequential(chainer.links.Linear(3, 3), chainer.links.Linear(3, 3))
    with chainer.link_hooks.TimerHook() as hook:
        model(X)
    assert [name for name, _ in hook.call_history] == ["Linear", "Linear", "Sequential"]
    assert hook.total_time() == pytest.approx(0.005)
    assert hook.summary()["Linear"] == {"elapsed_time": pytest.approx(0.002), "occurrence": 2}
    assert report(hook, "auto") == [
        "  LinkName  ElapsedTime  Occurrence",
        "    Linear       2.00ms           2",
        "Sequential       5.00ms           1",
    ]
    assert report(hook, "us")[1].split() == ["Linear", "2000.00us", "2"]
    with pytest.raises(ValueError, match="unit"):
        hook.print_report("hours")


def test_the_function_timer_sees_both_passes_of_an_old_function(chainer, clock):
    class Twice(chainer.Function):
        def forward(self, inputs):
            return (2 * inputs[0],)

        def backward(self, inputs, grads):
            return (2 * grads[0],)

    with chainer.function_hooks.TimerHook() as hook:
        Twice()(chainer.Variable(np.ones(1))).backward()
    assert hook.summary()["Twice"]["occurrence"] == 2


def test_a_hook_sees_the_built_in_function_that_it_is_added_to(chainer, clock):
    hook, x = chainer.function_hooks.TimerHook(), chainer.Variable(np.ones(1))
    function = chainer.functions.math.exponential.Exp()
    function.add_hook(hook)
    function.apply((x,))[0].backward()
    assert [name for name, _ in hook.call_history] == ["Exp", "Exp"]
    np.testing.assert_allclose(x.grad, np.e)


def test_the_print_hook_describes_inputs_and_gradients(chainer):
    file = io.StringIO()
    with chainer.function_hooks.PrintHook(file=file):
        y = chainer.functions.exp(chainer.Variable(X))
        y.grad = np.full_like(X, 7)
        y.backward()
    forward, backward = file.getvalue().split("function\t")[1:3]
    assert "input data" in forward
    assert "mean=2.5" in forward
    assert "(removed)\noutput gradient" in backward
    assert "grad: mean=7.0" in backward


def test_the_gpu_hooks_with_a_stand_in_for_cupy(chainer, monkeypatch):
    events, watchers = [], []

    class MemoryHook:
        __enter__ = lambda self: watchers.append(self)  # noqa: E731
        __exit__ = lambda self: watchers.remove(self)  # noqa: E731

    class Allocate(chainer.FunctionNode):
        def forward(self, inputs):
            watchers[0].malloc_preprocess(device_id=0, size=2000, mem_size=2048)
            watchers[0].alloc_preprocess(device_id=0, mem_size=512)
            return inputs

    nvtx = SimpleNamespace(RangePush=events.append, RangePop=lambda: events.append("end"))
    cupy = SimpleNamespace(cuda=SimpleNamespace(MemoryHook=MemoryHook, nvtx=nvtx))
    monkeypatch.setattr(f"{PROFILING}.cuda", SimpleNamespace(check_cuda_available=int, cupy=cupy))
    hooks = chainer.function_hooks
    with hooks.CupyMemoryProfileHook() as hook, hooks.CUDAProfileHook():
        Allocate().apply((X,))
    assert (events, watchers) == (["Allocate.forward", "end"], [])
    assert (hook.total_used_bytes(), hook.total_acquired_bytes()) == (2048, 512)
    assert report(hook, "auto_foreach")[1].split() == ["Allocate", "2.00KB", "512.00B", "1"]


def test_spectral_normalization_repeats_itself_when_recomputing(chainer):
    def gradient(call):
        np.random.seed(0)
        link = chainer.links.Linear(3, 2).add_hook(chainer.link_hooks.SpectralNormalization())
        link.cleargrads()
        chainer.functions.sum(call(link, chainer.Variable(X))).backward()
        return np.append(link.W.grad, link.W_u)

    expected = gradient(lambda link, x: link(x))
    np.testing.assert_allclose(gradient(chainer.functions.forget), expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["SpectralNormalization", "WeightStandardization"])
def test_the_weight_comes_back_after_a_failed_call(chainer, name):
    link = chainer.links.Linear(3, 2).add_hook(getattr(chainer.link_hooks, name)())
    W = link.W
    with pytest.raises(ValueError, match="features"):
        link(X.T)
    link(X)
    assert link.W is W
