"""The rules that keep the layers apart."""

import ast
import importlib.util
import sys

import pytest

from tests.kernels.process import ROOT, output_of

# The modules at the top, which only name what lives in a package.
DOCUMENTED_NAMES = [
    *("backend", "computational_graph", "configuration", "cuda", "dataset", "gradient_check"),
    *("initializers", "ops", "optimizer", "optimizer_hooks", "reporter", "serializer"),
]

# From the bottom up. A part may import itself and the rows before its own.
LAYERS = [
    ["_base"],
    ["_ext"],
    ["_kernels"],
    ["core"],
    ["utils"],
    ["functions", "optimizers", "serializers", "datasets"],
    ["links", "_graph", "_inspect", "iterators", "transforms"],
    ["training"],
    DOCUMENTED_NAMES,
    ["__init__"],
    ["models", "onnx", "distributed"],
    ["compat"],
    ["__main__"],
]
HEIGHTS = {part: height for height, row in enumerate(LAYERS) for part in row}

# What only some modules may import.
ONLY_FROM = {
    "nnkit._ext": ["nnkit._ext", "nnkit._kernels.cpu"],
    "cupy": ["nnkit._kernels.gpu", "nnkit._base.devices"],
}

# These parts never ask which device or memory order an array has.
PORTABLE_PARTS = ["functions", "links", "optimizers"]
DEVICE_AND_LAYOUT_NAMES = {"is_gpu_array", "strides", "c_contiguous", "ascontiguousarray"}
DEVICE_KERNELS = ["nnkit._kernels.cpu", "nnkit._kernels.gpu"]

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in sorted((ROOT / "nnkit").rglob("*.py"))
}


def within(module, packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def part_of(module):
    """``nnkit.core.link`` is in core; ``nnkit`` and ``nnkit.Variable`` are in ``__init__``."""
    part = [*module.split("."), "__init__"][1]
    return part if part in HEIGHTS else "__init__"


def imports(node, package):
    """Yields the full name of all that is imported, inside functions too, but not for typing."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{source}.{alias.name}" for alias in node.names)
    else:
        for_typing = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
        for child in node.orelse if for_typing else ast.iter_child_nodes(node):
            yield from imports(child, package)


def is_private(name):
    """Tells whether this is a function, class or value whose name starts with an underscore."""
    last = name.rpartition(".")[2]
    is_module = name in SOURCES or f"{name}.__init__" in SOURCES
    return last.startswith("_") and not last.endswith("__") and not is_module


def broken_rules(module, source):
    tree, part = ast.parse(source), module.split(".")[1]
    for name in imports(tree, module.rpartition(".")[0]):
        other = part_of(name) if within(name, ["nnkit"]) else part
        if other != part and HEIGHTS[other] >= HEIGHTS[part]:
            yield f"{name} is not below it"
        if other != part and is_private(name):
            yield f"{name} is private to its package"
        for guarded, importers in ONLY_FROM.items():
            if within(name, [guarded]) and not within(module, importers):
                yield f"{name} is only for {importers}"
        if part in PORTABLE_PARTS and within(name, DEVICE_KERNELS):
            yield f"{name} is for one device"
    if part in PORTABLE_PARTS and module != "nnkit.optimizers._rule":  # it has update_core_gpu
        for node in ast.walk(tree):
            name = getattr(node, "attr", getattr(node, "id", None))
            if name in DEVICE_AND_LAYOUT_NAMES:
                yield f"{name} asks for the device or the memory order"


def test_every_part_has_a_layer():
    assert {module.split(".")[1] for module in SOURCES} <= set(HEIGHTS)


@pytest.mark.parametrize("name", DOCUMENTED_NAMES)
def test_a_module_at_the_top_defines_nothing(name):
    for node in ast.parse(SOURCES[f"nnkit.{name}"].read_text(encoding="utf-8")).body[1:]:
        assert not isinstance(node, ast.FunctionDef | ast.ClassDef)


def test_the_source_keeps_the_rules():
    faults = [
        f"{module}: {fault}"
        for module, path in SOURCES.items()
        for fault in broken_rules(module, path.read_text(encoding="utf-8"))
    ]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("nnkit.core.link", "def f():\n    from nnkit import functions"),
        ("nnkit.core.link", "from ..links import Linear"),
        ("nnkit.functions.loss", "import nnkit"),
        ("nnkit.onnx._links", "from nnkit.links.recurrent import _Stateful"),
        ("nnkit.__init__", "from nnkit.models import ResNet"),
        ("nnkit._kernels.reference.loss", "from nnkit._ext import gemm"),
        ("nnkit.links.linear", "import cupy.cuda"),
        ("nnkit.functions.loss", "from nnkit._kernels import cpu"),
        ("nnkit.optimizers.sgd", "x.flags.c_contiguous"),
    ],
)
def test_a_broken_rule_is_found(module, source):
    assert len(list(broken_rules(module, source))) == 1


def test_importing_nnkit_loads_no_optional_package():
    program = (
        "import sys, numpy.random; before = set(sys.modules); "
        "import nnkit; nnkit.functions, nnkit.links, nnkit.optimizers; "
        "x = nnkit.cuda.to_cpu(numpy.ones(2)); nnkit.cuda.get_array_module(x); "
        "nnkit.cuda.get_device_from_array(x).use(); nnkit.cuda.get_device_from_id(-1).use(); "
        "nnkit.links.Linear(2).to_device('@numpy').xp; nnkit.functions.copy(x, -1); "
        "print(*(name for name in set(sys.modules) - before if sys.modules[name].__spec__))"
    )
    loaded = {name.split(".")[0] for name in output_of("-c", program).split()}
    assert loaded - sys.stdlib_module_names - {"numpy"} == {"nnkit"}
