from tests.cases.table import case, distinct, labels, normal

CASES = [
    case("max_pooling_1d", distinct(2, 2, 7), 2),
    case("max_pooling_1d", distinct(1, 2, 7), 3, 2, 1, return_indices=True),
    case("max_pooling_2d", distinct(2, 2, 4, 5), 2),
    case("max_pooling_2d", distinct(1, 2, 6, 5), 3, 2, 1, cover_all=False),
    case("max_pooling_2d", distinct(1, 2, 5, 4), (3, 2), (2, 1), (1, 0), return_indices=True),
    case("max_pooling_3d", distinct(1, 2, 3, 4, 3), (2, 3, 1), (1, 2, 2), (0, 1, 0)),
    case("max_pooling_nd", distinct(1, 1, 3, 2, 3, 2), 2, cover_all=False),
    case("average_pooling_1d", normal(2, 2, 7), 2),
    case("average_pooling_1d", normal(1, 2, 6), 3, 2, 1, pad_value=None),
    case("average_pooling_2d", normal(2, 2, 5, 4), (3, 2), (2, 1), (1, 0)),
    case("average_pooling_2d", normal(1, 2, 3, 4), (3, 4)),
    case("average_pooling_3d", normal(1, 2, 3, 4, 3), (2, 3, 1), (1, 2, 2), (0, 1, 0)),
    case("average_pooling_nd", normal(1, 2, 4, 3), (3, 2), 1, 1, pad_value=None),
    case("spatial_pyramid_pooling_2d", distinct(2, 2, 7, 4), 3, "max"),
    case("unpooling_1d", normal(2, 2, 3), 2),
    case("unpooling_2d", normal(1, 2, 2, 3), 2, cover_all=False),
    case("unpooling_2d", normal(2, 2, 3, 2), (3, 2), (2, 1), (1, 0), outsize=(None, 3)),
    case("unpooling_3d", normal(1, 2, 2, 1, 2), (2, 3, 1), (1, 2, 2)),
    case("unpooling_nd", normal(1, 2, 3), 3, 2, 1, (6,), False),
    case(
        "upsampling_2d", normal(2, 2, 3, 2), labels(2, 2, 3, 2, classes=6), (3, 2), (2, 1), (1, 0)
    ),
]
