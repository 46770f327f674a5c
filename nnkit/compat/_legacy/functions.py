"""Functions that took ``train`` or ``use_cudnn`` in Chainer 1."""

from nnkit import functions
from nnkit.compat._legacy.arguments import with_old_arguments
from nnkit.compat._registry import provides

_STACK = "n_layers dropout_ratio hx ws bs xs train use_cudnn"
_LSTM_STACK = "n_layers dropout_ratio hx cx ws bs xs train use_cudnn"

_OLD_ORDERS = {
    "average_pooling_2d": "x ksize stride pad use_cudnn",
    "average_pooling_nd": "x ksize stride pad use_cudnn",
    "batch_normalization": "x gamma beta eps running_mean running_var decay use_cudnn",
    "convolution_2d": "x W b stride pad use_cudnn cover_all deterministic",
    "convolution_nd": "x W b stride pad use_cudnn cover_all",
    "deconvolution_2d": "x W b stride pad outsize use_cudnn deterministic",
    "deconvolution_nd": "x W b stride pad outsize use_cudnn",
    "dilated_convolution_2d": "x W b stride pad dilate use_cudnn cover_all",
    "dropout": "x ratio train",
    "fixed_batch_normalization": "x gamma beta mean var eps use_cudnn",
    "log_softmax": "x use_cudnn",
    "max_pooling_2d": "x ksize stride pad cover_all use_cudnn",
    "max_pooling_nd": "x ksize stride pad cover_all use_cudnn",
    "n_step_bigru": _STACK,
    "n_step_bilstm": _LSTM_STACK,
    "n_step_birnn": f"{_STACK} activation",
    "n_step_gru": _STACK,
    "n_step_lstm": _LSTM_STACK,
    "n_step_rnn": f"{_STACK} activation",
    "relu": "x use_cudnn",
    "sigmoid": "x use_cudnn",
    "sigmoid_cross_entropy": "x t use_cudnn normalize reduce",
    "softmax": "x use_cudnn axis",
    "softmax_cross_entropy": "x t use_cudnn normalize cache_score class_weight ignore_label reduce",
    "spatial_transformer_grid": "theta output_shape use_cudnn",
    "spatial_transformer_sampler": "x grid use_cudnn",
    "tanh": "x use_cudnn",
}

for _name, _order in _OLD_ORDERS.items():
    _function = with_old_arguments(_name, _order, getattr(functions, _name))
    _function.__module__ = "chainer.functions"  # where pickle finds this very object
    provides(f"functions.{_name}")(_function)
