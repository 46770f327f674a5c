from tests.cases.table import case, constant, link, normal, positive, state


def trained(x_shape, shape, **kwargs):
    return case("batch_normalization", normal(*x_shape), normal(*shape), normal(*shape), **kwargs)


def fixed(x_shape, shape, **kwargs):
    gamma = beta = mean = normal(*shape)
    return case(
        "fixed_batch_normalization", normal(*x_shape), gamma, beta, mean, positive(*shape), **kwargs
    )


def running(*shape):
    return {"running_mean": state(normal(*shape)), "running_var": state(positive(*shape))}


CASES = [
    trained((6, 3), (3,)),
    trained((2, 3, 3, 2), (3,), **running(3)),
    trained((5, 3, 2, 2), (3, 2), eps=0.1, decay=0.7, **running(3, 2)),
    trained((3, 2, 4), (4,), axis=(0, 1), **running(4)),
    trained((2, 3, 2, 3), (2, 2), axis=(1, 3)),
    case("batch_normalization", constant(normal(5, 2, 2)), normal(2), normal(2)),
    case("batch_normalization", normal(5, 2, 2), constant(normal(2)), constant(normal(2))),
    fixed((2, 3, 2, 2), (3,)),
    fixed((2, 3, 2), (3, 2), eps=0.1),
    fixed((3, 2, 4), (4,), axis=(0, 1)),
    case("fixed_batch_normalization", normal(2, 3), *[constant(positive(3))] * 4),
    link("BatchNormalization", 3).on(normal(2, 3, 2, 2)),
    link("BatchNormalization", (3, 2), 0.5, 0.1).on(normal(5, 3, 2)),
    link("BatchNormalization", axis=(0, 2, 3), initial_gamma=2).on(normal(2, 3, 2, 2)),
    link("BatchNormalization", axis=0, use_gamma=False, initial_beta=1).on(normal(6, 3, 2)),
    link("BatchNormalization", 3, use_beta=False, initial_avg_mean=1).on(normal(6, 3)),
    link("BatchNormalization", 2, axis=(0, 1), initial_avg_var=3).on(normal(2, 3, 2)),
    link("BatchNormalization", 3).on(normal(6, 3), finetune=True),
]
