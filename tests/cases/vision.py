from tests.cases.convolution import UNEVEN
from tests.cases.table import link, normal

CASES = [
    link("DilatedConvolution2D", 2, 3, (3, 2), *UNEVEN.values()).on(normal(1, 2, 5, 4)),
    link("DepthwiseConvolution2D", None, 2, (3, 2), (2, 1), 1, initial_bias=1).on(
        normal(1, 3, 4, 3)
    ),
    link("DepthwiseConvolution2D", 3, 1, 2, nobias=True).on(normal(1, 3, 4, 3)),
    link("DeformableConvolution2D", None, 3, (1, 2), (2, 1), deform_initial_bias=1).on(
        normal(1, 2, 3, 4)
    ),
    link("DeformableConvolution2D", 2, 2, 2, deform_initialW=0.5).on(normal(1, 2, 3, 4)),
    link("MLPConvolution2D", (3, 4, 2), 2, pad=1, bias_init=0.5).on(normal(1, 2, 3, 2)),
]
