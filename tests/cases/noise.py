from tests.cases.table import case, constant, normal, positive

CASES = [
    case("dropout", normal(2, 3, 2, 2), 0.3).but(oracle=None),
    case("dropout", normal(4, 5), return_mask=True).but(oracle=None),
    case("dropout", normal(2, 3), mask=constant(positive(2, 3))),
    case("dropout", normal(2, 3), 0.0, return_mask=True),
    case("dropout", normal(2, 3)).but(train=False),
    case("stochastic_depth", normal(6, 3, 2, 2), 0.4).but(oracle=None),
    case("gaussian", normal(2, 3), normal(2, 3)),
    case("gaussian", normal(2, 3), normal(2, 3), eps=constant(normal(2, 3)), return_eps=True),
]
