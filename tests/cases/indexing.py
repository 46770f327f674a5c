from tests.cases.table import booleans, case, expression, labels, normal

CASES = [
    case("get_item", normal(4, 3), 2),
    case("get_item", normal(4, 3), (-1, 1)),
    case("get_item", normal(4, 3, 2), (slice(None, None, -2), None, ..., 1)),
    case("get_item", normal(4, 3), [0, 3, 0, -4]),
    case("get_item", normal(3, 4, 2), ([0, 2, 0], slice(1, 3), [1, 1, 1])),
    expression("x[i]", lambda F, x, i: x[i], normal(3, 2), labels(2, 4, classes=3)),
    expression("x[i]", lambda F, x, i: x[i], normal(4, 3), booleans(4, 3)),
    expression("x[:, i]", lambda F, x, i: x[:, i], normal(2, 6), booleans(6)),
    case("scatter_add", normal(4, 3), [0, 3, 0, -1], normal(4, 3)),
    case("scatter_add", normal(3, 3), ([0, 2, 0], [1, 1, 1]), normal(3)),
    case("scatter_add", normal(4, 3), (slice(1, 3), 0), normal(2)),
    case("select_item", normal(4, 3), labels(4, classes=3)),
    # Times x, so that the row has a dtype and a gradient.
    expression(
        "one_hot",
        lambda F, x, t: x * F.one_hot(t, 3, 1, x.dtype),
        normal(2, 3, 4),
        labels(2, 4, classes=3),
    ).but(
        oracle="torch",
        torch=lambda torch, x, t: x * torch.nn.functional.one_hot(t.long(), 3).movedim(-1, 1),
    ),
]
