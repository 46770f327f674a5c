"""Chainer's FunctionNode classes, at their modules' paths. Each applies its function."""

import inspect
import operator
from collections.abc import Sequence
from typing import Any

from nnkit.compat._calls._revising import Call, current
from nnkit.compat._legacy.function_classes import Configured
from nnkit.compat._modules import MODULES
from nnkit.compat._registry import provides
from nnkit.core import Variable, as_variable

_PATHS = {
    name: f"{path}.{name}"
    for path, names in MODULES.items()
    if path.startswith("functions.")
    for name in names
}

# A row is a class, its function, and the constructor's arguments. ``a:b`` is an argument ``a``
# that the function calls ``b``, and ``a:`` one that it does not take. ``*`` passes the inputs as a
# list, and ``@`` makes the function's name the label.
_TABLE = """
AbsoluteError absolute_error; Arccos @arccos; Arcsin @arcsin; Arctan @arctan; Arctan2 @arctan2
Arctanh arctanh; ArgMax argmax axis; ArgMin argmin axis
AsStrided as_strided shape strides storage_offset
AveragePoolingND average_pooling_nd ndim: ksize stride pad cover_all: pad_value
BatchDet batch_det; BatchInv batch_inv; BatchL2NormSquared batch_l2_norm_squared
BatchMatMul batch_matmul transa transb
BatchNormalization batch_normalization eps mean:running_mean var:running_var decay axis
BilinearFunction bilinear; BinaryAccuracy binary_accuracy; Broadcast broadcast; CReLU crelu axis
Cast cast typ; Cholesky @cholesky
ClassificationSummary classification_summary label_num beta ignore_label
Clip clip x_min x_max; Contrastive contrastive margin reduce
Convolution2DFunction convolution_2d stride pad cover_all dilate groups
ConvolutionND convolution_nd ndim: stride pad cover_all dilate groups
Copy copy in_device: out_device:dst; Cos @cos; Cosh @cosh; CrossCovariance cross_covariance reduce
Cumprod cumprod axis; Cumsum cumsum axis; DeCov decov reduce
Deconvolution2DFunction deconvolution_2d stride pad outsize dilate groups
DeconvolutionND deconvolution_nd ndim: stride pad outsize dilate groups
DecorrelatedBatchNormalization decorrelated_batch_normalization groups eps mean:running_mean \
    projection:running_projection decay
Depth2Space depth2space r; DiGamma @digamma; Diagonal diagonal offset axis1 axis2; Dstack *dstack
EmbedIDFunction embed_id ignore_label; Erf @erf; Erfc @erfc; ErfcInv @erfcinv; Erfcx @erfcx
ErfInv @erfinv; Exp @exp; Expm1 @expm1
FixedBatchNormalization fixed_batch_normalization eps axis
FixedDecorrelatedBatchNormalization fixed_decorrelated_batch_normalization groups
Flip flip axis; FlipLR fliplr; FlipUD flipud; Fmod @fmod; GetItem get_item slices
HardSigmoid hard_sigmoid; Hinge hinge norm reduce; Hstack *hstack; HuberLoss huber_loss delta reduce
Im2Col im2col ksize stride pad cover_all dilate; Inv inv; LGamma @lgamma
LayerNormalization layer_normalization eps; LinearFunction linear
LinearInterpolate linear_interpolate; LocalConvolution2DFunction local_convolution_2d stride
Log @log; Log10 @log10; Log1p @log1p; Log2 @log2; LogNdtr @log_ndtr; LogSoftmax log_softmax axis
LogSumExp logsumexp axis; MatMul matmul transa transb; Max max axis keepdims; Maximum maximum
Mean mean axis keepdims; MeanAbsoluteError mean_absolute_error; Min min axis keepdims
Minimum minimum; Moveaxis moveaxis source destination; MultiAdd add; Ndtr @ndtr; Ndtri @ndtri
NegativeSamplingFunction negative_sampling sampler sample_size reduce
NormalizeL2 normalize eps axis; PReLUFunction prelu
PadSequence *pad_sequence length padding
Permutate permutate indices axis inv; PolyGamma @polygamma; Prod prod axis keepdims
R2_score r2_score sample_weight multioutput
ROIAverageAlign2D roi_average_align_2d outsize spatial_scale sampling_ratio
ROIAveragePooling2D roi_average_pooling_2d outsize spatial_scale
ROIMaxAlign2D roi_max_align_2d outsize spatial_scale sampling_ratio
ROIMaxPooling2D roi_max_pooling_2d outsize spatial_scale
ROIPooling2D roi_pooling_2d outh outw spatial_scale; Repeat repeat repeats axis
ResizeImages resize_images output_shape mode align_corners; Rollaxis rollaxis axis start
SLSTM slstm; SelectItem select_item; Separate separate axis; Shift shift ksize dilate
SigmoidCrossEntropy sigmoid_cross_entropy normalize reduce; Sin @sin; Sinh @sinh
Softmax softmax axis
SoftmaxCrossEntropy softmax_cross_entropy normalize cache_score class_weight ignore_label reduce \
    soft_target_loss
Space2Depth space2depth r; SpatialTransformerGrid spatial_transformer_grid output_shape
SpatialTransformerSampler spatial_transformer_sampler; SplitAxis split_axis indices_or_sections axis
Sqrt @sqrt; Square @square; SquaredError squared_error; Squeeze squeeze axis; Stack *stack axis
SumTo sum_to shape; Swapaxes swapaxes axis1 axis2; Swish swish; Tan @tan; TensorDot tensordot axes
Tile tile reps; TransposeSequence *transpose_sequence length:; TreeLSTM tree_lstm
Triplet triplet margin reduce; UnpoolingND unpooling_nd ndim: ksize stride pad outsize cover_all
Upsampling2D upsampling_2d indexes ksize stride pad outsize cover_all; Vstack *vstack
"""


def _define(
    name: str, function: Call, order: Sequence[str], base: type = Configured, **members: Any
) -> None:
    """``function`` takes the inputs, and then the settings in ``order`` as keywords."""
    members |= {"_function": staticmethod(function), "_order": order}
    module = f"chainer.{_PATHS[name].rpartition('.')[0]}"
    provides(_PATHS[name])(type(name, (base,), members | {"__module__": module}))


def _define_row(name: str, marked: str, *arguments: str) -> None:
    target, keywords = marked.lstrip("*@"), {a.split(":")[0]: a.split(":")[-1] for a in arguments}

    def function(*inputs: Any, **settings: Any) -> Any:
        named = {keywords[key]: value for key, value in settings.items() if keywords[key]}
        return current(target)(*([inputs] if marked[0] == "*" else inputs), **named)

    known = inspect.signature(current(target)).parameters
    function.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            known[new].replace(name=old, kind=inspect.Parameter.KEYWORD_ONLY)
            for old, new in keywords.items()
            if new
        ]
    )
    _define(name, function, list(keywords), label=target if marked[0] == "@" else name)


for _row in _TABLE.replace("\n", ";").strip(";").split(";"):
    _define_row(*_row.split())

# Those whose settings come before or between the inputs of the function.
_REORDERED: dict[str, Call] = {
    "EinSum": lambda *xs, in_subs, out_sub: current("einsum")(f"{in_subs}->{out_sub}", *xs),
    "FFT": lambda *x, method: current(method)(x),
    "Forget": lambda *xs, func: current("forget")(func, *xs),
    "GroupNormalization": lambda x, *others, groups, eps=1e-5: current("group_normalization")(
        x, groups, *others, eps
    ),
    "ScatterAdd": lambda a, b, *, slices: current("scatter_add")(a, slices, b),
    "Where": lambda x, y, *, condition: current("where")(condition, x, y),
    "Zeta": lambda q, *, x: current("zeta")(x, q),
}
for _name, _function in _REORDERED.items():
    _define(_name, _function, inspect.getfullargspec(_function).kwonlyargs)


class Noisy(Configured):
    """Keeps the noise of its first application for the later ones."""

    _noise: str  # the attribute that holds it

    def _run(self, *inputs: Any) -> Any:
        y, noise = super()._run(*inputs)
        if noise is not None:
            setattr(self, self._noise, noise)
        return y


_NOISY: dict[str, tuple[str, Call]] = {
    "Dropout": (
        "mask",
        lambda x, *, dropout_ratio, mask=None, return_mask=False: current("dropout")(
            x, dropout_ratio, mask=mask, return_mask=True
        ),
    ),
    "Gaussian": ("eps", lambda *xs, eps=None: current("gaussian")(*xs, eps=eps, return_eps=True)),
    "RReLU": (
        "r",
        lambda x, *, lower=1 / 8, upper=1 / 3, r=None: current("rrelu")(
            x, lower, upper, r=r, return_r=True
        ),
    ),
}
for _name, (_noise, _function) in _NOISY.items():
    _define(_name, _function, inspect.getfullargspec(_function).kwonlyargs, Noisy, _noise=_noise)

# By label, where ``_`` is an input and ``{}`` the constant.
_ARITHMETIC: dict[str, tuple[str, Call]] = {
    "Absolute": ("|_|", abs),
    "Add": ("_ + _", operator.add),
    "AddConstant": ("_ + {}", operator.add),
    "Div": ("_ / _", operator.truediv),
    "DivFromConstant": ("{} / _", operator.truediv),
    "Mul": ("_ * _", operator.mul),
    "MulConstant": ("_ * {}", operator.mul),
    "Neg": ("__neg__", operator.neg),
    "PowConstVar": ("{} ** _", operator.pow),
    "PowVarConst": ("_ ** {}", operator.pow),
    "PowVarVar": ("_ ** _", operator.pow),
    "Sub": ("_ - _", operator.sub),
    "SubFromConstant": ("{} - _", operator.sub),
}


def _define_arithmetic(name: str, label: str, operation: Call) -> None:
    def of_inputs(*inputs: Any) -> Variable:
        return operation(*map(as_variable, inputs))

    def with_constant(x: Any, value: Any) -> Variable:
        return operation(*(as_variable(x), value)[:: -1 if label[0] == "{" else 1])

    def describe(self: Any) -> str:
        if getattr(self.value, "ndim", 0) or isinstance(self.value, Variable):
            return label.format("constant array")
        return label.format(f"({self.value})" if self.value < 0 else self.value)

    if "{}" in label:
        _define(name, with_constant, ["value"], label=property(describe))
    else:
        _define(name, of_inputs, [], label=label)


def _define_operator(name: str) -> None:
    method = {"div": "__truediv__", "rdiv": "__rtruediv__"}.get(name, f"__{name}__")

    def function(*operands: Any) -> Variable:
        return getattr(as_variable(operands[0]), method)(*operands[1:])

    function.__name__ = name
    provides(f"functions.math.basic_math.{name}")(function)


for _name, (_label, _function) in _ARITHMETIC.items():
    _define_arithmetic(_name, _label, _function)
for _name in [
    "div",
    "floordiv",
    "neg",
    "pow",
    "rdiv",
    "rfloordiv",
    "rmatmul",
    "rpow",
    "rsub",
    "sub",
]:
    _define_operator(_name)
