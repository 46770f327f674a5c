from tests.cases.table import case, expression, link, normal


def three_steps(layer, x, y):
    layer.reset_state()
    return layer(x), layer(x), layer(y), 2 * layer.h


CASES = [
    case("lstm", normal(2, 3), normal(2, 12)),
    case("lstm", normal(3, 2, 2), normal(2, 8, 2)),
    expression("lstm, h alone", lambda F, c, x: F.lstm(c, x)[1], normal(2, 3), normal(2, 12)),
    link("LSTM", 2, 3).on(normal(3, 2), normal(2, 2)).but(body=three_steps),
    link("LSTM", 2, bias_init=0.5, forget_bias_init=2)
    .on(normal(2, 3), normal(2, 3))
    .but(body=three_steps),
    link("StatelessLSTM", 2, 3).on(normal(2, 3), normal(2, 3), normal(2, 2)),
    link("GRU", 2, 3, bias_init=0.5).on(normal(2, 2), normal(2, 2)).but(body=three_steps),
    link("StatefulGRU", None, 3).on(normal(2, 2), normal(2, 2)).but(body=three_steps),
    link("StatelessGRU", 2, 3, bias_init=0.5).on(normal(2, 3), normal(2, 2)),
]
