from tests.cases.table import away_from, case, normal, uniform

CASES = [
    case("square", normal(2, 3)),
    case("clip", away_from([-1, 0.5], 3, 4), -1.0, 0.5),
    case("clip", away_from([0], 2, 3), None, 0.0),
    *(
        case(name, normal(2, 3)).but(differentiable=False)
        for name in ("sign", "floor", "ceil", "fix")
    ),
    case("fmod", uniform(2, 3, low=-2.9, high=-2.4), uniform(2, 3, low=1, high=1.1)),
    case("erf", normal(3, 4)),
    case("erfc", normal(3, 4)),
]
