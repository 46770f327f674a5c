from tests.cases.table import away_from, case, distinct, link, nonzero, normal, positive

CASES = [
    case("gelu", normal(2, 5), approximate="tanh").but(
        oracle="torch", torch=lambda torch, x, **kw: torch.nn.functional.gelu(x, **kw)
    ),
    case("log_sigmoid", normal(2, 5)).but(
        oracle="torch", torch=lambda torch, x: torch.nn.functional.logsigmoid(x)
    ),
    case("relu", nonzero(2, 3, 4, 2)),
    case("relu", nonzero()),
    case("softmax", normal(2, 3, 4)),
    case("softmax", normal(2, 3), axis=-2),
    case("log_softmax", normal(2, 3, 4)),
    case("log_softmax", normal(5), axis=0),
    case("crelu", nonzero(2, 3)),
    case("clipped_relu", away_from([0, 1], 3, 4), z=1.0),
    case("relu6", away_from([0, 6], 3, 4)),
    case("leaky_relu", nonzero(2, 3)),
    case("leaky_relu", nonzero(2, 3), slope=-1.5),
    case("prelu", nonzero(2, 3, 2), normal(3)),
    case("elu", nonzero(2, 3), alpha=0.5),
    case("selu", nonzero(2, 3)),
    case("sigmoid", normal(2, 3)),
    case("hard_sigmoid", away_from([-2.5, 2.5], 3, 4)),
    case("hard_swish", away_from([-3, 3], 3, 4)).but(oracle=None),
    case("tanh", normal(2, 3)),
    case("softplus", normal(2, 3), beta=2.0),
    case("swish", normal(2, 3, 2), positive(3)),
    case("silu", normal(2, 3)).but(oracle="torch", torch=lambda t, x: t.nn.functional.silu(x)),
    case("gelu", normal(3, 4)).but(oracle="torch", torch=lambda t, x: t.nn.functional.gelu(x)),
    case("maxout", distinct(2, 6, 2), 3),
    link("PReLU").on(nonzero(2, 3)),
    link("PReLU", (3,), init=0.5).on(nonzero(2, 3, 2)),
    link("Swish", None, beta_init=0.5).on(normal(2, 3)),
    link("Maxout", 4, 3, 2).on(normal(2, 4)),
    link("Highway", 3).on(normal(2, 3)),
]
