"""What can be checked about packaging without a build. The rest is `make check-install`."""

import re
import tomllib
import zipfile

import pytest

from checks import wheel
from tests.kernels.process import ROOT, output_of

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]

# The name on PyPI is another project's. A path, a wheel's file or `nnkit @ URL` is fine.
FROM_THE_INDEX = re.compile(
    r"""
    \b(?:pip[3x]?\s+install|(?:uv|poetry|pdm)\s+add|conda\s+install)
    (?:\s+[-\w=<>."']+)*? \s+["']?nnkit(?![\w/\[-]|\.\w|\s*@)
    | (?<![\w/])nnkit\[[^\]]*\](?!\s*@)
    """,
    re.VERBOSE | re.IGNORECASE,
)


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        ("Run `pip install nnkit`.", True),
        ("Run pip install nnkit.", True),
        ("python -m pip install -U numpy 'nnkit>=1'", True),
        ("pip install\n    nnkit", True),
        ("uv add nnkit", True),
        ('pip install "nnkit[hdf5]"', True),
        ("needs nnkit[{extra}]", True),
        ('pip install ".[hdf5]"', False),
        ("pip install nnkit-1.0-cp311-abi3-linux_x86_64.whl", False),
        ('pip install "path/to/nnkit[hdf5]"', False),
        ('pip install "nnkit[hdf5] @ git+file:///src/nnkit"', False),
        ("`pip install pillow` lets nnkit read images", False),
    ],
)
def test_advice_to_use_the_index_is_recognized(text, is_found):
    assert bool(FROM_THE_INDEX.search(text)) == is_found


def test_nothing_advises_installing_nnkit_from_the_index():
    paths = [ROOT / "Makefile", ROOT / "pyproject.toml", ROOT / "setup.py", *ROOT.glob("*.md")]
    for folder in "nnkit", "docs", "examples", "benchmarks", "checks":
        for suffix in "py", "pyx", "md":
            paths += (ROOT / folder).rglob(f"*.{suffix}")
    found = {str(path): FROM_THE_INDEX.findall(path.read_text("utf-8")) for path in paths}
    assert {path: advice for path, advice in found.items() if advice} == {}


def test_the_page_lists_every_extra():
    page = (ROOT / "docs" / "install.md").read_text("utf-8")
    assert [name for name in PROJECT["optional-dependencies"] if f"`{name}`" not in page] == []


def test_the_sdist_takes_every_native_source():
    (line,) = re.findall(r"recursive-include nnkit/_ext (.*)", (ROOT / "MANIFEST.in").read_text())
    files = [path for path in (ROOT / "nnkit" / "_ext").rglob("*") if path.is_file()]
    assert {f"*{path.suffix}" for path in files} <= {
        *line.split(),
        "*.py",
        "*.pyi",
        "*.pyc",
        "*.so",
    }


def test_lazy_names_wait_and_then_resolve():
    program = (
        "import sys, nnkit; lazy = {*nnkit._LAZY_MODULES, *nnkit._LAZY_NAMES.values()}; "
        "print([name for name in lazy - {'utils'} if f'nnkit.{name}' in sys.modules]); "
        "print(set(nnkit.__all__) - set(dir(nnkit))); from nnkit import *"
    )
    assert output_of("-c", program).split() == ["[]", "set()"]


TYPED, KERNEL = "nnkit/py.typed", "nnkit/_ext/gemm.abi3.so"


@pytest.mark.parametrize(
    ("tag", "files", "fault"),
    [
        ("cp311-abi3", {TYPED: 0, KERNEL: 1}, None),
        ("cp311-abi3", {TYPED: 0, KERNEL: 5_000_000}, "over 5 MB"),
        ("cp311-cp311", {TYPED: 0, KERNEL: 1}, "not tagged"),
        ("cp312-abi3", {TYPED: 0, KERNEL: 1}, "not tagged"),
        ("cp311-abi3", {KERNEL: 1}, "py.typed"),
        ("cp311-abi3", {TYPED: 0}, "no compiled"),
        ("cp311-abi3", {TYPED: 0, "nnkit/_ext/gemm.cpython-311.so": 1}, "one Python"),
        ("cp311-abi3", {TYPED: 0, KERNEL: 1, "tests/conftest.py": 1}, "more than nnkit"),
    ],
)
def test_a_faulty_wheel_is_refused(tmp_path, tag, files, fault):
    path = tmp_path / f"nnkit-1.0-{tag}-linux_x86_64.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, size in files.items():
            archive.writestr(name, bytes(size))
    assert [fault in found for found in wheel.faults(path)] == [True] * bool(fault)
