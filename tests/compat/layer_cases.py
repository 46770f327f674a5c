"""The cases of test_layer_cases.py. Run this file with Chainer 7.8.1 to record them again.

A case is a line of Python. Its outcome is a digest of its value, or the type of its error.
"""

import copy
import importlib
import io
import json
import pickle
import warnings
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_name("layer_results.json")


def normal(*shape, dtype="f"):
    return np.random.standard_normal(shape).astype(dtype)


class Scope:
    """The names that a case can use."""

    def __init__(self, ch, dtype="f"):
        self.ch, self.np, self.dtype, self.copy, self.pickle = ch, np, np.dtype(dtype), copy, pickle
        self.F, self.L, self.O, self.I = ch.functions, ch.links, ch.optimizers, ch.initializers
        self.D, self.H, self.V = ch.distributions, ch.optimizer_hooks, ch.Variable
        self.LH = importlib.import_module("chainer.link_hooks")

    def x(self, *shape):
        return self.V(normal(*shape, dtype=self.dtype))

    def a(self, *shape):
        return normal(*shape, dtype=self.dtype)

    def u(self, low, high, *shape):
        return self.V(np.random.uniform(low, high, shape).astype(self.dtype))

    def shares(self, *shape):
        return self.V(self.F.softmax(self.x(*shape), axis=-1).array)

    def tril(self, *shape):
        return self.V(np.tril(self.a(*shape) / 3) + 2 * np.eye(shape[-1], dtype=self.dtype))

    def t(self, *labels):
        return np.array(labels, "i")

    def saved(self, link):
        serializer = self.ch.serializers.DictionarySerializer()
        serializer.save(link)
        return {name: value for name, value in serializer.target.items() if value.dtype != object}

    def load(self, link, arrays):
        file = io.BytesIO()
        np.savez(file, **arrays)
        file.seek(0)
        self.ch.serializers.load_npz(file, link)
        return link

    def gradients(self, outputs, sources):
        for source in sources:
            source.cleargrad()
        np.random.seed(1)  # Chainer's dropout draws numbers even at a ratio of 0
        terms = [y * normal(*y.shape, dtype=y.dtype) for y in flat(outputs) if y.dtype.kind == "f"]
        sum(map(self.F.sum, terms)).backward()
        return [np.zeros_like(v.array) if v.grad is None else v.grad for v in sources]

    def run(self, link, *args, **kwargs):
        """Two calls in training with their gradients, one in evaluation, and the link's file."""
        outputs = [link(*args, **kwargs), link(*args, **kwargs)]
        inputs = [x for x in flat(args) if isinstance(x, self.V)]
        grads = self.gradients(outputs, inputs + [p for _, p in sorted(link.namedparams())])
        with self.ch.using_config("train", False):
            return outputs, grads, link(*args, **kwargs), self.saved(link)

    def filled(self, link):
        for _, param in sorted(link.namedparams()):
            param.array[...] = normal(*param.shape) / 2
        return link

    def hooked(self, link, hook):
        link.add_hook(hook)
        return link

    def attrs(self, obj, names):
        return [getattr(obj, name) for name in names.split()]

    def drawn(self, initializer, *shape):
        return self.I.generate_array(initializer, shape, np)

    def train(self, optimizer, *hooks):
        link = self.L.Linear(3, 2)
        optimizer.setup(link)
        for hook in hooks:
            optimizer.add_hook(hook)
        for _ in range(4):
            optimizer.update(lambda: self.F.sum(link(self.a(5, 3)) ** 2))
        return self.saved(link), self.saved(optimizer)

    def first_state(self, rule):
        rule._state = {}
        rule.init_state(self.ch.Parameter(self.a(2)))
        return rule.state

    def quantities(self, make, *params, names, at=()):
        """Properties and methods of a distribution, a sample, and the gradients of them all."""
        d = make(*params)
        values = [getattr(d, name) for name in names.split()]
        values = [value(at) if callable(value) else value for value in values]
        facts = d.batch_shape, d.event_shape, d.params, d.xp is np
        values += [d.sample((2, 1)), d.sample()]
        return facts, values, self.gradients(values, params)

    def kl(self, make, *params):
        half = len(params) // 2
        y = self.ch.kl_divergence(make(*params[:half]), make(*params[half:]))
        return y, self.gradients(y[np.isfinite(y.array)], params)


def flat(value):
    return [x for each in value for x in flat(each)] if type(value) in (list, tuple) else [value]


def digest(value):
    """For an array: its dtype and shape, where it is not finite, and two sums of the rest."""
    value = value.array if hasattr(value, "creator") else value
    if isinstance(value, np.ndarray | np.generic):
        numbers = np.asarray(value, float).ravel()
        finite = np.where(np.isfinite(numbers), numbers, 0)
        odd = "".join(f" {i}:{n}" for i, n in enumerate(numbers) if not np.isfinite(n))
        signed = finite @ np.cos(np.arange(finite.size))
        sums = [float(f"{total:.6g}") for total in (abs(finite).sum(), signed)]
        return [{"is": f"{value.dtype}{value.shape}{odd}", "sums": sums}]
    if isinstance(value, dict):
        return [x for key in sorted(value) for x in (key, *digest(value[key]))]
    if isinstance(value, list | tuple):
        return [len(value), *(x for each in value for x in digest(each))]
    return [f"{value:.6g}" if isinstance(value, float) else repr(value)]


def outcome(ch, case, dtype="f"):
    scope = Scope(ch, dtype)
    names = {name: getattr(scope, name) for name in dir(scope) if name[0] != "_"}
    np.random.seed(0)
    with warnings.catch_warnings(), ch.using_config("dtype", dtype):
        warnings.simplefilter("ignore")
        try:
            return {"value": digest(eval(case, names))}
        except Exception as error:
            return {"error": [kind.__name__ for kind in type(error).__mro__], "text": str(error)}


def difference(actual, expected, tolerance=1e-4):
    """Says how two outcomes differ, or returns None."""
    if "error" in expected:
        return None if expected["error"][0] in actual.get("error", []) else (actual, expected)
    if "error" in actual or len(actual["value"]) != len(expected["value"]):
        return actual, expected
    for ours, theirs in zip(actual["value"], expected["value"]):
        if isinstance(ours, dict) and isinstance(theirs, dict) and ours["is"] == theirs["is"]:
            gap = np.abs(np.subtract(ours["sums"], theirs["sums"])).max()
            if gap > tolerance * (theirs["sums"][0] + 0.1):
                return ours, theirs
        elif ours != theirs:
            return ours, theirs
    return None


def read_cases():
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


if __name__ == "__main__":
    import chainer

    results = {case: outcome(chainer, case) for case in read_cases()}
    for result in results.values():
        result.pop("text", None)
    rows = [json.dumps(item, separators=(",", ":")) for item in results.items()]
    RECORDED.write_text("[\n" + ",\n".join(rows) + "\n]\n")
