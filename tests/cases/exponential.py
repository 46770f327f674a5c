from tests.cases.table import case, normal, positive

CASES = [
    case("exp", normal(2, 3)),
    case("exp", normal()),
    case("log", positive(2, 3)),
    case("sqrt", positive(2, 3)),
    case("rsqrt", positive(2, 3)),
]
