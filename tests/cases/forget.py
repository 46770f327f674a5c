from tests.cases.table import expression, normal

CASES = [
    expression(
        "forget",
        lambda F, x, y: F.forget(lambda a, b: (F.exp(a * b), a * a), x * y, y),
        normal(2, 3),
        normal(2, 3),
    ),
    # The function reads W, which also made its argument.
    expression(
        "forget",
        lambda F, x, W: F.forget(lambda h: F.dropout(h * h * W), x * W),
        normal(2, 3),
        normal(3),
    ).but(oracle=None),
]
