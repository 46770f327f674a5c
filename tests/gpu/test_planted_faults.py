"""The parity suite must notice a fault in any kernel that is written by hand.

A fault is a wrong index, or a wrong operand where CuPy does all the indexing. Each stays inside
its arrays, so that the comparison has to find it, and so that it is safe on a real GPU.
"""

import importlib.resources

import pytest

from nnkit._base.arrays import FLOAT16, FLOAT32
from tests.gpu import test_kernels as parity

# The text's name: the kernel whose parity test runs it, a piece of the text, and its substitute.
FAULTS = {
    "im2col": ("im2col", "position$ * stride$", "position$"),
    "col2im": ("col2im", "col, sample, channel", "col, sample, 0"),
    "depthwise_forward": ("conv_forward", "weights, filter", "weights, 0"),
    "depthwise_grad_input": ("conv_grad_input", "gy, sample, filter", "gy, sample, 0"),
    "depthwise_grad_weight": ("conv_grad_weight", "0 <= element &&", "0 < element &&"),
    "max_pool": ("max_pool", "best_tap * ksize$", "best_tap * stride$"),
    "pool_scatter": ("pool_scatter", "chosen, sample", "chosen, 0"),
    "pool_gather": ("pool_gather", "flat_tap * ksize$", "flat_tap * size$"),
    "sum_pool": ("sum_pool", "x, sample", "x, 0"),
    "sum_unpool": ("sum_unpool", "y, sample, channel", "y, sample, channel / 2"),
    "scatter_add": ("scatter_add", "values, order[k]", "values, k"),
    "sum": ("scaled_sum", "sum += x", "sum += abs(x)"),
    "squares": ("squared_norm", "double(x) * x", "abs(x)"),
    "assign": ("assign", "= source", "= abs(source)"),
    "accumulate": ("accumulate", "target + source", "source"),
    "unscale": ("unscale", "/ scale", "* scale"),
    "refresh_master": ("refresh_master", "W(*narrow)", "master"),
    "scan_ids": ("scan_ids", "counted = counts", "counted = true"),
    "repair": ("clearing_matmul", "|| !clears", "|| clears"),
    "channel_moments": ("channel_moments", "sum * sum / count", "sum * sum / (count + 1)"),
    "channel_grad_sums": ("channel_grad_sums", "(x - center)", "x"),
    "channel_affine": ("channel_affine", "* scale + shift", "* shift + scale"),
    "batch_norm_grad": ("batch_norm_grad", "* gy_scale", "* x_scale"),
    "batch_norm": ("batch_norm", "variance + eps", "variance"),
    "batch_norm_backward": ("batch_norm_backward", "gbeta * share", "ggamma * share"),
    "sample_norm": ("axis_norm", "- error) * gamma", ") * gamma"),
    "sample_norm_grad": ("group_norm_grad", "shift += gy * gamma", "shift += gy"),
    "sample_norm_parameter_grads": ("axis_norm_grad", "sum += gy", "sum += x"),
    "l2_norm": ("l2_norm", "squares / count", "squares"),
    "l2_norm_grad": ("l2_norm_grad", "? 1 : norm", "? 1 : divisor"),
    "dropout": ("dropout", "IS_KEPT(i)", "IS_KEPT(i + 1)"),
    "rotary": ("rotary", " * sign", ""),
    "resize": ("resize", "* row_weights[i]", "* row_weights[0]"),
    "softmax": ("softmax", "powers += exp(x - peak)", "powers += exp(x)"),
    "softmax_grad": ("softmax_grad", "gy : gy * y", "gy : gy"),
    "logsumexp": ("logsumexp", "log(powers) + peak", "log(powers)"),
    "cross_entropy": ("cross_entropy", "k == label", "k == label / 2"),
    "cross_entropy_grad": ("cross_entropy_grad", "k == label", "k == 0"),
    "attention_weights": ("attention", "DROPPED(WEIGHT(score))", "WEIGHT(score)"),
    "attention_weights_grad": ("attention_grad", "slope = DROPPED(slope);", ""),
    "gates": ("recur", "r * recalled", "z * recalled"),
    "gates_grad": ("recur_grad", "f = BLOCK(saved, 3)", "f = BLOCK(saved, 2)"),
    "sgd_update": ("sgd_update", "lr * grad", "lr * param"),
    "momentum_update": ("momentum_update", "momentum * v", "lr * v"),
    "corrected_momentum_update": ("corrected_momentum_update", "lr * v", "lr * grad"),
    "nesterov_update": ("nesterov_update", "(1 + momentum)", "(1 + lr)"),
    "adagrad_update": ("adagrad_update", "sqrt(h)", "h"),
    "adadelta_update": ("adadelta_update", "dx * dx", "dx * grad"),
    "scaled_adadelta": ("scaled_adadelta", "lr * dx", "dx"),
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
        lines = importlib.import_module("nnkit._kernels.gpu.lines")
        patch.setattr(lines, "_launch_for", lines._launch_for.__wrapped__)  # without its cache
        for dtype in FLOAT32, FLOAT16:
            try:
                parity.test_matches_reference(kernel, dtype)
            except AssertionError:
                break
        else:
            pytest.fail(f"the parity test of {kernel} passes with this text:\n{code}")
    parity.test_matches_reference(kernel, dtype)  # so the fault was the cause


def test_every_hand_written_kernel_has_a_fault(cuda_source):
    assert sorted(FAULTS) == sorted(parity.hand_written())
    assert sorted(LOOP_FAULTS) == sorted(cuda_source.LOOPS)
    # A kernel that is made without a Source would escape the list.
    package = importlib.resources.files("nnkit._kernels.gpu")
    sources = {path.name: path for path in package.iterdir() if path.name.endswith(".py")}
    makers = [name for name, path in sources.items() if "Kernel(" in path.read_text("utf-8")]
    assert makers == ["cuda_source.py"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found(monkeypatch, cuda_source, name):
    text = parity.hand_written()[name]
    assert_parity_fails(monkeypatch, text, substituted(text.code, *FAULTS[name][1:]))


@pytest.mark.parametrize("loop", LOOP_FAULTS)
def test_a_fault_in_a_shared_loop_is_found(monkeypatch, cuda_source, loop):
    head = substituted(cuda_source.LOOPS[loop], *LOOP_FAULTS[loop])
    users = [text for text in parity.hand_written().values() if loop in text.code]
    assert users
    for text in users:
        assert_parity_fails(monkeypatch, text, text.code.replace(loop, head))
