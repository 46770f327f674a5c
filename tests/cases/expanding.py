from tests.cases.joining import on_list
from tests.cases.table import case, normal

BORDERS = ((0, 0), (1, 2), (2, 1))


def padded(mode, torch_mode):
    """Chainer drops the gradient that reaches the borders, so these rows follow PyTorch."""
    return case("pad", normal(2, 3, 4), BORDERS, mode).but(
        oracle="torch",
        torch=lambda torch, x, *_: torch.nn.functional.pad(x, (2, 1, 1, 2), torch_mode),
    )


CASES = [
    case("pad", normal(2, 3, 4), BORDERS, "constant"),
    case("pad", normal(2, 3), 1, "constant", constant_values=((1, 2), (3, 4))),
    padded("reflect", "reflect"),
    padded("edge", "replicate"),
    on_list("pad_sequence", normal(1, 2), normal(3, 2)),
    on_list("pad_sequence", normal(2), normal(1), length=3, padding=-1),
    case("tile", normal(2, 3), 2),
    case("tile", normal(2, 3), (2, 3, 1)),
    case("repeat", normal(2, 3, 2), 2, axis=1),
    case("repeat", normal(2, 3), 2),
    case("repeat", normal(2, 3), (2, 0, 3), axis=1),
]
