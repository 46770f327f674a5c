"""Reports and their statistics, the Classifier that makes them, and ``nnkit.summary``."""

import copy
import threading

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L

X, T = np.eye(3, dtype=np.float32), np.array([0, 1, 1])


def test_scopes_nest_and_end_even_on_an_error():
    outer, inner = {}, {}
    with nnkit.Reporter().scope(outer):
        with pytest.raises(KeyError, match="add_observer"), nnkit.report_scope(inner):
            nnkit.report({"a": 1})
            nnkit.report({"a": 2}, object())
        thread = threading.Thread(target=nnkit.report, args=({"other thread": 1},))
        thread.start()
        thread.join()
        nnkit.report({"b": 3})
    nnkit.report({"nobody listens": 4})
    assert (inner, outer) == ({"a": 1}, {"b": 3})
    with pytest.raises(IndexError, match="No reporter"):
        nnkit.get_current_reporter()


@pytest.mark.parametrize("keep_graph", [False, True])
def test_classifier_reports_under_its_name(keep_graph):
    model, reporter = nnkit.ChainList(L.Classifier(L.Linear(3, 3, initialW=X))), nnkit.Reporter()
    reporter.add_observers("main", model.namedlinks(skipself=True))
    model, reporter = copy.deepcopy((model, reporter))
    with reporter, nnkit.using_config("keep_graph_on_report", keep_graph):
        loss = model[0](X, T)
    values = {key: value.item() for key, value in reporter.observation.items()}
    assert values == {"main/0/loss": loss.item(), "main/0/accuracy": pytest.approx(2 / 3)}
    assert (reporter.observation["main/0/loss"].creator is not None) == keep_graph
    assert loss.creator is not None


def test_classifier_finds_the_labels():
    expected = F.softmax_cross_entropy(X + 2 * X, T).item()
    assert L.Classifier(F.add, label_key=1)(X, T, 2 * X).item() == expected
    by_name = L.Classifier(lambda x, factor: x * factor, label_key="t")
    assert by_name(X, t=T, factor=3).item() == expected
    with pytest.raises(ValueError, match="label_key is 't'"):
        by_name(X, T)


def test_classifier_with_another_loss():
    model = L.Classifier(F.identity, lossfun=lambda y, t: F.sum(y))
    assert model(X, T + 9).item() == 3 and model.accuracy.item() == 0
    model.compute_accuracy = False
    assert model(X, T + 2).item() == 3 and model.accuracy is None


def test_statistics_are_weighted_and_keep_a_small_spread():
    summary = nnkit.DictSummary()
    summary.add({"a": 1e9, "b": np.float16(60000), "image": X, "name": "text"})
    summary.add({"a": (1e9 + 4, 3), "b": nnkit.Variable(np.array(60000, np.float16))})
    with pytest.raises(ValueError, match="weight of 'b'"):
        summary.add({"a": 0, "b": (0, X)})
    expected = {"a": 1e9 + 3, "a.std": pytest.approx(3**0.5), "b": 60000, "b.std": 0}
    assert summary.make_statistics() == expected
    with pytest.raises(ValueError, match="no value"):
        nnkit.Summary().compute_mean()


class Net(nnkit.Chain):
    def __init__(self, in_size):
        super().__init__()
        self.add_persistent("calls", np.zeros(1))
        with self.init_scope():
            self.up, self.spare = L.Linear(in_size, 4), L.Linear(2)
            self.norm = L.BatchNormalization(axis=0) if in_size is None else L.BatchNormalization(4)

    def __call__(self, x):
        self.calls += 1
        self.last = self.norm(self.norm(self.up(x))) + np.random.rand()
        nnkit.report({"x": x}, self)
        return self.last, x[0]


@pytest.mark.parametrize("in_size", [3, None])
def test_summary(in_size, capsys):
    model = Net(in_size)
    np.random.seed(1)
    with nnkit.Reporter():
        nnkit.summary(model, X)
    assert capsys.readouterr().out.splitlines() == [
        "Link    Type                Output          Parameters",
        "/       Net                 [(3, 4), (3,)]         26+",
        "/up     Linear              (3, 4)                  16",
        "/norm   BatchNormalization  (3, 4)                   8",
        "/norm   BatchNormalization  (3, 4)                   8",
        "/spare  Linear              not called              2+",
        "Total: 26+ parameters, 104 bytes",
    ]
    assert (np.random.rand() == np.random.RandomState(1).rand()) == (in_size is not None)
    assert (type(model), type(model.up), model.up.W.shape) == (Net, L.Linear, (4, 3))
    assert not (hasattr(model, "last") or model.calls.any() or model.norm.avg_mean.any())


def test_a_failed_summary_leaves_the_model_too():
    model = Net(3)
    with pytest.raises(ValueError, match="linear"):
        nnkit.summary(model, X[:, :2])
    assert type(model) is Net and not model.calls.any() and nnkit.config.train


def test_values_without_weight_have_the_mean_nan():
    summary = nnkit.Summary()
    summary.add(1.0, weight=0)
    assert np.isnan(summary.make_statistics()).all()
