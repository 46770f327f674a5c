"""Drives trainers, iterators and serializers with mocks, old snapshots and wrong arguments.

Each case returns a dict of what a probe gave: its value or its error's type, and its warnings.
``record_tools.py`` records what Chainer gives.
"""

import copy
import importlib
import io
import itertools
import os
import pickle
import types
import warnings
import zipfile
from unittest import mock

import numpy as np

_KINDS = (DeprecationWarning, FutureWarning, RuntimeWarning, UserWarning)
_ERRORS = (NotImplementedError, KeyError, IndexError, AttributeError, AssertionError, TypeError)


def plain(value):
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    value = getattr(value, "array", value)
    return value.tolist() if hasattr(value, "tolist") else value


def probe(action, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = plain(action(*args, **kwargs))
        except Exception as error:
            kinds = (*_ERRORS, ValueError, RuntimeError, OSError, StopIteration, type(error))
            result = next(kind for kind in kinds if isinstance(error, kind)).__name__
            if os.environ.get("SHOW_ERRORS"):
                result += f" {error}"
    ours = [each.category for each in caught if "() is deprecated" not in str(each.message)]
    return [result, *(kind.__name__ for kind in _KINDS if any(issubclass(c, kind) for c in ours))]


def probes(namespace, text):
    """Probes each line of ``text``, an expression."""
    lines = [line.strip() for line in text.strip().splitlines()]
    return {line: probe(eval, line, globals() | namespace) for line in lines}


def flat_serializers(chainer):
    """A pair that has only the documented methods, and keeps values as they are."""

    class Saver(chainer.serializer.Serializer):
        def __init__(self, target, path=""):
            self.target, self.prefix = target, path

        def __getitem__(self, key):
            return type(self)(self.target, f"{self.prefix}{key}/")

        def __call__(self, key, value):
            self.target[self.prefix + key] = copy.deepcopy(value)
            return value

    class Loader(chainer.serializer.Deserializer):
        __init__, __getitem__ = Saver.__init__, Saver.__getitem__

        def __call__(self, key, value):
            saved = self.target[self.prefix + key]
            if isinstance(value, np.ndarray):
                np.copyto(value, saved)
                return value
            return saved if value is None else type(value)(np.asarray(saved))

    return Saver, Loader


def transfers(chainer):
    """Ways to move the keys that ``keep`` accepts from one object to another."""
    Saver, Loader = flat_serializers(chainer)

    def by_protocol(source, target, keep):
        source.serialize(Saver(state := {}))
        target.serialize(Loader({key: value for key, value in state.items() if keep(key)}))

    def by_file(source, target, keep):
        source.serialize(saver := chainer.serializers.DictionarySerializer())
        np.savez(file := io.BytesIO(), **{k: v for k, v in saver.target.items() if keep(k)})
        file.seek(0)
        chainer.serializers.load_npz(file, target)

    return {"protocol": by_protocol, "file": by_file}


def among(*names):
    return lambda key: key in names


def iterators(chainer, _):
    def state(it):
        names = "epoch epoch_detail previous_epoch_detail is_new_epoch current_position"
        return [getattr(it, name) for name in names.split()]

    def walk(it, steps=4):
        with it:
            return [state(it), *([probe(it.next), state(it)] for _ in range(steps))]

    def backwards(order, position):
        return order[::-1].copy()

    def resumed(make, move, keep):
        with make(data, 2, order_sampler=backwards) as it:
            it.next(), it.next()
            move(it, other := make(data, 2, order_sampler=backwards), keep)
        return walk(other, 2)

    def changed(make, change, **options):
        with make(data, 2, shuffle=False, **options) as it:
            it.next()
            return walk(change(it) or it, 3)

    def unbranched(make, **options):
        Saver, Loader = (
            type("Flat", (base,), {"__getitem__": chainer.Serializer.__getitem__})
            for base in flat_serializers(chainer)
        )
        with make(data, 2, **options) as it, make(data, 2, **options) as other:
            seen = it.next()
            it.serialize(Saver(saved := {}))
            other.serialize(Loader(saved))
            return sorted(seen + other.next() + other.next())

    data, found, Shuffler = list(range(6)), {}, chainer.iterators.ShuffleOrderSampler
    base = "current_position", "epoch", "is_new_epoch"
    kept = {
        "all": lambda key: True,
        "7": among(*base, "order", "_order", "previous_epoch_detail"),
        "2": among(*base, "order", "_order"),
    }
    for name in "Serial", "Multithread", "Multiprocess":
        make = getattr(chainer.iterators, f"{name}Iterator")
        rows = probes(
            locals(),
            """
            walk(make(data, 4, shuffle=False))
            walk(make(data, 4, False, False))
            walk(make(data, 13, shuffle=False), 2)
            walk(make(data, 2, order_sampler=lambda order, _: np.array([1, 2, 0])))
            walk(make(data, 4, order_sampler=lambda order, _: order[1:]), 0)
            walk(make(data, 2, False, order_sampler=backwards))
            make(data, 2, shuffle=True, order_sampler=backwards)
            make(data, 2, shuffle=False, order_sampler=backwards)
            make(data, 2, False).repeat
            probe(make(data, 6, order_sampler=lambda order, _: order[1:]).next)[0][:10]
            unbranched(make)
            unbranched(make, order_sampler=Shuffler(np.random.RandomState(0)))
            changed(make, lambda it: it.reset())
            changed(make, lambda it: it.reset(), repeat=False)
            changed(make, copy.copy)
            """,
        )
        for (way, move), (version, keep) in itertools.product(
            transfers(chainer).items(), kept.items()
        ):
            if (name, version) != ("Multithread", "2"):  # which that version did not have
                rows[f"resumed {way} {version}"] = probe(resumed, make, move, keep)
        found |= {f"{name} {key}": value for key, value in rows.items()}
    return found


def triggers(chainer, folder):
    T = chainer.training.triggers
    values = [3.0, 1.0, 2.0, 0.5, 4.0, 4.0, 5.0, 0.1]

    def steps(trainer, trigger, first, last):
        fired = []
        for value in values[first:last]:
            trainer.updater.update()
            trainer.observation = {"v": chainer.Variable(np.array(value, "f"))}
            fired.append([bool(trigger(trainer)), getattr(trigger, "finished", None)])
        return fired

    def run(text, move=None, keep=None):
        trainer = chainer.testing.get_trainer_with_mock_updater(None, 2.5)
        trigger, other = (eval(text, {"T": T}) for _ in range(2))
        fired = steps(trainer, trigger, 0, 4)
        if move:
            move(trigger, trigger := other, keep)
        return fired + steps(trainer, trigger, 4, 8)

    found = {}
    for text in [
        "T.IntervalTrigger(3, 'iteration')",
        "T.IntervalTrigger(0.7, 'epoch')",
        "T.ManualScheduleTrigger([2, 5], 'iteration')",
        "T.ManualScheduleTrigger(1, 'epoch')",
        "T.ManualScheduleTrigger([0.5, 2.2], 'epoch')",
        "T.OnceTrigger()",
        "T.OnceTrigger(True)",
        "T.MaxValueTrigger('v', (2, 'iteration'))",
        "T.MinValueTrigger('v')",
        "T.BestValueTrigger('v', lambda best, new: abs(new - 1) < abs(best - 1), (1, 'iteration'))",
    ]:
        found[text] = probe(run, text)
        for way, move in transfers(chainer).items():
            found[f"{text} {way}"] = probe(run, text, move, lambda key: True)
            found[f"{text} {way} empty"] = probe(run, text, move, lambda key: False)
            found[f"{text} {way} unfinished"] = probe(run, text, move, lambda k: k != "finished")

    def timed(period, times):
        trigger = T.TimeTrigger(period)
        return [trigger(types.SimpleNamespace(elapsed_time=time)) for time in times]

    def stopping(**options):
        trigger = T.EarlyStoppingTrigger(check_trigger=(1, "iteration"), **options)
        return run_until(trigger)

    def run_until(trigger):
        trainer = chainer.testing.get_trainer_with_mock_updater(None, 1)
        return [fired for fired, _ in steps(trainer, trigger, 0, 8)].index(True)

    def on_mock(trigger):
        trainer = mock.MagicMock()
        return [trigger(trainer) for trainer.updater.iteration in range(1, 5)]

    return found | probes(
        locals(),
        """
        timed(1, [0, 0.9, 1.2, 1.3, 2.1])
        stopping(monitor='v', patience=2)
        stopping(monitor='v', patients=1, mode='max')
        stopping(monitor='w', max_trigger=(3, 'epoch'))
        stopping(monitor='v', patients=1, patience=1)
        on_mock(T.IntervalTrigger(2, 'iteration'))
        on_mock(T.OnceTrigger())
        T.IntervalTrigger(1, 'day')
        T.ManualScheduleTrigger(1, 'day')
        str(T.IntervalTrigger(2, 'epoch'))
        chainer.training.get_trigger(None)(None)
        chainer.training.util.get_trigger((1, 'epoch')).unit
        """,
    )


def schedules(chainer, folder):
    E = chainer.training.extensions

    def run(text, own=False, move=None, keep=None, before=3):
        def start():
            optimizer, trainer = mock.MagicMock(), chainer.testing.get_trainer_with_mock_updater()
            optimizer.x = 2.0
            if not own:
                trainer.updater.get_optimizer.return_value = optimizer
            return optimizer, trainer, eval(text, {"E": E, "o": optimizer if own else None})

        def steps(count):
            extension.initialize(trainer)
            return [optimizer.x, *(extension(trainer) or optimizer.x for _ in range(count))]

        optimizer, trainer, extension = start()
        seen = steps(before) if before else []
        if move:
            old, (optimizer, trainer, extension) = extension, start()
            move(old, extension, keep)
            seen += [*steps(3), isinstance(optimizer.x, float)]
        return seen

    found = {}
    for text in [
        "E.ExponentialShift('x', 0.5, optimizer=o)",
        "E.ExponentialShift('x', 2.0, -2.0, -9.0, o)",
        "E.ExponentialShift('x', 1.0, 2.0, 3.0, o)",
        "E.InverseShift('x', 1.0, 1.0, 3.0, 1.2, o)",
        "E.InverseShift('x', 1.0, -1.0, -3.0, -10.0, o)",
        "E.LinearShift('x', (2.0, 6.0), (1, 5), o)",
        "E.MultistepShift('x', 0.1, [1, 4], 1.0, o)",
        "E.PolynomialShift('x', 0.5, 9, 2.0, 1.5, o)",
        "E.PolynomialShift('x', 1.0, 4, optimizer=o)",
        "E.StepShift('x', 0.5, 2, 2.0, 0.3, o)",
        "E.StepShift('x', 2.0, 2, -2.0, -5.0, o)",
        "E.WarmupShift('x', 0.1, 5, 1.0, o)",
    ]:
        found[text], found[f"{text} own"] = probe(run, text), probe(run, text, True)
        for way, move in transfers(chainer).items():
            if "Multistep" not in text and "Warmup" not in text:  # Chainer resumes them wrongly
                found[f"{text} {way}"] = probe(run, text, False, move, lambda key: True)
                found[f"{text} {way} new"] = probe(run, text, False, move, lambda key: True, 0)
                found[f"{text} {way} 7"] = probe(run, text, False, move, among("_t", "_last_value"))
    return found | probes(
        locals(),
        """
        E.ExponentialShift('x', -1.0)
        E.InverseShift('x', -1.0, 1.0)
        """,
    )


def reports(chainer, _):
    R, V = chainer.reporter, chainer.Variable

    def summary(*values, kind=R.Summary):
        made = kind()
        for value in values:
            made.add(*value) if isinstance(value, tuple) else made.add(value)
        return made

    def dicts(*values):
        return summary(*values, kind=R.DictSummary)

    def resumed(source, target, more, move, keep):
        move(source, target, keep)
        target.add(more)
        return target.make_statistics()

    def reported(value, observer=None, keep=False):
        reporter = R.Reporter()
        reporter.add_observer("o", R)
        with reporter.scope(seen := {}), chainer.using_config("keep_graph_on_report", keep):
            R.report({"x": value}, observer)
        return {key: [v, getattr(v, "creator", None) is None] for key, v in seen.items()}

    found = probes(
        locals(),
        """
        summary(1, np.array(2.0), np.float32(6)).make_statistics()
        summary((1.0, 0.5), (2.0, np.array(0.4)), (3.0, V(np.array(0.3)))).compute_mean()
        summary(V(np.array(1.0)), V(np.array(3.0))).compute_mean()
        dicts({'a': 1, 'b': np.ones(2), 'c': V(np.array(2.0))}, {'a': (3, 2)}).make_statistics()
        dicts({'a': (1, V(np.array(0.5)))}, {'a': (3, np.array(2))}).compute_mean()
        dicts({'a': (1, np.ones(1))})
        dicts({'a': (1, V(np.ones(1)))})
        dicts().compute_mean()
        reported(V(np.ones(1)) * 2, R)
        reported(V(np.ones(1)) * 2, keep=True)
        reported(1, np)
        R.report({'x': 1})
        R.get_current_reporter()
        """,
    )
    for way, move in transfers(chainer).items():
        kept = {"all": lambda key: True, "none": lambda key: False}
        for name, keep in kept.items():
            found[f"Summary {way} {name}"] = probe(
                resumed, summary(1.0, 2.0), summary(), 6.0, move, keep
            )
            if way == "file":  # the flat pair cannot convert a string
                source, target = dicts({"a": 1.0, "b/c": 2.0}), dicts({"d": 1.0})
                found[f"DictSummary {name}"] = probe(
                    resumed, source, target, {"a": 4.0}, move, keep
                )
    return found


def trainers(chainer, folder):
    training, E, found = chainer.training, chainer.training.extensions, {}

    def mocked(steps=4, **options):
        trainer = chainer.testing.get_trainer_with_mock_updater((steps, "iteration"), 2, **options)
        trainer.out = folder
        return trainer

    def run(*extensions, **options):
        trainer = mocked()
        for extension in extensions:
            trainer.extend(extension, **options)
        trainer.run(show_loop_exception_msg=False)
        return trainer

    def calls(extension, fail=False, **options):
        def failing(trainer):
            raise ZeroDivisionError

        outcome = probe(lambda: run(extension, *[failing] * fail, **options) and None)
        return [outcome, [call[0] for call in extension.mock_calls if "__" not in call[0]]]

    def spy():
        return mock.MagicMock(spec=training.Extension, trigger=(2, "iteration"), priority=1)

    def named(*extensions, **options):
        trainer = mocked()
        for extension in extensions:
            trainer.extend(extension, **options)
        return list(trainer._extensions)

    def logged(*extensions):
        def observe(trainer):
            chainer.report({"n": trainer.updater.iteration, "d": 2})

        observe.priority = 400
        run(observe, *extensions, log := E.LogReport(filename=None, log_name=None))
        return [{k: v for k, v in entry.items() if k != "elapsed_time"} for entry in log.log]

    def printed(out, log_report=None):
        report = E.PrintReport(["epoch", "x"], log_report or E.LogReport(), out)
        run(report)
        return out

    def old(keep, way="file"):
        source, target = run(E.LogReport()), mocked(extensions=[E.LogReport()])
        transfers(chainer)[way](source, target, keep)
        return len(target.get_extension("LogReport").log)

    def without(*parts):
        return lambda key: not any(part in key for part in parts)

    class Late(training.Extension):
        def __call__(self, trainer):
            pass

    def decorated(**options):
        made = training.make_extension(**options)(lambda trainer: None)
        return [
            getattr(made, key)
            for key in ["trigger", "default_name", "priority", "finalize", "initialize"]
        ]

    def shots(**options):
        out = os.path.join(folder, str(len(os.listdir(folder))))
        trainer = mocked()
        trainer.out = out
        trainer.extend(E.snapshot(**options), trigger=(1, "iteration"))
        trainer.run()
        return sorted(os.listdir(out))

    def on_mock(extension):
        trainer = mock.MagicMock(out=folder)
        trainer.updater.iteration = 1
        extension.initialize(trainer)
        extension(trainer)
        return trainer

    def touch(path, target):
        open(path, "w").close()

    def dumped(keep):
        def observe(trainer):
            chainer.report({"y": chainer.Variable(np.ones(1)) * 2})
            kept.append(trainer.observation["y"].creator is not None)

        kept, observe.priority = [], 400
        with chainer.using_config("keep_graph_on_report", bool(keep)):
            run(observe, E.DumpGraph("y", out_name="g.dot"))
        return [kept, os.path.exists(os.path.join(folder, "g.dot"))]

    def autoloaded():
        source, target = (chainer.links.Linear(1, 1, initialW=value) for value in (1, 2))
        run(E.snapshot_object(source, "w{.updater.iteration}"))
        E.snapshot_object(target, "w{.updater.iteration}", autoload=True).initialize(mocked())
        return target.W

    def with_optimizer(optimizer):
        updater = mocked().updater
        optimizer.target = chainer.links.Linear(1, 1)
        updater.get_all_optimizers.return_value = {"main": optimizer}
        trainer = training.Trainer(updater, (2, "iteration"), folder)
        trainer.extend(lambda trainer: chainer.report({"a": 1}, optimizer.target))
        trainer.run()
        chainer.testing.save_and_load_npz(trainer, trainer)
        return trainer.observation

    def shifted(make):
        first, second = mocked(extensions=[make()]), mocked(extensions=[shift := make()])
        optimizers = [trainer.updater.get_optimizer() for trainer in (first, second)]
        first.run()
        chainer.testing.save_and_load_npz(first, second)
        shift.initialize(second)
        return [[each.x, isinstance(each.x, float)] for each in optimizers]

    def nonnumber(value):
        link = chainer.links.Linear(1, 1, initialW=value)
        trainer = mocked()
        trainer.updater.get_all_optimizers.return_value = {"main": mock.Mock(target=link)}
        E.FailOnNonNumber()(trainer)

    def statistics(**options):
        link = chainer.links.Linear(2, 1, initialW=np.float32([[1, 3]]))
        link.W.grad, link.b.grad = link.W.array, link.b.array
        return run(E.ParameterStatistics(link, **options)).observation

    return found | probes(
        locals(),
        """
        mocked().elapsed_time
        run().elapsed_time > 0
        run().run()
        mocked().get_extension('absent')
        mocked().extend(Late(), name='training')
        mocked().extend(Late(), unknown=1)
        named(Late(), Late(), lambda t: None, E.LogReport(), E.observe_lr(), E.snapshot())
        named(E.snapshot_object(None, 'a'), E.DumpGraph('a'), E.ProgressBar(), E.FailOnNonNumber())
        [call[0] for call in run().updater.mock_calls if call[0] != 'get_all_optimizers']
        calls(spy(), name='a')
        calls(spy(), True, name='a')
        calls(spy(), name='a', call_before_training=True)
        calls(mock.MagicMock(), name='a', trigger=(2, 'iteration'), priority=1)
        calls(mock.Mock(), name='a', trigger=lambda trainer: False, priority=1)
        logged()
        logged(E.MicroAverage('n', 'd', 'r'), E.observe_value('o', lambda t: 5))
        printed(mock.MagicMock()).flush.called
        printed(io.StringIO()).getvalue().replace('\\x1b[J', '').split()
        printed(mock.MagicMock(spec=['write'])).write.called
        printed(io.StringIO(), 3)
        printed(io.StringIO(), 'absent')
        [dumped(0), dumped(1)]
        autoloaded()
        with_optimizer(mock.Mock())
        with_optimizer(mock.MagicMock())
        shifted(lambda: E.ExponentialShift('x', 0.5, 2.0))
        shifted(lambda: E.InverseShift('x', 1, 1, 3))
        shifted(lambda: E.LinearShift('x', (2.0, 6.0), (1, 9)))
        shifted(lambda: E.PolynomialShift('x', 0.5, 9, 2.0))
        shifted(lambda: E.StepShift('x', 0.5, 2, 2.0))
        training.Trainer(mock.MagicMock(), lambda trainer: True, folder).run()
        training.Trainer(mock.MagicMock(), (1, 'epoch')).stop_trigger.period
        on_mock(E.observe_value('k', lambda t: 1)).observation.__setitem__.call_count
        on_mock(E.MicroAverage('a', 'b', 'c', lambda t: False)) and 1
        on_mock(E.PrintReport(['a'], mock.MagicMock(spec=E.LogReport, log=[{'a': 1}]))) and 1
        run(E.ProgressBar(update_interval=1, out=io.StringIO())) and 1
        old(lambda key: True)
        old(without('_snapshot_elapsed_time'))
        old(without('extension_triggers', 'stop_trigger', '_trigger/'))
        old(without('_summary'))
        old(without('/_log'))
        Late().invoke_before_training
        Late().default_name
        training.Extension()(None)
        decorated()
        decorated(trigger=(2, 'epoch'), default_name='a', priority=1)
        decorated(unknown=1)
        shots()
        shots(n_retains=2)
        shots(n_retains=0)
        shots(num_retain=2)
        shots(savefun=touch, filename='a')
        shots(savefun=touch, writer=mock.Mock())
        shots(condition=lambda: False)
        shots(filename=lambda trainer: f'a{trainer.updater.iteration}')
        shots(autoload=True)
        on_mock(E.snapshot(writer=(writer := mock.MagicMock()))) and writer.call_count
        on_mock(E.snapshot_object(mock.MagicMock(), 'a', touch)) and os.path.exists(folder + '/a')
        on_mock(E.snapshot_object(mock.MagicMock(), 'b')) and os.path.exists(folder + '/b')
        on_mock(E.snapshot(filename='c', n_retains=2)) and os.path.exists(folder + '/c')
        on_mock(E.snapshot(filename='d', autoload=True)) and os.path.exists(folder + '/d')
        [E.snapshot().trigger, E.snapshot().priority, E.snapshot().filename]
        nonnumber(1)
        nonnumber(np.inf)
        statistics(statistics={'top': np.max}, prefix='p', report_grads=False)
        len(statistics())
        statistics(statistics=None)
        """,
    )


def updaters(chainer, folder):
    training, E = chainer.training, chainer.training.extensions

    class Batches(chainer.dataset.Iterator):
        def reset(self):
            pass

        def __init__(self, batches):
            self.batches, self.calls = iter(batches), []

        def __next__(self):
            return next(self.batches)

        def finalize(self):
            self.calls.append("finalize")

        def serialize(self, serializer):
            self.calls.append(serializer.prefix)

    class Model(chainer.Chain):
        def __init__(self):
            super().__init__()
            self.seen = []

        def forward(self, *args, **kwargs):
            self.seen.append([args, kwargs, chainer.config.train])
            chainer.report({"sum": sum(x.sum() for x in (*args, *kwargs.values()))}, self)

    class Optimizer(chainer.Optimizer):
        def __init__(self):
            self.update, self.calls = mock.MagicMock(), []

        def serialize(self, serializer):
            self.calls.append(serializer.prefix)

    def updated(batch, optimizer=None, **options):
        if optimizer is None:
            (optimizer := Optimizer()).setup(Model())
        updater = training.StandardUpdater(iterator := Batches([batch]), optimizer, **options)
        iterator.is_new_epoch = True
        updater.update(), updater.finalize()
        updater.serialize(flat_serializers(chainer)[0]({}))
        args, kwargs = optimizer.update.call_args
        return [args[1:], kwargs, iterator.calls[:], updater.iteration, plain(optimizer.epoch) == 1]

    def new_epoch():
        optimizer = mock.MagicMock()
        training.StandardUpdater(serial([x], 1), optimizer).update()
        return [optimizer.new_epoch.call_args[1], optimizer.use_auto_new_epoch is True]

    def device_seen(decorate=lambda f: f, **options):
        seen = []
        updated([x], converter=decorate(lambda batch, device: seen.append(device) or x), **options)
        return [each if each is None or isinstance(each, int) else each.name for each in seen]

    def evaluated(batches, name=None, **options):
        evaluator = E.Evaluator(iterator := Batches(batches), model := Model(), **options)
        evaluator.name = name
        with chainer.Reporter().scope(observation := {}):
            result = evaluator()
        evaluator.finalize()
        return [result, observation, model.seen, iterator.calls[:1]]

    def directly(batches):
        reporter, model = chainer.Reporter(), Model()
        reporter.add_observer("m", model)
        with reporter:
            return E.Evaluator(Batches(batches), model, lambda batch, device: batch).evaluate()

    x, serial = np.arange(2.0), chainer.iterators.SerialIterator
    return probes(
        locals(),
        """
        updated([x, x])
        updated([(x, 1), (x, 2)])
        updated([{'a': x}])
        updated([x], auto_new_epoch=False)
        updated([x], mock.MagicMock())
        updated([x], device=-1)
        updated([x], unknown=1)
        new_epoch()
        device_seen()
        device_seen(device=-1)
        device_seen(device='@numpy')
        device_seen(input_device=-1)
        device_seen(chainer.dataset.converter(), device=-1)
        device_seen(chainer.dataset.converter())
        training.StandardUpdater(Batches([]), mock.MagicMock(), device=-1).input_device.name
        training.Updater().update()
        training.Updater().serialize(None)
        evaluated([[x], [2 * x]])
        evaluated([[(x, x)]], 'v')
        evaluated([[{'a': x}]], device=-1)
        evaluated([[x]], eval_func=lambda x: chainer.report({'k': 1}))
        evaluated([[x]], unknown=1)
        evaluated([])
        directly([x, 3 * x])
        directly([(x, x), (x, 3 * x)])
        E.Evaluator(serial([1], 1), Model()) and None
        E.Evaluator({'main': chainer.iterators.MultithreadIterator([1], 1)}, Model()) and None
        E.Evaluator(serial([1], 1, repeat=False), Model()) and None
        """,
    )


def serializers(chainer, folder):
    import h5py

    S, x, names = chainer.serializers, np.arange(6, dtype="f").reshape(2, 3), itertools.count()

    def npz(path="", strict=True, ignore_names=None):
        np.savez(file := io.BytesIO(), **{"a/x": x, "x": x, "n": 3, "none": None, "s": "text"})
        file.seek(0)
        return S.NpzDeserializer(np.load(file, allow_pickle=True), path, strict, ignore_names)

    def group():
        return h5py.File(os.path.join(folder, f"{next(names)}.h5"), "w")

    def hdf5(strict=True):
        root = group()
        root["a/x"], root["x"], root["n"], root["none"] = x, x, 3, h5py.Empty("f")
        return S.HDF5Deserializer(root, strict)

    def stored(value, **options):
        saver = S.HDF5Serializer(root := group(), **options)
        is_same = saver("k", value) is value
        return [is_same, root["k"].shape, root["k"].compression_opts, str(root["k"].dtype)]

    def kept(key, value):
        saver = S.DictionarySerializer()
        return [
            saver["p"](key, value) is value,
            {k: [v, v.dtype.kind] for k, v in saver.target.items()},
        ]

    def model(bias=True, value=1):
        return chainer.Chain(l=chainer.links.Linear(2, 1, not bias, initialW=value))

    def moved(kind, source, target, **options):
        getattr(S, f"save_{kind}")(path := os.path.join(folder, f"{next(names)}"), source)
        getattr(S, f"load_{kind}")(path, target, **options)
        return dict(target.namedparams())

    def on_mock(kind):
        getattr(S, f"save_{kind}")(
            path := os.path.join(folder, f"{next(names)}"), obj := mock.MagicMock()
        )
        getattr(S, f"load_{kind}")(path, obj)
        classes = S.DictionarySerializer, S.NpzDeserializer, S.HDF5Serializer, S.HDF5Deserializer
        return [isinstance(call[0][0], classes) for call in obj.serialize.call_args_list]

    def written(obj):
        S.save_npz(file := io.BytesIO(), obj)
        file.seek(0)
        return {key: value for key, value in np.load(file).items() if "nnkit" not in key}

    def filled(loader, key, array):
        return [loader(key, array) is array, array]

    both = """
        filled(load(), 'x', np.zeros((2, 3), 'f'))
        filled(load(), 'x', np.zeros((2, 3), 'e'))
        filled(load()['a'], 'x', np.zeros((2, 3), 'd'))
        load()('x', None)
        load()('n', 1)
        load()('n', 1.0)
        load()('none', None)
        load()('none', 1)
        load()('none', np.ones(1))
        load()('absent', 1)
        load(strict=False)('absent', 1)
        load(strict=False)['b']['c']('absent', x)
        type(load()['a']).__name__
        """
    scope = dict(locals())
    found = {
        f"{f.__name__} {k}": v
        for f in (npz, hdf5)
        for k, v in probes(scope | {"load": f}, both).items()
    }
    return found | probes(
        scope,
        """
        [npz()['a'].path, npz()['/a'].path, npz('a/')('x', None), npz()('/x', None), npz()('s', '')]
        npz(ignore_names='x')('x', 1)
        npz(ignore_names=['b', lambda key: key == 'a/x'])['a']('x', 1)
        npz(ignore_names=['x'])['a'].ignore_names
        hdf5()['a'].group.name
        S.HDF5Serializer(group())['a'].group.name
        S.HDF5Serializer(group(), 3)['a']['b'].compression
        stored(x, compression=3)
        stored(10)
        stored(None)
        kept('x', x)
        kept('/x', 10)
        kept('x', None)
        S.DictionarySerializer()['/a'].path
        on_mock('npz')
        on_mock('hdf5')
        written(model())
        written({'a': x, 'b/c': 2})
        S.npz.serialize(model())
        moved('npz', model(), model(value=2).l, path='l/')
        moved('npz', model(False), model(value=2))
        moved('npz', model(False), model(value=2), strict=False)
        moved('npz', model(), model(value=2), ignore_names='l/W')
        moved('hdf5', model(), model(value=2))
        moved('hdf5', model(False), model(value=2))
        chainer.Serializer()('a', 1)
        """,
    )


def datasets(chainer, folder):
    D, C, x = chainer.datasets, chainer.dataset, np.arange(6).reshape(3, 2)
    five = [1, 2, 3, 4, 5]

    def listed(parts):
        return [listed(part) if isinstance(part, tuple) else part[:] for part in parts]

    def cached(creator, *parts):
        return C.cache_or_load_file(os.path.join(folder, *parts), creator, lambda path: "loaded")

    def touch(path):
        open(path, "w").close()
        return "made"

    def text(content, **options):
        with open(path := os.path.join(folder, "text"), "wb") as file:
            file.write(content)
        return D.TextDataset(path, **options)

    def pickled(*items):
        writer = D.PickleDatasetWriter(file := io.BytesIO())
        for item in items:
            writer.write(item)
        return D.PickleDataset(file)

    def device_seen(device):
        seen = C.converter()(lambda batch, device: device)([], device)
        return seen and seen.name

    return probes(
        locals(),
        """
        D.TupleDataset(x, x)[1:]
        D.TupleDataset(x, x)[3]
        D.TupleDataset()
        D.TupleDataset(x, five)
        D.DictDataset(a=x)[:2]
        D.DictDataset()
        D.DictDataset(a=x, b=five)
        D.ConcatenatedDataset(five, [], five)[3:8:2]
        D.ConcatenatedDataset(five)[5]
        len(D.ConcatenatedDataset())
        D.TransformDataset(five, str)[[0, 2]]
        D.TransformDataset(five, str)[np.array([0, 2])]
        D.SubDataset(five, 1, 4)[-3]
        D.SubDataset(five, 1, 4)[3]
        D.SubDataset(five, 1, 4)[-4]
        D.SubDataset(five, -1, 4)
        D.SubDataset(five, 1, 6)
        D.SubDataset(five, 1, 4, [2, 0])
        listed(D.split_dataset(five, 2, [4, 3, 2, 1, 0]))
        listed(D.split_dataset(five, 5))
        D.split_dataset(five, -1)
        D.split_dataset(five, 6)
        D.split_dataset(five, 3.0)
        listed(D.split_dataset_random(five, 2, seed=3))
        listed(D.split_dataset_n(five, 2))
        listed(D.split_dataset_n_random(five, 2, 1))
        listed(D.get_cross_validation_datasets(five, 3))
        listed(D.get_cross_validation_datasets(five, n_fold=2))
        listed(D.get_cross_validation_datasets_random(five, 2, 0))
        C.concat_examples([])
        C.concat_examples([1, 2], -1)
        C.concat_examples([x, x[:1]], padding=-1)
        C.concat_examples([(x, 1), (x[:1], 2)], padding=(0, None))
        C.concat_examples([{'a': x}, {'a': x[:1]}], padding={'a': 0})
        C.concat_examples([1, 2], padding=0)
        C.concat_examples([[1, 2], [3, 4]])
        C.concat_examples([(1, None), (2, None)])
        C.to_device(None, x) is x
        C.to_device(-1, x) is x
        C.Converter()([], None)
        device_seen(None)
        device_seen(chainer.get_device(-1))
        C.DatasetMixin()[0]
        C.Iterator().next()
        [cached(touch, 'a'), cached(touch, 'a')]
        text(b'a\\r\\nb')[:]
        text(b'a\\r\\nb', newline='')[:]
        text(b'a\\xff', encoding='ascii', errors='ignore')[0]
        text(b'a\\n')[1]
        text(b'a\\n')[-1]
        text(b'a\\n', encoding=['ascii'] * 2)
        pickle.loads(pickle.dumps(text(b'a\\nb\\n', filter_func=None)))[1]
        pickled(1, 'a')[:]
        pickled(1)[1]
        """,
    )


def utilities(chainer, _):
    U, V, x = chainer.utils, chainer.Variable, np.float32([[0, 1], [2, 0]])
    for name in "cache", "imgproc", "conv_nd", "argument":
        importlib.import_module(f"chainer.utils.{name}")
    i, G = np.int32([0, 1]), importlib.import_module("chainer.computational_graph")

    def overriding(final):
        base = type("A", (U.enable_final(),), {"f": final(lambda self: 1)})
        type("B", (base,), {"g": None})
        return type("C", (type("B", (base,), {}),), {"f": lambda self: 2})().f()

    def caching():
        counter = itertools.count()
        owner = type("A", (), {"n": U.cache.cached_property(lambda self: next(counter))})()
        with chainer.no_backprop_mode():
            first = [owner.n, owner.n]
        return [*first, owner.n, owner.n, probe(setattr, owner, "n", 1)]

    def warned():
        with chainer.using_config("warn_nondeterministic", True):
            U.nondeterministic("f")

    a = V(x, name="a")

    def graph(**options):
        return G.build_computational_graph([chainer.functions.relu(a + a) * a], **options)

    def sparse(matrix):
        return [matrix.data, matrix.row, matrix.col, matrix.shape, matrix.order, matrix.to_dense()]

    return probes(
        locals(),
        """
        overriding(U.final)
        overriding(U.final(action=DeprecationWarning))
        overriding(U.final(action=ValueError))
        caching()
        warned()
        U.nondeterministic('f')
        U.imgproc.oversample([np.arange(12.0).reshape(1, 4, 3)] * 2, (2, 2))
        U.imgproc.oversample([np.arange(20.0).reshape(1, 4, 5)], (1, 2))
        [U.array.as_vec(x), U.array.as_mat(x[:, None]), U.array.empty_like(x).shape]
        [U.force_array(1.0, 'f').dtype.name, U.force_array(x, 'i'), U.force_type(x.dtype, 1)]
        [U.size_of_shape(()), U.sum_to(x, (2,)), U.sum_to(x, (2, 1))]
        U.experimental('f')
        (lambda w: [w.use_gpu, w.device.name, w.xp is np, w.sample((2,))])(U.WalkerAlias([0, 1]))
        U.WalkerAlias([0, 1]).to_device('@numpy').sample_xp(np, (2,))
        U.argument.parse_kwargs({'a': 1}, ('a', 0), ('b', 2))
        U.argument.check_unexpected_kwargs({'a': 1}, a='gone')
        U.argument.assert_kwargs_empty({'a': 1})
        U.to_coo(x, requires_grad=True).data.requires_grad
        U.CooMatrix(x[0], i, i, (0, 2))
        U.force_array(np.float32(1)).shape
        U.get_conv_outsize(5, 3, 2, 1, True, 2)
        U.get_conv_outsize(1, 5, 1, 0)
        U.get_deconv_outsize(5, 3, 2, 1, True)
        U.conv_nd.as_tuple(1, 2)
        U.conv_nd.as_tuple((1,), 2)
        U.conv_nd.im2col_nd_cpu(x[None], (2, 2), (1,), (0,))
        U.conv_nd.im2col_nd_cpu(x[None], (5,), (1,), (0,))
        U.conv_nd.col2im_nd_cpu(x[None, None], (1, 1), (0,), (3,))
        U.conv.im2col_cpu(x[None, None], 3, 3, 1, 1, 0, 0)
        sparse(U.to_coo(x))
        sparse(U.to_coo(np.stack([x, 0 * x]), 3))
        sparse(U.CooMatrix(x[0], i[::-1], i, (2, 2)))
        U.to_coo(x[0])
        U.CooMatrix(x[0], i, i[:1], (2, 2))
        U.CooMatrix(x[0], i, i, (2,))
        U.CooMatrix(x[0], i, i, (2, 2), 'G')
        U.CooMatrix(x[None], i, i, (2, 2))
        [U.get_order(i, i), U.get_order(i[::-1], i), U.get_order(i[::-1], i[::-1])]
        U.get_order(np.int32([[0, 1, -1], [1, 0, -1]]), np.int32([[0, 1, -1], [0, 1, -1]]))
        U.get_order(i, i[:1])
        [len(graph().nodes), len(graph().edges)]
        ['a: (2, 2), float32' in graph(show_name=s).dump() for s in (True, False)]
        'rankdir=LR' in graph(rankdir='LR').dump()
        'shape="box"' in graph(function_style={'shape': 'box'}, variable_style=None).dump()
        graph(rankdir='up')
        graph().dump('png')
        G.build_computational_graph([x])
        G.DotNode(a.node, {'color': 'red'}).attribute
        """,
    )


def type_checks(chainer, _):
    T = chainer.utils.type_check
    a, b, s = T.Variable(3, "a"), T.Variable(2, "b"), T.Variable((4, 5), "s")
    x = np.ones((2, 3), "f")

    def shown(*exprs):
        return [[str(expr), expr.eval()] for expr in exprs]

    def failure(check):
        try:
            check()
        except T.InvalidType as error:
            error = pickle.loads(pickle.dumps(error))
            return [error.expect, error.actual]

    def lightly(action):
        with T.light_mode:
            return action()

    def named(types, *names):
        T._argname(types, names)
        return [str(each) for each in types]

    return probes(
        locals(),
        """
        shown(a + b * a, (a + b) * a, a - (b - a), a - b - a, 1 - a, a / b, a // b, a % 2)
        shown(-(a + b), +a, ~a, -a * b, a << b, 8 >> b, a & b | a ^ b)
        shown(a == b, a != 1, a < b + 1, a <= b, a > b, a >= b, 1 < a)
        shown(s[0], s[b - 1], s[:1], s[::-1], s[0:2:1], s[:], s.count(4), a.real)
        shown(T.Variable(x, 'x')[..., 0], T.Variable(x, 'x')[0, :], T.Constant('a'), T.Constant(1))
        shown(*(T.GetAttr(a, n) for n in ('real', T.Constant('real'), T.Variable('real', 'n'))))
        shown(T.GetItem(s, 1), T.GetItem([1, 2], b - 1), T.Call(T.Variable(max, 'f'), (a, 1)))
        shown(T.UnaryOperator(8, a, '-', lambda v: -v), T.UnaryOperator(9, -a, '+', lambda v: v))
        shown(T.BinaryOperator(7, a + b, 1, '@', max))
        shown(T.BinaryOperator(4, a + b, a + b, '@', max, True))
        shown(T.BoolBinaryOperator(a, 1, '>', '<=', lambda p, q: p > q), T.prod(s))
        [e.priority for e in (a, a + b, a * b, -a, a**b, a == b, a | b, a ^ b, a & b, a << b, s[0])]
        bool(a == b)
        [isinstance(a == b, T.Testable), isinstance(a, T.Expr), isinstance(a, T.Atom)]
        failure((a == b).expect)
        failure(lambda: T.expect(a > b, a + 1 < b))
        failure(lambda: T.expect(T.Variable(x, 'x').dtype.kind == 'i'))
        failure(lambda: T.expect(a == 3))
        T.Testable().expect()
        T.Expr(0).eval()
        shown(T.get_types((x,), 'n', True)[0].shape, T.get_types((x,), 'n', False).size())
        shown(*(getattr(T.get_types((x,), 'n', False)[0], k) for k in ('ndim', 'size')))
        type(T.get_types((x,), 'n', False)[0].eval()).__name__
        T.get_types((1,), 'n', False)
        [T.TypeInfo((2, 3), x.dtype).size, T.TypeInfo((), x.dtype).ndim]
        [T.get_light_types((x,)).size(), T.get_light_types((x,))[0].shape]
        named(T.get_types((x, x), 'n', False), 'p', 'q')
        bool(failure(lambda: named(T.get_types((x,), 'n', False), 'p', 'q')))
        [T.in_light_mode(), lightly(T.in_light_mode), T.in_light_mode()]
        lightly(lambda: [T.eval(3), T.make_variable(3, 'a'), T.prod((2, 3)), T.expect(True)])
        lightly(lambda: bool(failure(lambda: T.expect(False))))
        [T.eval(a), str(T.make_variable(3, 'n'))]
        [T.same_types(x, x), T.same_types(x), T.same_types()]
        T.expect_broadcast_shapes(s, T.Variable((1,), 't'))
        bool(failure(lambda: T.expect_broadcast_shapes(s, T.Variable((2,), 't'))))
        """,
    )


def background(chainer, folder):
    E = chainer.training.extensions
    W = importlib.import_module("chainer.training.extensions.snapshot_writers")
    P = importlib.import_module("chainer.training.extensions.variable_statistics_plot")
    util = importlib.import_module("chainer.training.extensions.util")

    def written(name, **options):
        link = chainer.links.Linear(1, 1, initialW=2)
        trainer = chainer.testing.get_trainer_with_mock_updater((3, "iteration"))
        trainer.out = os.path.join(folder, name + str(len(options)))
        shot = E.snapshot_object(link, "{.updater.iteration}", writer=getattr(W, name)(), **options)
        trainer.extend(shot, trigger=(1, "iteration"))
        trainer.run()
        return [sorted(os.listdir(trainer.out)), np.load(os.path.join(trainer.out, "3"))["W"]]

    def used(base, *made):
        parts = {name: mock.MagicMock() for name in made}
        writer = type("Mine", (base,), parts)()
        writer("a", folder, {}), writer("b", folder, {}), writer.finalize()
        return [
            sorted(call[0] for call in part.return_value.mock_calls if "__" not in call[0])
            for part in parts.values()
        ]

    def sampled(count):
        reservoir = P.Reservoir(3, (2,))
        for i in range(count):
            reservoir.add(np.full(2, i))
        indexes, data = reservoir.get_data()
        return [len(indexes), (indexes == data[:, 0]).all(), (np.diff(indexes) > 0).all()]

    def bar():
        made = type("Bar", (util.ProgressBar,), {"get_lines": lambda self: ["a\n", "b\n"]})
        shown = made(out=(out := io.StringIO()))
        shown.update(), shown.close()
        return out.getvalue()

    return probes(
        locals(),
        """
        [written(f'{kind}Writer') for kind in ('Simple', 'Thread', 'Process')]
        [written(f'{kind}QueueWriter') for kind in ('Thread', 'Process')]
        written('SimpleWriter', n_retains=1)
        used(W.StandardWriter, 'create_worker')
        used(W.QueueWriter, 'create_queue', 'create_consumer')
        [sampled(2), sampled(9)]
        P.Statistician(True, True, (10, 50)).collect(np.arange(6.0).reshape(3, 2), 0)
        bar()
        """,
    )


def images(chainer, folder):
    from PIL import Image

    D, pixels = chainer.datasets, np.arange(18, dtype="B").reshape(2, 3, 3)
    archive, labels, bad = (os.path.join(folder, name) for name in ("a.zip", "labels", "bad"))
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("folder/", "")
        for name, values in ("colour.png", pixels), ("grey.png", pixels[..., 0]):
            Image.fromarray(values).save(os.path.join(folder, name))
            file.write(os.path.join(folder, name), name)
    for path, text in (labels, "grey.png 1\ncolour.png 0\n"), (bad, "grey.png\n"):
        with open(path, "w") as file:
            file.write(text)
    return probes(
        locals(),
        """
        D.ZippedImageDataset(archive)[:]
        D.ZippedImageDataset(archive, 'i').get_example('grey.png').dtype.name
        pickle.loads(pickle.dumps(D.ZippedImageDataset(archive)))[1]
        D.MultiZippedImageDataset([archive] * 2)[1:]
        D.LabeledZippedImageDataset(archive, labels)[:]
        D.LabeledZippedImageDataset(archive, bad)
        D.ImageDataset(['colour.png', 'grey.png'], folder)[:]
        D.LabeledImageDataset(labels, folder, 'i', 'f')[:]
        D.LabeledImageDataset(bad, folder)
        D.get_kuzushiji_mnist_labels()
        """,
    )


def tables(chainer, _):
    tabular = importlib.import_module("chainer.dataset.tabular")
    asked = []

    class Table(chainer.dataset.TabularDataset):
        def __init__(self, mode=tuple, keys="abc", size=4):
            self._mode, self._keys = mode, tuple(keys if mode else keys[:1])
            self.data = np.arange(len(self._keys) * size).reshape(len(self._keys), size)

        mode, keys = property(lambda self: self._mode), property(lambda self: self._keys)

        def __len__(self):
            return self.data.shape[1]

        def get_examples(self, indices, key_indices):
            kind = type(indices).__name__
            asked.append(
                [kind, np.arange(len(self))[indices] if kind != "NoneType" else None, key_indices]
            )
            data = self.data if indices is None else self.data[:, indices]
            return tuple(list(data[k]) for k in key_indices or range(len(data)))

    def seen(table, *request):
        asked.clear()
        data = table.get_examples(*request) if request else table.fetch()
        requests, keys = list(asked), [key.lstrip("_0123456789") for key in table.keys]
        return [len(table), keys, str(table.mode), data, requests, [type(c).__name__ for c in data]]

    def make(*args, **kwargs):
        table = tabular.from_data(*args, **kwargs)
        return [
            len(table),
            len(table.keys),
            str(table.mode),
            table.fetch(),
            table.get_examples([1], (0,)),
        ]

    def passed_on(indices):
        parts = [tabular.from_data(("a", np.arange(size))) for size in (10, 5)]
        for part in parts:
            part.get_examples = mock.Mock(wraps=part.get_examples)
        (column,) = parts[0].concat(parts[1]).get_examples(indices, None)
        calls = [repr(call[0]) for part in parts for call in part.get_examples.call_args_list]
        return [column, type(column).__name__, calls]

    t, d, n = Table(), Table(dict), Table(None)
    c = t.with_converter(lambda *columns: 1)
    return probes(
        locals(),
        """
        [t[1], d[1], n[1], t[1:3], list(n), t.astuple()[0], t.asdict()[0], n.astuple()[0]]
        [t.convert(t.fetch()), d.convert(d.fetch()), n.convert(n.fetch())]
        seen(t.slice[[3, -3]])
        seen(t.slice[np.array([3, 1])], [1], (2,))
        seen(t.slice[[True, False, True, False]], slice(1, None), None)
        seen(t.slice[::-1], slice(None, None, -2), None)
        seen(t.slice[3:0:-1], [0, 2], None)
        seen(t.slice[1:].slice[::2, ('c', 0)], None, (1,))
        seen(t.slice[:, 'b'])
        seen(d.slice[:, -1])
        seen(d.slice[:, ('b',)])
        seen(n.slice[:, ('a',)])
        seen(n.slice[:2])
        seen(t.slice[[]])
        t.slice[[4]]
        t.slice[[True]]
        t.slice[:, 'z']
        t.slice[:, (3,)]
        seen(t.concat(Table(dict, size=2)))
        seen(t.concat(t), [5, 1, 4], (1,))
        seen(t.concat(t), [1, 0], None)
        seen(t.concat(t), slice(1, 7, 2), None)
        seen(t.concat(t), slice(5, None), None)
        seen(t.concat(t), slice(None, None, -1), None)
        seen(t.concat(t), slice(0, 0), None)
        seen(t.concat(t), [], (0,))
        t.concat(n)
        passed_on(None)
        passed_on([3, 1])
        passed_on([3, 12, 3])
        passed_on([])
        passed_on(slice(13, 6, -2))
        passed_on(slice(9, None, -2))
        passed_on(slice(2, 14, 3))
        t.join(Table(dict, 'de')).get_examples(None, ())
        t.slice[[1, False, True]].fetch()
        seen(t.join(Table(dict, 'de')))
        seen(n.join(Table(None, 'd')))
        seen(n.join(Table(dict, 'de')))
        seen(d.join(Table(tuple, 'de')), [1], (4, 0, 4, 3))
        seen(d.join(Table(tuple, 'de')), None, (1,))
        t.join(d)
        t.join(Table(tuple, 'de', 2))
        seen(t.transform(('p', 'q'), lambda a, b, c: (a + b, c)), [1, 2], (1,))
        seen(d.transform(('p', 'q'), lambda *, a, b, c: {'q': a, 'p': c}))
        seen(n.transform('p', lambda a: a * 2))
        seen(n.transform(('p',), lambda a: (a,)))
        n.transform('p', lambda a: (a,) if a else a).fetch()
        seen(t.transform_batch(('p', 'q'), lambda a, b, c: (b, a)), slice(1, 3), (1,))
        seen(d.transform_batch(('p', 'q'), lambda a, b, c: {'q': a, 'p': c}))
        seen(n.transform_batch('p', lambda a: a[::-1]))
        n.transform_batch('p', lambda a: a[1:]).fetch()
        [e.with_converter(lambda *a, **k: [a, k]).convert(e.fetch()) for e in (t, d, n)]
        [e.convert((0,)) for e in (c.slice[:1], c.concat(t), c.join(Table(None, 'z')))]
        [e.convert((0,)) for e in (c.astuple(), c.transform('p', max))]
        seen(tabular.DelegateDataset(d))
        make([1, 2])
        make(np.arange(2))
        make(('a', [1, 2]))
        make(([1, 2], ('b', np.arange(2)), ('c', str), (('d', 'e'), lambda i: {'e': i, 'd': -i})))
        make(([1, 2],))
        make({'a': [1, 2], ('b', 'c'): lambda i: (i, -i)})
        make(('a', str), size=2)
        make((('a', 'b'), lambda i: (i, 1)), size=2)
        make((('a', 'b'), lambda i: {'a': i, 'b': 1}), size=2)
        make(('a', str))
        make(str, size=2)
        make(([1, 2], [1]))
        make([1, 2], size=3)
        [type(c).__name__ for c in tabular.from_data(([1], np.ones(1))).get_examples([0], None)]
        chainer.dataset.TabularDataset().keys
        """,
    )


CASES = [
    iterators,
    triggers,
    schedules,
    reports,
    trainers,
    updaters,
    serializers,
    datasets,
    utilities,
    type_checks,
    background,
    images,
    tables,
]
