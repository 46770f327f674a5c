"""Small runs that nnkit and Chainer can both make. ``lib`` is either package."""

import io

import numpy as np

SCHEDULES = [
    [("ExponentialShift", 0.5)],
    [("ExponentialShift", 0.5, None, 0.1)],
    [("ExponentialShift", 2, 0.1, 1)],
    [("LinearShift", (1, 0.1), (2, 5))],
    [("StepShift", 0.5, 2, None, 0.2)],
    [("MultistepShift", 0.5, [2, 5], 0.1)],
    [("PolynomialShift", 2, 5)],
    [("PolynomialShift", 1, 12, None, 0.3)],
    [("PolynomialShift", -1, 50, None, 1.05)],
    [("WarmupShift", 0.1, 3, 0.4)],
    [("InverseShift", 0.5, 1, None, 0.3)],
    [("InverseShift", 0.5, -1, None, 2.2)],
    [("ExponentialShift", 0.9), ("WarmupShift", 0.1, 3, 0.4)],
    [("WarmupShift", 0.1, 3, 0.4), ("MultistepShift", 0.5, [5, 7], 0.4)],
]
TRIGGERS = [
    ("IntervalTrigger", 1, "epoch"),
    ("IntervalTrigger", 0.7, "epoch"),
    ("IntervalTrigger", 2.5, "iteration"),
    ("ManualScheduleTrigger", [0, 1, 2.2], "epoch"),
    ("ManualScheduleTrigger", 3, "iteration"),
    ("OnceTrigger",),
    ("MaxValueTrigger", "v", (2, "iteration")),
    ("MinValueTrigger", "v"),
    ("EarlyStoppingTrigger", (1, "iteration"), "v", 2, "min"),
    ("EarlyStoppingTrigger", (1, "iteration"), "v", 3, "max"),
]
VALUES = [1, 3, 2, 2, 1, 1, 5, 0, 1, 1]


def examples(count=10):
    x = np.random.RandomState(0).standard_normal((count, 2)).astype(np.float32)
    return [(row, np.int32(row[0] > 0)) for row in x]


def small_trainer(lib, out, stop=(10, "iteration"), lr=1.0):
    weights = np.array([[0.1, 0.2], [0.3, -0.4]], np.float32)
    model = lib.links.Classifier(lib.links.Linear(2, 2, initialW=weights))
    optimizer = lib.optimizers.MomentumSGD(lr).setup(model)
    iterator = lib.iterators.SerialIterator(examples(), 4, shuffle=False)
    return lib.training.Trainer(lib.training.StandardUpdater(iterator, optimizer), stop, str(out))


def rates(lib, out, schedules, trigger=None):
    """Returns the learning rate of each update."""
    trainer, seen = small_trainer(lib, out), []
    trainer.extend(lambda t: seen.append(t.updater.get_optimizer("main").lr), priority=999)
    for name, *args in schedules:
        trainer.extend(getattr(lib.training.extensions, name)("lr", *args), trigger=trigger)
    trainer.run()
    return seen


def firings(lib, out, trigger):
    trainer, seen = small_trainer(lib, out), []
    trainer.extend(lambda t: t.observation.update(v=VALUES[t.updater.iteration - 1]))
    trigger = getattr(lib.training.triggers, trigger[0])(*trigger[1:])
    trainer.extend(lambda t: seen.append(t.updater.iteration), trigger=trigger)
    trainer.run()
    return seen


def full_trainer(lib, out):
    """Has every extension and trigger that keeps state, and saves in the middle of an epoch."""
    extensions, triggers = lib.training.extensions, lib.training.triggers
    trainer = small_trainer(lib, out, (4, "epoch"), lr=0.1)
    held_out = lib.iterators.SerialIterator(examples(8), 4, repeat=False, shuffle=False)
    trainer.extend(extensions.Evaluator(held_out, trainer.updater.get_optimizer("main").target))
    trainer.extend(extensions.observe_lr())
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.PrintReport(["epoch"], out=io.StringIO()))
    trainer.extend(extensions.PlotReport("main/loss"))
    trainer.extend(extensions.DumpGraph("main/loss"))
    trainer.extend(extensions.FailOnNonNumber())
    trainer.extend(extensions.MicroAverage("lr", "lr", "one"))
    for name, *args in [row[0] for row in SCHEDULES[:11]]:
        trainer.extend(getattr(extensions, name)("lr", *args))
    for name, *args in [*TRIGGERS[3:6], ("MinValueTrigger", "main/loss"), ("TimeTrigger", 1000)]:
        trainer.extend(lambda t: None, trigger=getattr(triggers, name)(*args))
    trainer.extend(extensions.snapshot(), trigger=(4, "iteration"))
    return trainer
