"""Describes the public API, and compares it with its record, tests/public_api.txt.

``python -m tests.public_api`` records additions. It refuses a change that would break a program.
"""

import argparse
import ast
import functools
import inspect
import re
import sys
from collections import defaultdict
from pathlib import Path

import nnkit
from docs import make_api
from nnkit.__main__ import _parser
from nnkit._base.configuration import LocalConfig
from nnkit.compat import _chainermn, _names
from nnkit.core.spellings import Absent

RECORD = Path(__file__).with_suffix(".txt")
COMMAND = "python -m tests.public_api"
HEADER = f"""\
# The public API. Every line must stay true in every later release.
# `{COMMAND}` records additions. A class also has all that its bases have.
"""
# Listed, because each version of Python gives classes more such names of its own.
SPECIAL_NAMES = """
    abs add array call contains delitem dlpack enter exit float getitem iadd int iter len
    matmul mul neg next pow radd rmatmul rmul rpow rsub rtruediv setitem sub truediv
"""
SPECIAL_METHODS = {f"__{name}__" for name in SPECIAL_NAMES.split()}
PLAIN_TYPES = bool, int, float, str, type(None)
VARIABLE = r'environ\.get\("(\w+)"'


def describe_value(value):
    return f"= {value!r}" if type(value) in PLAIN_TYPES else "value"


@functools.cache
def describe_function(function):
    return f"def {make_api.signature(function)}"


def describe_member(name, value):
    value = getattr(value, "__func__", value)  # inside a static or class method
    if isinstance(value, property):
        return "settable property" if value.fset else "property"
    if name in SPECIAL_METHODS and name != "__call__" and callable(value):
        return "operator"  # Python passes its arguments by position
    if inspect.isfunction(value):
        return describe_function(value)
    return "attribute"


@functools.cache
def instance_attributes(cls):
    """The names that a class annotates or documents, or that its methods set on ``self``."""
    methods = [value for value in vars(cls).values() if inspect.isfunction(value)]
    sources = [inspect.getsource(each) for each in methods if each.__code__.co_filename[0] != "<"]
    assigned = {
        node.attr
        for source in sources
        for node in ast.walk(ast.parse(f"if True:\n{source}" if source[0] == " " else source))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and getattr(node.value, "id", None) == "self"
    }
    section = inspect.cleandoc(cls.__doc__ or "").partition("Attributes:\n")[2].split("\n\n")[0]
    return {*assigned, *inspect.get_annotations(cls), *re.findall(r"^    (\w+):", section, re.M)}


def members(cls):
    own = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "nnkit"]
    values = {name: None for base in own for name in instance_attributes(base)}
    values |= {name: value for base in reversed(own) for name, value in vars(base).items()}
    return {
        name: describe_member(name, values[name])
        for name in sorted(values)
        if (name[0] != "_" or name in SPECIAL_METHODS) and not isinstance(values[name], Absent)
    }


def describe_class(path, cls, homes):
    """Yields ``(key, description, is_inherited)``."""
    yield path, f"class {make_api.signature(cls)}", False
    bases = {}
    for base in cls.__mro__[1:-1]:
        if id(base) in homes:
            bases[base] = ".".join(homes[id(base)])
        elif base.__module__ in ("builtins", "collections.abc"):
            bases[base] = base.__name__
    for base, name in bases.items():
        is_inherited = any(base in other.__mro__[1:] for other in bases)
        yield f"{path} < {name}", "base", is_inherited
    inherited = {item for base in bases for item in members(base).items()}
    for name, description in members(cls).items():
        yield f"{path}.{name}", description, (name, description) in inherited


def describe_module(module, homes):
    yield module.__name__, "module", False
    declared = make_api.declared_in(module)  # these depend on whether CuPy is there
    for name in sorted(make_api.names_in(module)):
        path, value = f"{module.__name__}.{name}", make_api.value_of(module, name)
        if make_api.is_our_module(value):
            continue
        if name in declared or name == "__version__":
            yield path, "value", False
        elif not make_api.is_definition(value):
            yield path, describe_value(value), False
        elif homes[id(value)] != (module.__name__, name):
            yield path, f"same as {'.'.join(homes[id(value)])}", False
        elif inspect.isclass(value):
            yield from describe_class(path, value, homes)
        else:
            yield path, describe_function(value), False


def describe_command(path, parser):
    """A command's signature has its positional arguments, and its required options."""
    required = []
    for action in parser._actions:
        count = "" if action.nargs is None else f", takes {action.nargs}"
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from describe_command(f"{path} {name}", command)
        elif not action.option_strings or action.required:
            required.append(f" [{action.metavar or action.dest}{count}]")
        if not isinstance(action, argparse._HelpAction):
            for flag in action.option_strings:
                yield f"{path} {flag}", f"option{count}, default {action.default!r}", False
    yield path, f"command{''.join(required)}", False


@functools.cache
def describe_chainer():
    """The names in each of Chainer's modules, and the signatures of those that only it has."""
    _names.load_providers()
    entries = []
    for root, paths in ("chainer", _names.MODULES), ("chainermn", _chainermn.MODULES):
        for module in sorted(f"{root}.{path}".strip(".") for path in paths):
            if names := _names.public_names(module):
                entries.append((f"from {module}", f"import {' '.join(names)}", False))
    for path, value in sorted(_names.ADDED.items()):
        if inspect.isclass(value) or inspect.isfunction(value):
            entries.append((f"chainer.{path}", describe_function(value), False))
    return [("chainer", "module", False), *entries]


@functools.cache
def environment_variables():
    sources = (path.read_text("utf-8") for path in Path(nnkit.__file__).parent.rglob("*.py"))
    return sorted({name for text in sources for name in re.findall(VARIABLE, text)})


def describe():
    modules = make_api.public_modules()
    homes = make_api.homes_of(modules)
    for module in modules:
        yield from describe_module(module, homes)
    for name in sorted(inspect.get_annotations(LocalConfig)):
        default = getattr(nnkit.global_config, name)
        yield f"nnkit.config.{name}", f"= {default}", False
    yield from sorted(describe_command("python -m nnkit", _parser()))
    for name in environment_variables():
        yield f"${name}", "environment variable", False
    yield from describe_chainer()


def as_text(entries):
    return HEADER + "".join(
        "\n" * (description == "module") + f"{key}: {description}\n"
        for key, description, is_inherited in entries
        if not is_inherited
    )


def parse(text):
    """Returns the descriptions by key, with the members that classes inherit filled in."""
    entries = dict(line.split(": ", 1) for line in text.splitlines() if line and line[0] != "#")
    own, bases = defaultdict(dict), defaultdict(list)
    for key, description in entries.items():
        if description == "base":
            cls, base = key.split(" < ")
            bases[cls].append(base)
        else:
            owner, _, name = key.rpartition(".")
            own[owner][name] = description

    def inherit(cls, source):
        for name, description in own[source].items():
            entries.setdefault(f"{cls}.{name}", description)
        for base in bases.get(source, ()):
            inherit(cls, base)

    for cls in bases:
        inherit(cls, cls)
    return entries


def parameters(signature):
    """Returns ``{name: (position, is_named, default)}``. Every ``*args`` is named ``*``."""
    found = ast.parse(f"def f{signature}: pass").body[0].args
    ordered = found.posonlyargs + found.args
    defaults = [None] * (len(ordered) - len(found.defaults)) + found.defaults + found.kw_defaults
    result = {
        stars: (None, False, "") for stars, x in (("*", found.vararg), ("**", found.kwarg)) if x
    }
    for i, (argument, default) in enumerate(zip(ordered + found.kwonlyargs, defaults)):
        position = i if i < len(ordered) else None
        result[argument.arg] = (
            position,
            i >= len(found.posonlyargs),
            default and ast.unparse(default),
        )
    return result


def broken_calls(old, new):
    """Yields why a call that suits the signature ``old`` may fail, or differ, under ``new``."""
    old, new = parameters(old), parameters(new)
    for name, (position, is_named, default) in old.items():
        if name not in new:
            yield f"the argument {name} was removed or renamed"
            continue
        new_position, is_still_named, new_default = new[name]
        if position not in (None, new_position):
            yield f"the argument {name} has moved"
        if is_named and not is_still_named:
            yield f"the argument {name} can no longer be given by name"
        if default not in (None, new_default):
            yield f"the default of {name} was {default}, and is {new_default or 'gone'}"
    for name, (position, _, default) in new.items():
        if name not in old and default is None:
            yield f"the new argument {name} has no default"
        elif "*" in old and position is not None and old.get(name, [None])[0] is None:
            yield f"the argument {name} takes a value that went to *"


def breaks(recorded, entries):
    """Returns a sentence for each way in which ``entries`` fall short of the text ``recorded``."""
    present, found = {key: description for key, description, _ in entries}, []
    for key, old in parse(recorded).items():
        new = present.get(key)
        if new == old:
            continue
        kind = old.partition("(")[0]
        if new is None:
            found.append(f"{key} was removed")
        elif kind in ("def ", "class ") and new.startswith(kind):
            reasons = broken_calls(old.removeprefix(kind), new.removeprefix(kind))
            found += [f"{key}: {reason}" for reason in reasons]
        elif old.startswith("import "):
            found += [f"{key}: {name} was removed" for name in {*old.split()} - {*new.split()}]
        elif new != "settable property" or old not in ("property", "attribute"):
            found.append(f"{key} was `{old}`, and is `{new}`")
    return found


def complaint(recorded, entries):
    """Returns what is wrong, or None if ``recorded`` is the record of ``entries``."""
    if found := breaks(recorded, entries):
        return "\n  ".join(
            ["These changes break users' programs. Keep the old forms working:", *found]
        )
    text = as_text(entries)
    if text == recorded:
        return None
    known = set(recorded.splitlines())
    advice = f"The public API has grown. Make it private, or record it for good: `{COMMAND}`."
    return "\n  ".join([advice, *(line for line in text.splitlines() if line not in known)])


def record(path, entries):
    recorded = path.read_text("utf-8")
    if breaks(recorded, entries):
        sys.exit(complaint(recorded, entries))
    path.write_text(as_text(entries), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    record(RECORD, list(describe()))
