from tests.cases.table import case, expression, normal


def on_list(name, *inputs, **kwargs):
    return expression(
        name, lambda F, *xs, **kw: getattr(F, name)(list(xs), **kw), *inputs, **kwargs
    )


def spatial_concat(torch, x, v):
    return torch.cat([x, v[:, :, None, None].expand(-1, -1, *x.shape[2:])], 1)


CASES = [
    on_list("concat", normal(2, 3, 2, 2), normal(2, 1, 2, 2)),
    on_list("concat", normal(2, 3), normal(2, 1), normal(2, 2), axis=-1),
    on_list("hstack", normal(2), normal(3)),
    on_list("hstack", normal(2, 3), normal(2, 1)),
    on_list("vstack", normal(3), normal(3)),
    on_list("dstack", normal(2, 3), normal(2, 3)),
    on_list("stack", normal(2, 3), normal(2, 3), axis=-2),
    on_list("stack", normal(), normal()),
    case("separate", normal(2, 3, 2), axis=1),
    case("separate", normal(2)),
    case("split_axis", normal(2, 6), 3, 1),
    case("split_axis", normal(6, 2), [1, 1, -2], 0),
    expression("split_axis", lambda F, x: F.split_axis(x, [1, 4], -1)[1], normal(2, 6)),
    on_list("transpose_sequence", normal(3, 2), normal(2, 2), normal(2, 2), normal(1, 2)),
    case("spatial_concat", normal(2, 3, 2, 4), normal(2, 2)).but(
        oracle="torch", torch=spatial_concat
    ),
]
