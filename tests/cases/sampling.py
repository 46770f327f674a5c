import sys

import numpy as np

from tests.cases.table import Input, case, constant, expression, normal, uniform


def in_any_dtype(name, *args, **kwargs):
    """A row for a function that Chainer can run in float64, though its type check says float32."""

    def body(F, *args, **kwargs):
        if F.__name__ == "chainer.functions":
            sys.modules["chainer"].config.type_check = False  # for the backward pass too
        return getattr(F, name)(*args, **kwargs)

    return expression(name, body, *args, **kwargs)


def between_pixels(*shape):
    """Offsets that stay clear of whole numbers, where interpolation has kinks."""
    return Input(
        f"between_pixels{shape}",
        lambda rng: np.add(rng.randint(-2, 2, shape), rng.uniform(0.1, 0.9, shape)),
    )


CASES = [
    in_any_dtype("resize_images", normal(2, 2, 3, 6), (5, 4)),
    in_any_dtype("resize_images", normal(1, 2, 7, 3), (2, 5), align_corners=False),
    in_any_dtype("resize_images", normal(1, 2, 3, 5), (7, 3), mode="nearest"),
    case("spatial_transformer_grid", normal(2, 2, 3), (3, 5)),
    case("spatial_transformer_sampler", normal(2, 2, 3, 4), uniform(2, 2, 2, 5, low=-2, high=2)),
    case("spatial_transformer_sampler", constant(normal(1, 2, 4, 3)), normal(1, 2, 3, 2)),
    case(
        "deformable_convolution_2d_sampler",
        normal(2, 2, 4, 3),
        between_pixels(2, 12, 2, 2),
        normal(3, 2, 3, 2),
        normal(3),
        stride=(2, 1),
        pad=(1, 0),
    ),
]
