"""What a Variable shares with an array: masks, sorting, norms and the like."""

import math

from tests.cases.table import (
    booleans,
    case,
    distinct,
    expression,
    labels,
    nonzero,
    normal,
    positive,
)


def like(row, call):
    return row.but(oracle="torch", torch=call)


def in_both(name, body, *args):
    """An expression that PyTorch spells as we do."""
    return like(expression(name, body, *args), body)


def same_name(name, *args, **kwargs):
    def call(torch, *args, **kwargs):
        return getattr(torch, name)(*args, **kwargs)

    return like(case(name, *args, **kwargs), call)


def spread(name, x, **kwargs):
    def call(torch, x, axis=None, ddof=0, keepdims=False):
        return getattr(torch, name)(x, axis, correction=ddof, keepdim=keepdims)

    return like(case(name, x, **kwargs), call)


def norm(x, **kwargs):
    def call(torch, x, ord=None, axis=None, keepdims=False):
        return torch.linalg.norm(x, ord, axis, keepdims)

    return like(case("norm", x, **kwargs), call)


CASES = [
    in_both("x * (x > 0)", lambda F, x: (x * (x > 0), (x <= 0) * x), nonzero(2, 3)),
    in_both(
        "x * mask", lambda F, x, m: x * ((x < 0) & m | ~(m ^ (x >= 0))), nonzero(4, 3), booleans(3)
    ),
    in_both("x * any", lambda F, x: x * (x > 0).any(0) - x * (x < 0).all(0), nonzero(2, 8)),
    in_both(
        "x * count", lambda F, x: x * (x > 0).sum(1)[:, None] * (x < 0).cumsum(1), nonzero(2, 3)
    ),
    in_both("x * (a == b)", lambda F, x: x * (x.argmax(0) == (x > 0).sum(0)), nonzero(2, 8)),
    in_both("where", lambda F, x: (F.where(x > 0, 0.5, x), F.where(x > 0, x, -2)), nonzero(2, 3)),
    like(
        expression("x.mT", lambda F, x: (x.mT, x.copy()), normal(2, 3, 2)),
        lambda _, x: (x.mT, x + 0),
    ),
    spread("var", normal(2, 3)),
    spread("var", normal(2, 3, 2), axis=(2, 1), ddof=1, keepdims=True),
    spread("std", normal(2, 4), axis=-1),
    spread("std", normal(2, 4), axis=1, ddof=1, keepdims=True),
    norm(normal(2, 3, 2)),
    norm(normal(2, 3), axis=1, keepdims=True),
    *(norm(nonzero(2, 3), ord=order, axis=1) for order in (1, 3, 0.5)),
    *(norm(positive(2, 3), ord=order, axis=1) for order in (math.inf, -math.inf)),
    *(norm(nonzero(2, 3, 2), ord=order, axis=(2, 1)) for order in ("fro", 1, -math.inf)),
    same_name("cosine_similarity", normal(2, 3), normal(2, 3)),
    same_name("cosine_similarity", normal(2, 1, 3), normal(4, 3), -1),
    same_name("cosine_similarity", normal(2, 3), nonzero(2, 1)),
    like(case("sort", distinct(2, 5)), lambda _, x: x.sort().values),
    like(
        case("sort", distinct(2, 4, 2), 1, descending=True),
        lambda _, x, axis, descending: x.sort(axis, descending).values,
    ),
    same_name("argsort", distinct(2, 5), 1, descending=True).but(differentiable=False),
    same_name("topk", distinct(2, 5), 2),
    same_name("topk", distinct(2, 4, 2), 3, 1, False),
    *(
        like(
            case("take_along_axis", x, indices, 1),
            lambda torch, x, indices, axis: torch.take_along_dim(x, indices.long(), axis),
        )
        for x, indices in [
            (normal(2, 3), labels(2, 5, classes=3)),
            (normal(2, 3, 1, 2), labels(2, 4, 3, 1, classes=3)),
        ]
    ),
    same_name("roll", normal(2, 3), 4),
    same_name("roll", normal(2, 3, 4), (1, -5), (1, -1)),
    same_name("tril", normal(2, 3, 4)),
    same_name("tril", normal(3, 2), -1),
    same_name("triu", normal(2, 3, 4), 1),
    same_name("cumprod", nonzero(2, 6), 1),
    like(case("cumprod", nonzero(2, 2)), lambda _, x: x.flatten().cumprod(0)),
]
