"""The rules that keep the layers apart."""

import ast
import importlib.util
import sys

import pytest

from tests.kernels.process import ROOT, output_of

# From the bottom up. A part may import itself and the rows before its own.
LAYERS = [
    ["_threads"],
    ["_version", "_arrays", "configuration", "serializer", "_optional", "_files", "_random"],
    ["_devices"],
    ["_checks", "_type_check"],
    ["_ext"],
    ["_kernels"],
    ["ops"],
    ["initializers"],
    ["core"],
    ["_statistics"],
    ["backend", "reporter", "utils", "optimizer_hooks", "_mixed_precision"],
    ["cuda", "optimizer", "gradient_check", "_summary", "_capture"],
    ["functions"],
    ["links", "_profile", "_graph"],
    ["optimizers"],
    ["dataset", "serializers", "computational_graph"],
    ["datasets", "iterators", "transforms"],
    ["training"],
    ["__init__"],
    ["models", "onnx", "distributed"],
    ["compat"],
    ["__main__"],
]
HEIGHTS = {part: height for height, row in enumerate(LAYERS) for part in row}

# What only some modules may import.
ONLY_FROM = {
    "nnkit._ext": ["nnkit._ext", "nnkit._kernels.cpu"],
    "cupy": ["nnkit._kernels.gpu", "nnkit._devices"],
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


def broken_rules(module, source):
    tree, part = ast.parse(source), module.split(".")[1]
    for name in imports(tree, module.rpartition(".")[0]):
        other = part_of(name) if within(name, ["nnkit"]) else part
        if other != part and HEIGHTS[other] >= HEIGHTS[part]:
            yield f"{name} is not below it"
        for guarded, importers in ONLY_FROM.items():
            if within(name, [guarded]) and not within(module, importers):
                yield f"{name} is only for {importers}"
        if part in PORTABLE_PARTS and within(name, DEVICE_KERNELS):
            yield f"{name} is for one device"
    if part in PORTABLE_PARTS:
        for node in ast.walk(tree):
            name = getattr(node, "attr", getattr(node, "id", None))
            if name in DEVICE_AND_LAYOUT_NAMES:
                yield f"{name} asks for the device or the memory order"


def test_every_part_has_a_layer():
    assert {module.split(".")[1] for module in SOURCES} <= set(HEIGHTS)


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
