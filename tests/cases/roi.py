import numpy as np

from tests.cases.sampling import in_any_dtype
from tests.cases.table import Input, case, distinct, normal


def given(values, dtype=float):
    return Input(f"given{values}", lambda rng: np.array(values, dtype), "constant")


# Inside the image, across its edge, and smaller than a pixel.
POOLED = given([[1.0, 1, 2, 9, 7], [0, -7, 3, 5, 15], [1, 4, 4, 4, 4]])
ALIGNED = given([[1.0, 0.5, 8, 9.5], [-5, 3, 6, 19], [4, 4, 4.5, 4]])

CASES = [
    case("roi_pooling_2d", distinct(2, 2, 5, 6), POOLED, 2, 3, 0.5),
    in_any_dtype(
        "roi_average_align_2d", normal(2, 2, 5, 6), ALIGNED, given([1, 0, 1], np.int32), 2, 0.5
    ),
    in_any_dtype(
        "roi_average_align_2d",
        normal(2, 1, 5, 6),
        ALIGNED,
        given([0, 0, 1], np.int32),
        (2, 3),
        0.5,
        (3, None),
    ),
]
