"""Losses whose targets are not all 0 or 1, which Chainer lacks."""

from tests.cases.table import (
    booleans,
    case,
    constant,
    labels,
    normal,
    positive,
    probabilities,
    uniform,
)


def smoothed_in_torch(torch, x, t, class_weight=None, ignore_label=-1, reduce="mean"):
    is_soft = t.is_floating_point()
    options = {} if is_soft else {"weight": class_weight, "ignore_index": ignore_label}
    losses = torch.nn.functional.cross_entropy(
        x, t if is_soft else t.long(), reduction="none", label_smoothing=0.25, **options
    )
    count = losses.numel() if is_soft else (t != ignore_label).sum()
    return losses if reduce == "no" else losses.sum() / count


def smoothed(*args, **kwargs):
    return case("smoothed_cross_entropy", *args, **kwargs).but(
        body=lambda F, *args, **kwargs: F.softmax_cross_entropy(
            *args, **kwargs, label_smoothing=0.25
        ),
        oracle="torch",
        torch=smoothed_in_torch,
    )


def dice_in_torch(torch, x, t, smooth=1, ignore_label=-1, multilabel=False, per_sample=True):
    if multilabel or x.shape[1] == 1:
        p, t = x.sigmoid(), t.reshape(x.shape).double()
    elif t.is_floating_point():
        p = x.softmax(1)
    else:
        p = x.softmax(1) * (t != ignore_label)[:, None]
        t = torch.stack([t == c for c in range(x.shape[1])], 1).double()
    axes = [0] * (not per_sample) + list(range(2, x.ndim))
    return (1 - (2 * (p * t).sum(axes) + smooth) / ((p + t).sum(axes) + smooth)).mean()


def dice(*args, **kwargs):
    return case("dice_loss", *args, **kwargs).but(oracle="torch", torch=dice_in_torch)


CASES = [
    smoothed(normal(4, 3), labels(4, classes=3)),
    smoothed(normal(5, 3), labels(5, classes=3, ignore=1), ignore_label=1, reduce="no"),
    smoothed(normal(2, 3, 2, 3), labels(2, 2, 3, classes=3, ignore=255), ignore_label=255),
    smoothed(
        normal(2, 3, 4), labels(2, 4, classes=3, ignore=-1), class_weight=constant(positive(3))
    ),
    smoothed(normal(2, 3, 2), constant(probabilities(2, 3, 2))),
    case("sigmoid_cross_entropy", normal(2, 3), constant(uniform(2, 3, low=0, high=1))).but(
        oracle="torch",
        torch=lambda torch, x, t: torch.nn.functional.binary_cross_entropy_with_logits(x, t),
    ),
    dice(normal(2, 3, 2, 3), labels(2, 2, 3, classes=3, ignore=255), ignore_label=255),
    dice(normal(2, 3, 4), labels(2, 4, classes=3), smooth=0.125, per_sample=False),
    dice(normal(2, 3, 4), constant(probabilities(2, 3, 4))),
    dice(normal(2, 1, 2, 3), labels(2, 2, 3, classes=2)),
    dice(normal(2, 3, 4), booleans(2, 3, 4), multilabel=True),
]
