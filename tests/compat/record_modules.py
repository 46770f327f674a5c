"""Prints the table in nnkit/compat/_modules.py. Run it with Chainer 7.8.1 installed."""

import importlib
import pkgutil
import textwrap

import chainer


def own_names(module):
    """The public names that ``module`` defines."""
    return sorted(
        name
        for name, value in vars(module).items()
        if name[0] != "_" and getattr(value, "__module__", None) == module.__name__
    )


if __name__ == "__main__":
    for found in pkgutil.walk_packages(chainer.__path__, "chainer."):
        *parents, name = found.name.split(".")[1:]
        if name == "_distribution_test":  # needs pytest
            continue
        indent = " " * len(parents)
        line = " ".join([name + ":", *own_names(importlib.import_module(found.name))])
        print(textwrap.fill(line, 100, initial_indent=indent, subsequent_indent=indent + "    "))
