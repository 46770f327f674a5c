import numpy as np

from tests.cases.table import case, constant, expression, link, normal, uniform


def invertible(name, *shape):
    """A row whose matrices stay far from singular, even when a test makes their rows equal."""

    def body(F, a):
        return getattr(F, name)(a + a.device.send(2 * np.eye(shape[-1], dtype=a.dtype)))

    return expression(name, body, uniform(*shape, low=-0.5, high=0.5))


CASES = [
    case("linear", normal(2, 4), normal(3, 4), normal(3)),
    case("linear", normal(2, 3, 2, 2), normal(3, 12)),
    case("linear", constant(normal(2, 4)), normal(3, 4), normal(3)),
    case("linear", normal(2, 4), constant(normal(3, 4)), constant(normal(3))),
    case("linear", normal(2, 3, 2, 2), normal(5, 4), normal(5), n_batch_axes=2),
    *[
        case("linear", normal(*shape), normal(5, 4), normal(5), n_batch_axes=-1).but(
            oracle="torch", torch=lambda _, x, W, b, n_batch_axes: x @ W.T + b
        )
        for shape in [(2, 3, 2, 4), (4,)]
    ],
    case("matmul", normal(2, 4), normal(4, 3)),
    case("matmul", normal(4, 2), normal(4, 3), transa=True),
    case("matmul", normal(2, 2, 4), normal(2, 3, 4), transb=True),
    case("matmul", normal(2, 4, 2), normal(3, 4), transa=True, transb=True),
    case("matmul", normal(2, 3, 4), normal(4, 2)),
    case("matmul", normal(2, 1, 2, 4), normal(3, 4, 2)),
    case("matmul", normal(2, 3, 4, 2), normal(2, 3, 5, 4), True, True).but(
        oracle="torch", torch=lambda _, a, b, *flags: a.mT @ b.mT
    ),
    case("matmul", normal(4), normal(4)),
    case("matmul", normal(2, 4), normal(4)),
    case("matmul", normal(4), normal(4, 3), transa=True),
    case("matmul", normal(4), normal(2, 4, 3)).but(oracle="torch", torch=lambda _, a, b: a @ b),
    expression("a @ b", lambda F, a, b: a @ b, normal(2, 4), normal(4, 3)),
    expression("a @ b", lambda F, a, b: a @ b, constant(normal(2, 4)), normal(4, 3)),
    link("Linear", 4, 3).on(normal(2, 4)),
    link("Linear", None, 3, nobias=True).on(normal(2, 2, 3)),
    link("Linear", 3).on(normal(2, 3, 4), n_batch_axes=2),
    link("Linear", 3, last_axis=True)
    .on(normal(2, 3, 4))
    .but(oracle="torch", torch=lambda _, params, x: x @ params["/W"].T + params["/b"]),
    link("Linear", 4, 3, initialW=0.5, initial_bias=2).on(normal(2, 4)),
    # Chainer's batch_matmul takes only float32.
    case("batch_matmul", normal(2, 4, 3), normal(2, 4), transa=True).but(
        oracle="torch", torch=lambda _, a, b, transa: a.mT @ b[..., None]
    ),
    invertible("inv", 3, 3),
    invertible("batch_inv", 2, 3, 3),
    invertible("det", 3, 3),
    invertible("batch_det", 2, 3, 3),
]
