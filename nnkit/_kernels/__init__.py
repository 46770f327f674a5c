"""Arrays in, arrays out. Nothing here knows a Variable or checks a user's arguments."""

# isort: off
from nnkit._kernels.reference.activation import activation, activation_grad
from nnkit._kernels.reference.alignment import alignments
from nnkit._kernels.reference.attention import Weighing, attention, attention_grad
from nnkit._kernels.reference.bounds import scan_ids
from nnkit._kernels.reference.columns import col2im, im2col
from nnkit._kernels.reference.convolution import (
    conv_forward,
    conv_fused,
    conv_grad_input,
    conv_grad_weight,
)
from nnkit._kernels.reference.loss import cross_entropy, cross_entropy_grad
from nnkit._kernels.reference.map import accumulate, assign, concatenate, copy, evaluate, predicate
from nnkit._kernels.reference.map import broadcast_to, convert, cut, evaluate_several, summed_axes
from nnkit._kernels.reference.matmul import clearing_matmul, matmul
from nnkit._kernels.reference.normalization import (
    batch_norm,
    batch_norm_backward,
    batch_norm_grad,
    channel_affine,
    channel_grad_sums,
    channel_moments,
    channel_sum,
)
from nnkit._kernels.reference.pointwise import add, dropout, relu, relu_grad, reshape
from nnkit._kernels.reference.pooling import (
    max_pool,
    pool_gather,
    pool_scatter,
    sum_pool,
    sum_unpool,
)
from nnkit._kernels.reference.recurrent import recur, recur_grad
from nnkit._kernels.reference.reduction import cumprod, cumsum, extremum, product, scaled_sum
from nnkit._kernels.reference.resize import resize
from nnkit._kernels.reference.rotary import rotary
from nnkit._kernels.reference.sample_normalization import (
    axis_norm,
    axis_norm_grad,
    group_norm,
    group_norm_grad,
    l2_norm,
    l2_norm_grad,
)
from nnkit._kernels.reference.sampling import sample, sample_grad_points, unsample
from nnkit._kernels.reference.scatter import (
    add_along,
    bin_max,
    bins,
    diagonal,
    scatter_add,
    take,
    take_along,
)
from nnkit._kernels.reference.softmax import logsumexp, softmax, softmax_grad
from nnkit._kernels.reference.update import (
    adabound_update,
    adadelta_update,
    adagrad_update,
    adam_update,
    amsbound_update,
    corrected_momentum_update,
    momentum_update,
    nesterov_update,
    refresh_master,
    rmsprop_graves_update,
    rmsprop_update,
    scaled_adadelta,
    sgd_update,
    squared_norm,
    unscale,
)
from nnkit._kernels.batching import batching
from nnkit._kernels.epilogue import Epilogue
from nnkit._kernels.window import Window

# After the references, which declare the kernels that this overrides.
from nnkit._kernels.cpu import background
from nnkit._kernels.cpu.convolution import conv_grad_weight_of_norm, conv_of_norm, takes_norm
from nnkit._kernels.cpu.frozen import freeze, is_frozen, read_only_copy, restore
from nnkit._kernels.cpu.gather import ids_of_mask
from nnkit._kernels.cpu.layout import (
    block_of,
    contiguous,
    lies_in_rows,
    lies_transposed,
    owns_memory,
)
from nnkit._kernels.cpu.map import allocator_like, empty_like, zeros_like
from nnkit._kernels.cpu.pooling import max_pool_of_norm, pools_norm
from nnkit._kernels.cpu.sample_normalization import group_norm_factors
from nnkit._kernels.cpu.threads import get_num_threads, set_num_threads
