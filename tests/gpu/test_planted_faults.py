"""The parity suite must notice a fault in any kernel that is written by hand.

A fault is a wrong index, or a wrong operand where CuPy does all the indexing. Each stays inside
its arrays, so that the comparison has to find it, and so that it is safe on a real GPU.
"""

import importlib.resources

import pytest

from nnkit._base.arrays import FLOATS
from tests.gpu import test_kernels as parity

# The text's name: the kernel whose parity test runs it, a piece of the text, and its substitute.
FAULTS = {
    "im2col": ("im2col", "position$ * stride$", "position$"),
    "col2im": ("col2im", "col, sample, channel", "col, sample, 0"),
    "depthwise_forward": ("conv_forward", "weights, filter", "weights, 0"),
    "depthwise_grad_input": ("conv_grad_input", "gy, sample, filter", "gy, sample, 0"),
    "depthwise_grad_weight": ("conv_grad_weight", "W(gy)", "W(x)"),
    "max_pool": ("max_pool", "best_tap * ksize$", "best_tap * stride$"),
    "pool_scatter": ("pool_scatter", "chosen, sample", "chosen, 0"),
    "pool_gather": ("pool_gather", "flat_tap * ksize$", "flat_tap * size$"),
    "sum_pool": ("sum_pool", "x, sample", "x, 0"),
    "sum_unpool": ("sum_unpool", "y, sample, channel", "y, sample, channel / 2"),
    "scatter_add": ("scatter_add", "values, order[k]", "values, k"),
    "channel_sum": ("channel_sum", "W(x)", "abs(W(x))"),
    "channel_deviations": ("channel_moments", "* (W(x) - guess)", "* W(x)"),
    "channel_moments": ("channel_moments", "squares / count", "squares / (count + 1)"),
    "channel_grad_sums": ("channel_grad_sums", "W(x) - center", "W(x)"),
    "channel_affine": ("channel_affine", "* scale + shift", "* shift + scale"),
    "batch_norm_grad": ("batch_norm_grad", "* gy_scale", "* x_scale"),
    "relu": ("relu", "W(x) <= 0 ? T(0) : x", "max(W(x), W(0))"),
    "relu_grad": ("relu_grad", "W(y) > 0", "W(gy) > 0"),
    "dropout": ("dropout", "unsigned(i)", "unsigned(i + 1)"),
    "exp_sum": ("cross_entropy", "W(x) - W(peak)", "W(x)"),
    "cross_entropy": ("cross_entropy", "x, row, label", "x, row, label / 2"),
    "cross_entropy_grad": ("cross_entropy_grad", "COORDINATE(1)", "COORDINATE(0)"),
    "gates": ("recur", "r * recalled", "z * recalled"),
    "gates_grad": ("recur_grad", "f = BLOCK(saved, 3)", "f = BLOCK(saved, 2)"),
    "sgd_update": ("sgd_update", "lr * grad", "lr * param"),
    "momentum_update": ("momentum_update", "momentum * v", "lr * v"),
    "corrected_momentum_update": ("corrected_momentum_update", "lr * v", "lr * grad"),
    "nesterov_update": ("nesterov_update", "(1 + momentum)", "(1 + lr)"),
    "adagrad_update": ("adagrad_update", "sqrt(h)", "h"),
    "adadelta_update": ("adadelta_update", "dx * dx", "dx * grad"),
    "rmsprop_update": ("rmsprop_update", "ms + inner_eps", "ms + lr"),
    "rmsprop_graves_update": ("rmsprop_graves_update", "momentum * delta", "momentum * mean"),
    "adabound_update": ("adabound_update", "sqrt(v)", "v"),
    "amsbound_update": ("amsbound_update", "sqrt(vhat)", "sqrt(v)"),
    "adam_update": ("adam_update", "v_rate * (", "m_rate * ("),
}

# The same for the loops that the texts share, in each kernel that uses one.
LOOP_FAULTS = {
    "FOR_EACH_ELEMENT_SEEN": ("0 <= element$", "0 < element$"),
    "FOR_EACH_POSITION_SEEING": ("start$ >= 0", "start$ > 0"),
}


@pytest.fixture
def cuda_source(cupy):
    return importlib.import_module("nnkit._kernels.gpu.cuda_source")


def substituted(code, piece, substitute):
    assert code.count(piece) == 1, f"{piece!r} must occur once in {code}"
    return code.replace(piece, substitute)


def assert_parity_fails(monkeypatch, text, code):
    kernel = FAULTS[text.name][0]
    with monkeypatch.context() as patch:
        patch.setattr(text, "code", code)
        patch.setattr(text, "variants", {})
        for dtype in FLOATS:
            try:
                parity.test_matches_reference(kernel, dtype)
            except AssertionError:
                break
        else:
            pytest.fail(f"the parity test of {kernel} passes with this text:\n{code}")
    parity.test_matches_reference(kernel, dtype)  # so the fault was the cause


def test_every_hand_written_kernel_has_a_fault(cuda_source):
    assert sorted(FAULTS) == sorted(cuda_source.SOURCES)
    assert sorted(LOOP_FAULTS) == sorted(cuda_source.LOOPS)
    # A kernel that is made without a KernelSource would escape the list.
    package = importlib.resources.files("nnkit._kernels.gpu")
    sources = {path.name: path for path in package.iterdir() if path.name.endswith(".py")}
    makers = [name for name, path in sources.items() if "Kernel(" in path.read_text("utf-8")]
    assert makers == ["cuda_source.py"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found(monkeypatch, cuda_source, name):
    text = cuda_source.SOURCES[name]
    assert_parity_fails(monkeypatch, text, substituted(text.code, *FAULTS[name][1:]))


@pytest.mark.parametrize("loop", LOOP_FAULTS)
def test_a_fault_in_a_shared_loop_is_found(monkeypatch, cuda_source, loop):
    head = substituted(cuda_source.LOOPS[loop], *LOOP_FAULTS[loop])
    users = [text for text in cuda_source.SOURCES.values() if loop in text.code]
    assert users
    for text in users:
        assert_parity_fails(monkeypatch, text, text.code.replace(loop, head))
