from tests.cases.table import case, nonzero, normal

CASES = [
    case("relu", nonzero(2, 3, 4, 2)),
    case("relu", nonzero()),
    case("softmax", normal(2, 3, 4)),
    case("softmax", normal(2, 3), axis=-2),
    case("log_softmax", normal(2, 3, 4)),
    case("log_softmax", normal(5), axis=0),
]
