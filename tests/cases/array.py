import numpy as np

from tests.cases.table import booleans, case, expression, normal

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
    case("broadcast", normal(3, 1), normal(2, 1, 4), normal()),
    case("identity", normal(2, 3)),
    case("identity", normal(2, 3), normal(2)),
    case("where", booleans(2, 3), normal(2, 3), normal(2, 3)),
    case("where", booleans(6), normal(2, 1), normal()),
]
