from tests.cases.table import (
    away_from,
    case,
    constant,
    distinct,
    labels,
    link,
    normal,
    positive,
    probabilities,
)


def cross_entropy(x_shape, ignore=None, **kwargs):
    batch, classes, *rest = x_shape
    t = labels(batch, *rest, classes=classes, ignore=ignore)
    return case("softmax_cross_entropy", normal(*x_shape), t, **kwargs)


CASES = [
    cross_entropy((4, 3)),
    cross_entropy((4, 3), ignore=-1, enable_double_backprop=True),
    cross_entropy((4, 3), ignore=-1, normalize=False, cache_score=False),
    cross_entropy((5, 3), ignore=-1, class_weight=constant(positive(3))),
    cross_entropy((5, 3), ignore=1, ignore_label=1, reduce="no"),
    cross_entropy((2, 3, 2, 3), ignore=255, ignore_label=255),
    cross_entropy((2, 3, 4), normalize=False),
    cross_entropy((2, 3, 4), ignore=-1, class_weight=constant(positive(3)), reduce="no"),
    case("softmax_cross_entropy", normal(2, 3, 2), constant(probabilities(2, 3, 2))),
    case(
        "softmax_cross_entropy",
        normal(4, 3),
        constant(probabilities(4, 3)),
        reduce="no",
        soft_target_loss="kl-divergence",
    ),
    case("sigmoid_cross_entropy", normal(2, 3), labels(2, 3, classes=2, ignore=-1)),
    case("sigmoid_cross_entropy", normal(2, 3), labels(2, 3, classes=2), normalize=False),
    case("sigmoid_cross_entropy", normal(2, 3), labels(2, 3, classes=2, ignore=-1), reduce="no"),
    case("hinge", away_from([-1, 1], 4, 3), labels(4, classes=3)),
    case("hinge", away_from([-1, 1], 4, 3), labels(4, classes=3), "L2", "no"),
    case("binary_accuracy", normal(4, 3), labels(4, 3, classes=2, ignore=-1)).but(
        differentiable=False
    ),
    link("Classifier", 3)
    .on(normal(4, 2), labels(4, classes=3))
    .but(factory=lambda L, classes: L.Classifier(L.Linear(classes)), batched=False),
    case("accuracy", distinct(12, 3), labels(12, classes=3)).but(differentiable=False),
    case("accuracy", distinct(8, 2, 1), labels(8, classes=2)).but(differentiable=False),
    case("accuracy", distinct(3, 2, 4), labels(3, 4, classes=2, ignore=-1), ignore_label=-1).but(
        differentiable=False
    ),
]
