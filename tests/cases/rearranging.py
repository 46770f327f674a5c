from tests.cases.table import case, expression, normal


def permutate(F, x, **kwargs):
    return F.permutate(x, x.xp.array([2, 0, 3, 1], "int32"), **kwargs)


CASES = [
    case("flatten", normal(2, 3, 2)),
    case("expand_dims", normal(2, 3), -2),
    case("squeeze", normal(1, 3, 1)),
    case("squeeze", normal(1, 3, 1), -1),
    case("swapaxes", normal(2, 3, 4), 0, -1),
    case("moveaxis", normal(2, 3, 4), (0, 1), (-1, 0)),
    case("rollaxis", normal(2, 3, 4), 2),
    case("rollaxis", normal(2, 3, 4), 0, -1),
    case("flip", normal(2, 3, 4), -1),
    case("fliplr", normal(2, 3, 2)),
    case("flipud", normal(2, 3)),
    expression("permutate", permutate, normal(4, 3)),
    expression("permutate", permutate, normal(2, 4), axis=1, inv=True),
    case("diagonal", normal(3, 4), 2),
    case("diagonal", normal(3, 2, 4), -1, 2, 0),
    case("depth2space", normal(2, 8, 2, 3), 2),
    case("space2depth", normal(2, 2, 4, 6), 2),
]
