import numpy as np

from tests.cases.table import booleans, case, expression, labels, normal

CASES = [
    case("reshape", normal(2, 3, 2, 2), (2, -1)),
    case("reshape", normal(2, 12), (2, 3, 2, 2)),
    case("reshape", normal(1, 1), ()),
    expression("x.reshape", lambda F, x: (x.reshape(3, 2), x.reshape((6,))), normal(2, 3)),
    case("transpose", normal(2, 3, 4)),
    case("transpose", normal(2, 3, 4), (1, -1, 0)),
    expression("x.T", lambda F, x: (x.T, x.transpose(), x.transpose(1, 0)), normal(2, 3)),
    case("broadcast_to", normal(3, 1), (2, 3, 4)),
    case("broadcast_to", normal(), (3,)),
    case("sum_to", normal(2, 3, 4), (3, 1)),
    case("sum_to", normal(2, 3), ()),
    # There and back, so that the result has the input's dtype.
    expression("cast", lambda F, x: F.cast(F.cast(x, np.float64), x.dtype), normal(2, 3)),
    expression("copy", lambda F, x: F.copy(F.copy(x, "@numpy"), x.device), normal(2, 3)),
    case("get_item", normal(4, 3), 2),
    case("get_item", normal(4, 3), (-1, 1)),
    case("get_item", normal(4, 3, 2), (slice(None, None, -2), None, ..., 1)),
    case("get_item", normal(4, 3), [0, 3, 0, -4]),
    case("get_item", normal(3, 4, 2), ([0, 2, 0], slice(1, 3), [1, 1, 1])),
    expression("x[i]", lambda F, x, i: x[i], normal(3, 2), labels(2, 4, classes=3)),
    expression("x[i]", lambda F, x, i: x[i], normal(4, 3), booleans(4, 3)),
    expression("x[:, i]", lambda F, x, i: x[:, i], normal(2, 6), booleans(6)),
]
