from tests.cases.table import Case, link, normal, uniform

FEATURES, UNITS = 3, 2
BATCHES = 3, 2, 2, 1


def stacked(name, gates, layers, directions, **kwargs):
    """A row whose lists are cut from a few arrays: the states, xs, and three for each layer."""
    states, count = 2 if gates == 4 else 1, layers * directions

    def body(F, *arrays, **kwargs):
        x, *parameters = arrays[states:]
        ws, bs = [], []
        for w_in, w, b in zip(*[iter(parameters)] * 3):
            for k in range(directions):
                ws.append([*F.separate(w_in[k]), *F.separate(w[k])])
                bs.append(F.separate(b[k]))
        xs = [x[sum(BATCHES[:t]) : sum(BATCHES[: t + 1])] for t in range(len(BATCHES))]
        return getattr(F, name)(layers, 0.0, *arrays[:states], ws, bs, xs, **kwargs)

    inputs = [normal(count, BATCHES[0], UNITS)] * states + [normal(sum(BATCHES), FEATURES)]
    for features in [FEATURES] + [directions * UNITS] * (layers - 1):
        shapes = (gates, UNITS, features), (gates, UNITS, UNITS), (2 * gates, UNITS)
        inputs += [uniform(directions, *shape, low=-0.8, high=0.8) for shape in shapes]
    return Case(name, tuple(inputs), kwargs, body=body)


def layer(name, layers, given=0, missing=0, directions=1):
    """A row on unsorted sequences, with some states ``given`` and the rest None."""

    def body(layer, *arrays):
        return layer(*arrays[:given], *[None] * missing, list(arrays[given:]))

    states = [normal(layers * directions, 3, UNITS)] * given
    row = link(name, layers, FEATURES, UNITS, 0.0, initial_bias=0.25)
    sequences = [normal(length, FEATURES) for length in (2, 1, 3)]
    return row.on(*states, *sequences).but(body=body, batched=False)


CASES = [
    stacked("n_step_lstm", 4, 2, 1),
    stacked("n_step_bilstm", 4, 1, 2),
    stacked("n_step_gru", 3, 1, 1),
    stacked("n_step_bigru", 3, 2, 2),
    stacked("n_step_rnn", 1, 2, 1),
    stacked("n_step_birnn", 1, 1, 2, activation="relu"),
    layer("NStepLSTM", 2, missing=2),
    layer("NStepBiLSTM", 1, given=2, directions=2),
    layer("NStepGRU", 1, given=1),
    layer("NStepBiGRU", 1, missing=1),
    layer("NStepRNNTanh", 1, missing=1),
    layer("NStepRNNReLU", 2, given=1),
    layer("NStepBiRNNTanh", 2, given=1, directions=2),
    layer("NStepBiRNNReLU", 1, missing=1),
]
