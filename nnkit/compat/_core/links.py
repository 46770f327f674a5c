"""How links are called and printed, and the arguments and errors of a ``Sequential``."""

import inspect
import textwrap
from typing import Any

from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches
from nnkit.core import ChainList, Link, Sequential, link

add(Link, printable_specs=property(lambda self: iter(())))


def _from_params(cls: type, *args: Any, **kwargs: Any) -> Link:
    raise NotImplementedError(f"{cls.__name__} does not define from_params.")


add(Link, from_params=classmethod(_from_params))


@patches(link, "wrap_methods")
def _letting_a_later_base_answer_calls(original: Any) -> Any:
    """In ``class Net(Chain, Mixin)``, the mixin's ``__call__`` comes before ``forward``."""

    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        return super(Link, self).__call__(*args, **kwargs)

    def wrap_methods(cls: Any, base: type) -> None:
        later = cls.__mro__[cls.__mro__.index(Link) + 1 :]
        if cls.__call__ is Link.__call__ and any("__call__" in vars(each) for each in later):
            cls.__call__ = __call__
        original(cls, base)

    return wrap_methods


def _described(part: Any) -> str:
    if getattr(part, "__name__", None) == "<lambda>":
        try:
            return inspect.getsource(part).strip().removesuffix(",")
        except OSError:
            pass
    return str(part)


@method_of(Link)
def __str__(self: Any) -> str:
    parts = enumerate(self) if isinstance(self, Sequential) else self._named_children()
    if lines := "".join(f"({name}): {_described(part)},\n" for name, part in parts):
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')})"
    specs = ", ".join(f"{name}={value}" for name, value in self.printable_specs)
    return f"{type(self).__name__}({specs})"


def _as_value_error(original: Any) -> Any:
    def call(*args: Any) -> Any:
        try:
            return original(*args)
        except (TypeError, IndexError) as error:
            raise ValueError(*error.args) from None

    return call


patches(Sequential, "_check_item")(_as_value_error)
patches(Sequential, "__setitem__")(_as_value_error)


def _only_with_a_sequential(original: Any) -> Any:
    def join(self: Sequential, other: Any) -> Any:
        if not isinstance(other, Sequential | list | tuple):
            raise ValueError(f"Sequential: cannot add a {type(other).__name__}. Use append.")
        return original(self, other)

    return join


patches(Sequential, "__add__")(_only_with_a_sequential)
patches(Sequential, "__iadd__")(_only_with_a_sequential)


@method_of(Sequential)
def insert(self: Sequential, i: int, layer: Any) -> None:
    if abs(i) > len(self):
        raise IndexError(f"Sequential: cannot insert at {i} among {len(self)} layers.")
    ChainList.insert(self, i, layer)


add(
    Sequential,
    append=lambda self, layer: ChainList.append(self, layer),
    count=lambda self, layer: ChainList.count(self, layer),
    extend=lambda self, sequential: ChainList.extend(self, sequential),
    index=lambda self, layer, start=None, end=None: ChainList.index(self, layer, start or 0, end),
    pop=lambda self, i=-1: ChainList.pop(self, i),
    remove=lambda self, layer: ChainList.remove(self, layer),
)
