import io
import json
import pickle

import numpy as np
import pytest

from nnkit.datasets import cache
from tests.compat import tools_cases as cases
from tests.compat.tools_cases import examples, in_order, optimizer_of, outcome, trainer_of


def assert_same(got, expected):
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        got, expected = [got[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, str | None):
        assert got == expected
    else:
        assert got == pytest.approx(expected, rel=1e-4, abs=1e-6, nan_ok=True)


def plain_trainer(chainer, steps, out):
    iterator = in_order(chainer, examples(), 4)
    updater = chainer.training.StandardUpdater(iterator, optimizer_of(chainer))
    return trainer_of(chainer, updater, steps, out)


@pytest.mark.parametrize("case", cases.CASES)
def test_results_are_chainers(chainer, case, tmp_path):
    assert_same(case(chainer, tmp_path), json.loads(cases.RESULTS.read_text())[case.__name__])


def test_multiprocess_updater_is_like_one_large_batch_and_resumes(chainer, tmp_path):
    def make(steps):
        shards = [in_order(chainer, examples()[i::2], 2) for i in range(2)]
        with pytest.warns(UserWarning, match="lr is now 0.005"):
            updater = chainer.training.updaters.MultiprocessParallelUpdater(
                shards, optimizer_of(chainer), devices={"second": -1, "main": -1}
            )
        return trainer_of(chainer, updater, steps, tmp_path)

    first, second = make(2), make(4)
    first.run()
    chainer.testing.save_and_load_npz(first, second)
    result = outcome(second)
    assert_same(result["W"], outcome(plain_trainer(chainer, 4, tmp_path))["W"])
    assert set(result["log"][-1]) == {"main/loss", "main/accuracy", "epoch", "iteration"}


@pytest.mark.parametrize(("batch_size", "loss_scale"), [(2, None), (2, 64), (1, None)])
def test_parallel_copies_share_lazy_weights(chainer, tmp_path, batch_size, loss_scale):
    def weights(cls, lr, **options):
        np.random.seed(0)
        model = chainer.links.Classifier(chainer.links.Linear(2))
        optimizer = chainer.optimizers.SGD(lr).setup(model)
        updater = cls(in_order(chainer, examples(), batch_size), optimizer, **options)
        return outcome(trainer_of(chainer, updater, 2, tmp_path))["W"]

    options = {"devices": {"other": -1, "main": -1}, "loss_scale": loss_scale}
    assert_same(
        weights(chainer.training.ParallelUpdater, 1 / batch_size, **options),
        weights(chainer.training.StandardUpdater, 1),
    )


@pytest.mark.parametrize("kind", ["Simple", "Thread", "ProcessQueue"])
@pytest.mark.parametrize("form", ["npz", "hdf5"])
def test_writers(chainer, tmp_path, kind, form):
    extensions, trainer = chainer.training.extensions, plain_trainer(chainer, 3, tmp_path)
    save, load = (getattr(chainer.serializers, f"{verb}_{form}") for verb in ("save", "load"))
    writer = getattr(extensions.snapshot_writers, f"{kind}Writer")(save)
    trainer.extend(extensions.snapshot(writer=writer, trigger=(2, "iteration")))
    expected, resumed = outcome(trainer), plain_trainer(chainer, 3, tmp_path)
    resumed.extend(extensions.snapshot())
    assert [path.name for path in tmp_path.glob("snap*")] == ["snapshot_iter_2"]
    load(tmp_path / "snapshot_iter_2", resumed)
    assert resumed.updater.iteration == 2
    assert outcome(resumed) == expected


def test_writer_with_a_savefun_of_ones_own(chainer, tmp_path):
    writers = chainer.training.extensions.snapshot_writers
    writers.SimpleWriter(lambda path, d, k: np.savez(path, a=d["a"] * k), k=2)(
        "x.npz", tmp_path, {"a": np.ones(1)}
    )
    with np.load(tmp_path / "x.npz") as saved:
        assert saved["a"] == 2


def test_invoke_before_training_in_a_resumed_run(chainer, tmp_path):
    trainer, calls = plain_trainer(chainer, 2, tmp_path), []
    trainer.updater.update()

    class Old(chainer.training.Extension):
        invoke_before_training, trigger = True, (9, "epoch")

        def __call__(self, trainer):
            calls.append(type(self).__name__)

    class Ported(Old):
        def initialize(self, trainer):
            calls.append("initialize")

    make = chainer.training.make_extension(Old.trigger, invoke_before_training=True)
    trainer.extend(Old())
    trainer.extend(Old(), invoke_before_training=False)
    trainer.extend(Ported())
    trainer.extend(make(lambda t: calls.append("made")))
    trainer.extend(
        lambda t: calls.append("given"), trigger=Old.trigger, invoke_before_training=True
    )
    trainer.run()
    assert calls == ["initialize", "Old", "made", "given"]


def test_unchain_variables(chainer, tmp_path):
    trainer = plain_trainer(chainer, 1, tmp_path)
    trainer.observation = {"y": chainer.Variable(np.ones(1)) * 2, "n": 1}
    chainer.training.extensions.unchain_variables()(trainer)
    assert trainer.observation["y"].creator is None


def test_private_attributes(chainer, tmp_path):
    iterator = chainer.iterators.SerialIterator("abc", 3)
    assert iterator._repeat and iterator._shuffle and iterator._previous_epoch_detail == -1
    order = iterator._order
    assert next(iterator) == ["abc"[i] for i in order]
    iterator = in_order(chainer, "abc", 2)
    assert iterator._order is None and not iterator._shuffle
    iterator._order, iterator._repeat = [2, 0, 1], False
    assert list(iterator) == [["c", "a"], ["b"]]

    class Updater(chainer.training.StandardUpdater):
        def __init__(self):
            self._iterators = {"main": in_order(chainer, examples(), 4)}
            self._optimizers = {"main": optimizer_of(chainer)}
            self.converter, self.iteration = chainer.dataset.concat_examples, 0

    trainer = trainer_of(chainer, Updater(), 2, tmp_path)
    assert outcome(trainer) == outcome(plain_trainer(chainer, 2, tmp_path))
    assert trainer.stop_trigger.period == trainer.get_extension("LogReport")._trigger.period == 2
    assert chainer.datasets.SubDataset("abc", 1, 3)._size == 2


def test_pickle_datasets(chainer, tmp_path):
    path, items = tmp_path / "items", [1, ("a", 2), None]
    with chainer.datasets.open_pickle_dataset_writer(path) as writer:
        for item in items:
            writer.write(item)
    with chainer.datasets.open_pickle_dataset(path) as dataset:
        assert dataset[::-1] == items[::-1]
        assert pickle.loads(pickle.dumps(dataset))[:] == items
    assert chainer.datasets.PickleDataset(io.BytesIO(path.read_bytes()))[:] == items


def test_penn_treebank_comes_from_local_files(chainer, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_root", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="Put ptb"):
        chainer.datasets.get_ptb_words()
    (tmp_path / "ptb").mkdir()
    for part, words in {"train": " b a \n b \n", "valid": "a\n", "test": "b\n"}.items():
        (tmp_path / "ptb" / f"ptb.{part}.txt").write_text(words)
    assert chainer.datasets.get_ptb_words_vocabulary() == {"b": 0, "a": 1, "<eos>": 2}
    words = [part.tolist() for part in chainer.datasets.get_ptb_words()]
    assert words == [[0, 1, 2, 0, 2], [1, 2], [0, 2]]


def test_type_check_in_an_old_function(chainer):
    check = chainer.utils.type_check

    class Square(chainer.Function):
        def check_type_forward(self, in_types):
            check.expect(in_types.size() == 1)
            (x,) = in_types
            check.expect(x.ndim.eval() > 1, x.dtype == np.float64)
            (check.prod(x.shape[1:]) == check.Variable(3, "width")).expect()

        def forward(self, inputs):
            return (inputs[0] ** 2,)

        def backward(self, inputs, grads):
            return (2 * inputs[0] * grads[0],)

    x = np.arange(6.0).reshape(2, 3)
    chainer.gradient_check.check_backward(Square(), x, x)
    (slope,) = chainer.gradient_check.numerical_grad(lambda: (x**2,), (x,), (np.ones((2, 3)),))
    chainer.gradient_check.assert_allclose(slope, 2 * x)
    with pytest.raises(check.InvalidType, match=r"prod\(.* == width\nActual: 2 != 3"):
        Square()(x.T)


def test_decorators_that_change_nothing(chainer):
    assert chainer.static_graph(len) is chainer.static_code(verbosity_level=1)(len) is len


def test_a_machine_without_a_driver_has_no_gpus(chainer, monkeypatch):
    def count_gpus():
        raise RuntimeError("no driver")

    monkeypatch.setattr("nnkit.compat._tools.utils.count_gpus", count_gpus)
    chainer.print_runtime_info(out := io.StringIO())
    assert "GPUs: 0" in out.getvalue()


def test_a_log_that_was_saved_as_bytes(chainer, tmp_path):
    first, second = (plain_trainer(chainer, steps, tmp_path) for steps in (3, 4))
    first.run()
    chainer.serializers.save_npz(tmp_path / "new.npz", first)
    with np.load(tmp_path / "new.npz") as new:
        old = dict(new)
    for key in ("extensions/LogReport/_log", "extensions/LogReport/_summary/_names"):
        old[key] = old[key].astype("S")
    np.savez(tmp_path / "old.npz", **old)
    chainer.serializers.load_npz(tmp_path / "old.npz", second)
    assert outcome(second) == outcome(plain_trainer(chainer, 4, tmp_path))


def test_errors(chainer, tmp_path, monkeypatch):
    (tmp_path / "a").write_text("1\n")
    (tmp_path / "b").write_text("1\n2\n")
    parse, parallel = chainer.utils.argument.parse_kwargs, chainer.training.ParallelUpdater
    iterator, optimizer = in_order(chainer, examples(), 2), optimizer_of(chainer)
    for error, text, call in [
        (ValueError, "lines", lambda: chainer.datasets.TextDataset(sorted(tmp_path.iterdir()))),
        (TypeError, "'z'", lambda: parse({"z": 1}, ("a", 0))),
        (ValueError, "gone", lambda: parse({"z": 1}, z="gone")),
        (ValueError, "models or devices", lambda: parallel(iterator, optimizer)),
        (KeyError, "main", lambda: parallel(iterator, optimizer, devices={"a": -1})),
        (AssertionError, "Not equal", lambda: chainer.testing.assert_allclose(np.ones(1), 1.001)),
        (NotImplementedError, "Multiprocess", lambda: chainer.iterators.DaliIterator(None)),
    ]:
        with pytest.raises(error, match=text):
            call()
    with chainer.testing.assert_warns(FutureWarning):
        chainer.utils.experimental("this")
    monkeypatch.setattr(chainer, "disable_experimental_feature_warning", True)
    with pytest.raises(AssertionError), chainer.testing.assert_warns(FutureWarning):
        chainer.utils.experimental("this")
