"""Public names and signatures keep working for good. tests/public_api.txt is their record.

After adding one, record it with ``python -m tests.public_api``.
"""

import argparse

import pytest

import nnkit
from tests import public_api
from tests.public_api import COMMAND, RECORD, as_text, complaint, describe


def test_the_public_api_is_as_recorded():
    if problem := complaint(RECORD.read_text("utf-8"), list(describe())):
        pytest.fail(problem, pytrace=False)


@pytest.fixture(scope="module")
def before():
    return as_text(describe())


def without(module, name):
    return module, "__all__", [other for other in module.__all__ if other != name]


def parser_with(*flags):
    parser = argparse.ArgumentParser()
    command = parser.add_subparsers().add_parser("run")
    command.add_argument(*flags, action="store_true")
    return public_api, "_parser", lambda: parser


def chainer_without(name):
    def describe_chainer(original=public_api.describe_chainer):
        return [(key, text.replace(f" {name} ", " "), False) for key, text, _ in original()]

    return public_api, "describe_chainer", describe_chainer


F, L = nnkit.functions, nnkit.links


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (without(F, "relu"), "nnkit.functions.relu was removed"),
        (without(nnkit.training, "updaters"), "nnkit.training.updaters was removed"),
        ((F, "leaky_relu", lambda x, alpha=0.2: 0), "the argument slope was removed or renamed"),
        ((F, "leaky_relu", lambda x, slope=0.01: 0), "default of slope was 0.2, and is 0.01"),
        ((F, "matmul", lambda b, a, transa=False, transb=False: 0), "argument a has moved"),
        ((nnkit.Link, "copy", lambda self, mode="init": 0), "nnkit.Link.copy: the default of mode"),
        ((L.Linear, "__init__", lambda self, in_size: None), "Linear: the argument out_size was"),
        ((L.Linear, "copy", lambda self: 0), "nnkit.links.Linear.copy: the argument mode was"),
        ((nnkit.Variable, "grad", property(id)), "was `settable property`, and is `property`"),
        ((nnkit.Variable, "__matmul__", None), "nnkit.Variable.__matmul__ was `operator`"),
        ((nnkit.training, "PRIORITY_READER", 1), "PRIORITY_READER was `= 100`, and is `= 1`"),
        ((type(nnkit.config), "train", False), "nnkit.config.train was `= True`"),
        ((public_api, "instance_attributes", lambda _: []), "links.Linear.W was removed"),
        ((public_api, "environment_variables", list), "$NNKIT_ISA was removed"),
        (chainer_without("relu"), "from chainer.functions: relu was removed"),
        (parser_with("-m"), "python -m nnkit info was removed"),
        (parser_with("--module"), "python -m nnkit run -m was removed"),
    ],
)
def test_a_break_in_the_package_is_found(before, monkeypatch, change, reason):
    monkeypatch.setattr(*change)
    problem = complaint(before, list(describe()))
    assert reason in problem and COMMAND not in problem


def test_an_addition_asks_to_be_recorded(before, monkeypatch):
    monkeypatch.setattr(nnkit.Link, "fly", lambda self, height=3: 0, raising=False)
    advice, added = complaint(before, list(describe())).splitlines()
    assert "record it" in advice and COMMAND in advice
    assert added == "  nnkit.Link.fly: def (height=3)"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("(x, a=1)", "(x, a=1, b=2, *args, c=3, **kwargs)", None),
        ("(x, a)", "(x, a=1)", None),
        ("(x, *, a=1, b=2)", "(x, b=2, *, a=1)", None),
        ("(x, /, *args)", "(x, *rest)", None),
        ("(x, a=1)", "(x, b=2, a=1)", "the argument a has moved"),
        ("(x, a=1)", "(x, *, a=1)", "the argument a has moved"),
        ("(x)", "(x, /)", "the argument x can no longer be given by name"),
        ("(x, a=1)", "(x, a)", "the default of a was 1, and is gone"),
        ("(x, a=None)", "(x, a=0)", "the default of a was None, and is 0"),
        ("(x)", "(x, *, a)", "the new argument a has no default"),
        ("(x, **kwargs)", "(x)", "the argument ** was removed or renamed"),
        ("(x, *args)", "(x, a=1, *args)", "the argument a takes a value that went to *"),
    ],
)
def test_signatures(old, new, reason):
    assert list(public_api.broken_calls(old, new)) == ([reason] if reason else [])


def test_recording_takes_an_addition_but_not_a_break(tmp_path):
    path, entries = tmp_path / "api.txt", [("f", "def (x)", False), ("g", "def ()", False)]
    path.write_text(as_text(entries[:1]))
    public_api.record(path, entries)
    with pytest.raises(SystemExit, match="g was removed"):
        public_api.record(path, entries[:1])
    assert path.read_text() == as_text(entries)
