from tests.cases.table import case, nonzero, normal, uniform

CASES = [
    *(case(name, normal(2, 3)) for name in ("sin", "cos", "arctan", "sinh", "cosh")),
    *(
        case(name, uniform(2, 3, low=-0.9, high=0.9))
        for name in ("tan", "arcsin", "arccos", "arctanh")
    ),
    case("arctan2", nonzero(2, 3), nonzero(2, 3)),
]
