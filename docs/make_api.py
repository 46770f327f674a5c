"""Writes the API reference, docs/api/*.md, from the docstrings. `make docs` runs it.

A module gets a page if it is public: nnkit itself, a module named in the ``__all__`` of a public
one, or a module directly under nnkit that has an ``__all__`` and adds a name to the others'.
"""

import ast
import functools
import importlib
import inspect
import itertools
import pkgutil
import re
import textwrap
from pathlib import Path

import numpy as np

import nnkit
from nnkit.core import cuda

FOLDER = Path(__file__).parent / "api"
NOTICE = "<!-- Made from the docstrings by `make docs`. Edit those, not this page. -->"
SECTION = re.compile(r"(Args|Attributes|Returns|Yields|Raises):")


def public_modules():
    modules = [nnkit]
    for module in modules:
        values = [value_of(module, name) for name in names_in(module)]
        modules += [value for value in values if is_our_module(value) and value not in modules]
    listed = {id(value_of(module, name)) for module in modules for name in names_in(module)}
    for found in pkgutil.iter_modules(nnkit.__path__, "nnkit."):
        if not found.name.startswith("nnkit._"):
            module = importlib.import_module(found.name)
            values = {id(value_of(module, name)) for name in names_in(module)}
            if values - listed:
                modules.append(module)
    return sorted(modules, key=lambda module: module.__name__)


def names_in(module):
    return getattr(module, "__all__", ())


def declared_in(module):
    return inspect.get_annotations(cuda) if module.__name__ == "nnkit.cuda" else {}


def value_of(module, name):
    """Returns None for a name that is only declared: asking for it might load CuPy."""
    return None if name in declared_in(module) else getattr(module, name)


def is_our_module(value):
    return inspect.ismodule(value) and value.__name__.startswith("nnkit.")


def is_definition(value):
    return inspect.isclass(value) or inspect.isroutine(value)


@functools.cache
def statements(module):
    return ast.parse(inspect.getsource(module)).body


def variable_docstring(module, name):
    """Returns the string that follows an assignment, in ``module`` or where it is imported from."""
    for statement, following in itertools.pairwise([*statements(module), None]):
        match statement, following:
            case (
                ast.Assign(targets=[ast.Name(id=target)])
                | ast.AnnAssign(target=ast.Name(id=target)),
                ast.Expr(value=ast.Constant(value=str(text))),
            ) if target == name:
                return text
            case ast.ImportFrom(module=source, names=names), _ if source.startswith("nnkit."):
                if {name, "__all__"} & {alias.name for alias in names}:
                    return variable_docstring(importlib.import_module(source), name)
    return None


def docstring(module, name):
    value = value_of(module, name)
    if is_definition(value) or is_our_module(value):
        return value.__doc__
    text = variable_docstring(module, name)
    if text is None and type(value).__module__.startswith("nnkit."):
        return type(value).__doc__
    return text


def members(cls, public):
    """Yields the name, value and docstring of each public method and property.

    Left out are those that a public base class describes, unless ``cls`` has more to say.
    """
    own = [base for base in cls.__mro__ if base.__module__.startswith("nnkit.")]
    described = {name for base in own[1:] if id(base) in public for name in dir(base)}
    own = list(itertools.takewhile(lambda base: base is cls or id(base) not in public, own))
    for name in sorted({name for base in own for name in vars(base) if name[0] != "_"}):
        value = inspect.getattr_static(cls, name)
        value = getattr(value, "__func__", value)  # inside a static or class method
        if inspect.isfunction(value) or isinstance(value, property):
            texts = [vars(base)[name].__doc__ for base in own if name in vars(base)]
            text = next(filter(None, texts), None)
            if text or name not in described:
                yield name, value, text


class Text(str):
    """Shows in a signature as it is."""

    __repr__ = str.__str__


def signature(value):
    """Returns the parameters, without the annotations, whose text varies with Python's version."""
    if inspect.isclass(value):
        value = value.__new__ if issubclass(value, tuple) else value.__init__
    if not inspect.isfunction(inspect.unwrap(value)):
        return "()"
    parameters = []
    for parameter in inspect.signature(value).parameters.values():
        default = parameter.default
        if isinstance(default, np.dtype):
            default = Text(f"np.{default}")
        elif default is not parameter.empty and is_definition(default):
            default = Text("np." * (default.__module__ == "numpy") + default.__name__)
        elif " at 0x" in repr(default):
            default = Text("...")
        if parameter.name not in ("self", "cls", "_cls"):
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def markdown(text):
    """Turns a docstring's sections into lists, and its examples and formulas into code blocks."""
    blocks = []
    for block in re.split(r"\n\n+(?=\S)|(?<=::)\n\n", inspect.cleandoc(text or "")):
        head, _, rest = block.partition("\n")
        if block.startswith(">>>"):
            blocks.append(f"```pycon\n{block}\n```")
        elif block.startswith(" "):
            blocks.append(f"```text\n{textwrap.dedent(block)}\n```")
        elif SECTION.fullmatch(head):
            rest = textwrap.dedent(rest).replace("``", "`")
            if head in ("Args:", "Attributes:", "Raises:"):
                rest = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", rest, flags=re.MULTILINE)
            blocks.append(f"**{head}**\n\n{rest}")
        else:
            blocks.append(re.sub("::$", ":", block).replace("``", "`"))
    return "\n\n".join(blocks)


def sources_of(module):
    """Returns the modules that a module at the top only gives a documented name to."""
    if hasattr(module, "__path__"):
        return []
    imports = [node for node in statements(module) if isinstance(node, ast.ImportFrom)]
    is_alone = module.__name__.count(".") == 1
    return [f"{node.module}." for node in imports if is_alone]


def homes_of(modules):
    """Returns, by id, the one module and name under which each definition is described."""
    homes = {}
    for module in modules:
        for name in names_in(module):
            value = value_of(module, name)
            if is_definition(value):
                defined_here = module is not nnkit and f"{value.__module__}.".startswith(
                    (f"{module.__name__}.", *sources_of(module))
                )
                rank = (not defined_here, name != value.__name__, module is not nnkit)
                rank += (len(sources_of(module)),)
                homes.setdefault(id(value), []).append((rank, module.__name__, name))
    return {key: min(places)[1:] for key, places in homes.items()}


@functools.cache
def headings(module):
    return sorted(name for name in names_in(module) if not is_our_module(value_of(module, name)))


def anchor(module, name):
    """Headings that differ only in case are told apart by a number."""
    place = [other for other in headings(module) if other.lower() == name.lower()].index(name)
    return f"#{name.lower()}-{place}" if place else f"#{name.lower()}"


def link(module_name, name):
    target = anchor(importlib.import_module(module_name), name)
    return f"[`{module_name}.{name}`]({module_name}.md{target})"


def entry(module, name, homes):
    """Yields the paragraphs about one name."""
    value = value_of(module, name)
    yield f"## {name}"
    if not is_definition(value):
        yield markdown(docstring(module, name))
    elif homes[id(value)] != (module.__name__, name):
        yield f"The same as {link(*homes[id(value)])}."
    else:
        yield f"```python\n{'class ' * inspect.isclass(value)}{name}{signature(value)}\n```"
        yield markdown(value.__doc__)
        if inspect.isclass(value):
            if bases := [base for base in value.__mro__[1:] if id(base) in homes]:
                yield f"Derives from {link(*homes[id(bases[0])])}."
            for member, method, text in members(value, homes):
                yield f"### {name}.{member}"
                if not isinstance(method, property):
                    yield f"```python\n{member}{signature(method)}\n```"
                yield markdown(text)


def page(module, homes):
    names = headings(module)
    contents = ", ".join(f"[`{name}`]({anchor(module, name)})" for name in names)
    paragraphs = [NOTICE, f"# {module.__name__}", markdown(module.__doc__), contents]
    paragraphs += [paragraph for name in names for paragraph in entry(module, name, homes)]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def pages():
    """Returns the text of each file, by its name."""
    modules = public_modules()
    homes = homes_of(modules)
    index = f"{NOTICE}\n\n# API reference\n\n| Module | Contents |\n|---|---|\n"
    for module in modules:
        summary = " ".join(markdown(module.__doc__).partition("\n\n")[0].split())
        index += f"| [{module.__name__}]({module.__name__}.md) | {summary} |\n"
    return {"README.md": index} | {f"{m.__name__}.md": page(m, homes) for m in modules}


def undocumented():
    """Returns the public names that have no docstring."""
    modules = public_modules()
    homes = homes_of(modules)
    missing = [module.__name__ for module in modules if not module.__doc__]
    for module in modules:
        for name in names_in(module):
            value, path = value_of(module, name), f"{module.__name__}.{name}"
            if not docstring(module, name):
                missing.append(path)
            if inspect.isclass(value) and homes[id(value)] == (module.__name__, name):
                missing += [f"{path}.{key}" for key, _, text in members(value, homes) if not text]
    return sorted(set(missing))


def main():
    texts = pages()
    FOLDER.mkdir(exist_ok=True)
    for path in FOLDER.glob("*.md"):
        if path.name not in texts and path.read_text(encoding="utf-8").startswith(NOTICE):
            path.unlink()
    for name, text in texts.items():
        (FOLDER / name).write_text(text, encoding="utf-8", newline="\n")
    for name in undocumented():
        print(f"{name} has no docstring")


if __name__ == "__main__":
    main()
