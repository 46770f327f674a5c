"""Layers that aim at a size: adaptive pooling, bicubic resizing and pad="same"."""

from tests.cases.table import case, distinct, link, normal


def adaptive(kind, x, size, rank):
    def call(torch, x, size):
        theirs = {"average": "avg", "max": "max"}[kind]
        return getattr(torch.nn.functional, f"adaptive_{theirs}_pool{rank}d")(x, size)

    return case(f"adaptive_{kind}_pooling_{rank}d", x, size).but(oracle="torch", torch=call)


def bicubic(x, size, align_corners):
    row = case("resize_images", x, size, mode="bicubic", align_corners=align_corners)
    return row.but(
        oracle="torch", torch=lambda t, *args, **kw: t.nn.functional.interpolate(*args, **kw)
    )


def same_convolution(torch, x, W, b=None, stride=1, pad="same", dilate=1):
    if stride == 1:
        return torch.conv2d(x, W, b, 1, pad, dilate)
    return torch.conv2d(torch.nn.functional.pad(x, (1, 1, 0, 1)), W, b, stride)  # of 4 x 5 pixels


CASES = [
    *(
        adaptive(kind, distinct(*shape), size, len(shape) - 2)
        for kind in ("average", "max")
        for shape, size in [
            ((2, 2, 7), 3),
            ((2, 2, 5, 6), (3, 2)),
            ((1, 2, 2, 3), (5, None)),
            ((2, 2, 3, 2), 1),
            ((2, 2, 3, 4, 3), (2, 3, 1)),
        ]
    ),
    bicubic(normal(2, 2, 3, 7), (5, 4), False),
    bicubic(normal(1, 2, 5, 2), (3, 6), True),
    *(
        row.but(oracle="torch", torch=same_convolution)
        for row in [
            case("convolution_2d", normal(2, 2, 4, 5), normal(3, 2, 2, 4), pad="same"),
            case("convolution_2d", normal(1, 2, 4, 5), normal(3, 2, 3, 2), pad="same", dilate=3),
            case("convolution_2d", normal(1, 2, 4, 5), normal(3, 2, 3, 3), stride=2, pad="same"),
        ]
    ),
    link("Convolution2D", None, 3, 2, pad="same")
    .on(normal(2, 2, 3, 4))
    .but(
        oracle="torch",
        torch=lambda t, params, x: same_convolution(t, x, params["/W"], params["/b"]),
    ),
    case("deconvolution_2d", normal(1, 2, 2, 3), normal(2, 3, 3, 4), stride=2, pad="same").but(
        oracle="torch",
        torch=lambda torch, x, W, stride, pad: torch.conv_transpose2d(x, W, None, 2)[..., :4, 1:7],
    ),
    case("max_pooling_2d", distinct(1, 2, 4, 5), 2, 1, "same").but(
        oracle="torch",
        torch=lambda torch, x, k, s, _: torch.max_pool2d(
            torch.nn.functional.pad(x, (0, 1, 0, 1), value=-9), k, s
        ),
    ),
    case("average_pooling_1d", normal(1, 2, 4), 3, 2, "same", None).but(
        oracle="torch", torch=lambda torch, x, k, s, *_: torch.avg_pool1d(x, k, s, ceil_mode=True)
    ),
]
