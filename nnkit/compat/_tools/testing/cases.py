"""Turns one test class into many, which take its place in its module."""

import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from nnkit.compat._registry import provides

Decorator = Callable[[Any], Any]
Variants = Callable[[type], Iterable[tuple[str, dict[str, Any]]]]

_LONGEST_VALUE, _LONGEST_VALUES = 100, 5000


@provides("testing.product_dict")
def product_dict(*parameters: list[dict]) -> list[dict]:
    """Returns each union of one dict from each list."""
    return [
        {key: value for part in parts for key, value in part.items()}
        for parts in itertools.product(*parameters)
    ]


@provides("testing.product")
def product(parameter: Any) -> list[dict]:
    """Returns each choice from a dict of lists, or ``product_dict`` of a list."""
    if isinstance(parameter, dict):
        parameter = [[{key: value} for value in parameter[key]] for key in sorted(parameter)]
    if not (isinstance(parameter, list) and all(map(is_list_of_dicts, parameter))):
        raise TypeError(f"product: takes a dict, or a list of lists of dicts, got {parameter!r}.")
    return product_dict(*parameter)


def is_list_of_dicts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


@provides("testing.from_pytest_parameterize")
def from_pytest_parameterize(names: str, values: Iterable[Any]) -> list[dict]:
    """Turns the arguments of ``pytest.mark.parametrize`` into those of ``parameterize``."""
    keys = [name.strip() for name in names.split(",")]
    return [dict(zip(keys, row if keys[1:] else [row], strict=True)) for row in values]


class _Cases:
    """Takes the place of a parameterized class, which must not run itself."""

    def __init__(self, classes: dict[str, type]) -> None:
        self.classes = classes  # by their names in the module


def for_each_case(decorate: Decorator) -> Decorator:
    """Lets a decorator that changes a class in place stand above ``parameterize``."""

    def wrapper(target: Any) -> Any:
        if isinstance(target, _Cases):
            return _Cases({name: decorate(case) for name, case in target.classes.items()})
        return decorate(target)

    return wrapper


def multiplying(variants: Variants) -> Decorator:
    """Replaces a class by a subclass for each suffix and members that ``variants`` gives."""

    def decorate(target: Any) -> _Cases:
        cases = {}
        bases = target.classes if isinstance(target, _Cases) else {None: target}
        for key, base in bases.items():
            module = vars(sys.modules[base.__module__])
            module.pop(key, None)  # type: ignore[arg-type]
            for suffix, members in variants(base):
                name = base.__name__ + suffix
                case = type(base)(name, (base,), members | {"__module__": base.__module__})
                name = name if suffix else f"{name}_"  # the plain name is about to be rebound
                module[name] = cases[name] = case
        return _Cases(cases)

    return decorate


@provides("testing.parameterize")
def parameterize(*params: dict[str, Any]) -> Decorator:
    """Runs a class's tests once for each dict of attributes."""

    def variants(base: type) -> Iterator[tuple[str, dict[str, Any]]]:
        for i, param in enumerate(params):
            members = {key: staticmethod(v) if callable(v) else v for key, v in param.items()}
            yield (
                f"_param_{i}_{{{_describe(param)}}}",
                {"__str__": _str_with(base, param)} | members,
            )

    return multiplying(variants)


@provides("testing.parameterize_pytest")
def parameterize_pytest(names: str, values: Iterable[Any]) -> Decorator:
    return parameterize(*from_pytest_parameterize(names, values))


def _str_with(base: Any, param: dict[str, Any]) -> Callable[[Any], str]:
    return lambda self: f"{base.__str__(self)}  parameter: {param}"


def _describe(param: dict[str, Any]) -> str:
    """Leaves out addresses, since parallel workers must agree on the tests' names."""
    texts = (
        f"{key}={_shortened(re.sub(' at 0x[0-9a-f]+', '', _name_of(param[key])), _LONGEST_VALUE)}"
        for key in sorted(param)
    )
    return _shortened(", ".join(texts), _LONGEST_VALUES)


def _name_of(value: Any) -> str:
    name = getattr(value, "__name__", None)
    return name if isinstance(name, str) else repr(value)


def _shortened(text: str, length: int) -> str:
    head = (length - 3) // 2
    return text if len(text) <= length else f"{text[:head]}...{text[head + 3 - length :]}"
