from tests.cases.table import case, distinct, normal

CASES = [
    case("maximum", normal(2, 3), normal(2, 3)),
    case("minimum", normal(2, 3), normal(3)),
    case("max", distinct(2, 3)),
    case("max", distinct(2, 3, 2), axis=(2, 0), keepdims=True),
    case("min", distinct(2, 3), axis=-1),
    case("argmax", distinct(2, 3), axis=1).but(differentiable=False),
    case("argmin", distinct(2, 3)).but(differentiable=False),
    case("logsumexp", normal(2, 3)),
    case("logsumexp", normal(2, 3), axis=-1),
]
