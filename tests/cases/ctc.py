import numpy as np

from tests.cases.table import Input, expression, normal


def given(values):
    return Input(str(values), lambda rng: np.array(values, np.int32), "constant")


def ctc(*args, **kwargs):
    def body(F, x, *args, **kwargs):
        return F.connectionist_temporal_classification(list(F.separate(x)), *args, **kwargs)

    return expression("connectionist_temporal_classification", body, *args, **kwargs)


CASES = [
    ctc(normal(4, 2, 3), given([[1, 1], [2, 1]]), 0),
    ctc(
        normal(5, 3, 4),
        given([[0, 2, -1], [1, 1, 0], [-1, -1, -1]]),
        3,
        given([3, 5, 2]),
        given([2, 3, 0]),
        reduce="no",
    ),
]
