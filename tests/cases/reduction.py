from tests.cases.table import case, normal, positive

CASES = [
    case("sum", normal(2, 3, 4)),
    case("sum", normal()),
    case("sum", normal(2, 3, 4), axis=-2),
    case("sum", normal(2, 3, 4), axis=(2, 0), keepdims=True),
    case("mean", normal(2, 3)),
    case("mean", normal(2, 3, 2, 3), axis=(2, 3)),
    case("mean", normal(2, 3), axis=0, keepdims=True),
    case("mean", normal(2, 3, 2), axis=1, weights=positive(3)),
    case("average", normal(2, 3), weights=positive(2, 3)),
    case("average", normal(2, 3), axis=-1, weights=positive(3), keepdims=True),
    case("prod", positive(2, 3)),
    case("prod", normal(2, 2, 2), axis=(2, 0), keepdims=True),
    case("cumsum", normal(2, 3)),
    case("cumsum", normal(2, 3), axis=-1),
    case("batch_l2_norm_squared", normal(2, 3, 2)),
]
