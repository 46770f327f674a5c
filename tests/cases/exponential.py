from tests.cases.table import case, normal, positive

CASES = [
    case("exp", normal(2, 3)),
    case("exp", normal()),
    case("log", positive(2, 3)),
    case("sqrt", positive(2, 3)),
    case("rsqrt", positive(2, 3)),
    case("expm1", normal(2, 3)),
    case("log1p", positive(2, 3)),
    case("log2", positive(2, 3)),
    case("log10", positive(2, 3)),
]
