"""The parts that programs use of modules that are gone. An installed module comes first."""

import functools
import importlib
import importlib.util
import re
import shutil
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from nnkit.compat._names import ROOTS


@functools.total_ordering
class Version:
    """A version number, in which 1.10 follows 1.9, 1.0 is 1.0.0, and 1.0rc1 precedes both."""

    def __init__(self, vstring: str) -> None:
        self.vstring = vstring
        self.version = [int(x) if x.isdigit() else x for x in re.findall(r"\d+|[a-z]+", vstring)]

    def _keys(self, other: Any) -> list[list[tuple[int, Any]]]:
        both = self.version, Version(str(other)).version
        padded = (parts + [0] * (max(map(len, both)) - len(parts)) for parts in both)
        return [[(isinstance(x, int), x) for x in parts] for parts in padded]

    def __eq__(self, other: object) -> bool:
        mine, theirs = self._keys(other)
        return mine == theirs

    def __lt__(self, other: object) -> bool:
        mine, theirs = self._keys(other)
        return mine < theirs

    def __str__(self) -> str:
        return self.vstring


def strtobool(val: str) -> int:
    for truth, words in enumerate(["n no f false off 0", "y yes t true on 1"]):
        if val.lower() in words.split():
            return truth
    raise ValueError(f"{val!r} is neither yes nor no.")


def load_source(name: str, pathname: str) -> ModuleType:
    loader = SourceFileLoader(name, pathname)
    spec: Any = importlib.util.spec_from_file_location(name, pathname, loader=loader)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def resource_filename(package: str, name: str) -> str:
    return str(Path(str(importlib.import_module(package).__file__)).parent / name)


def _pkg_resources() -> dict[str, Any]:
    from importlib import metadata

    return {
        "DistributionNotFound": metadata.PackageNotFoundError,
        "get_distribution": get_distribution,
        "parse_version": Version,
        "resource_filename": resource_filename,
    }


def get_distribution(name: str) -> Any:
    from importlib import metadata  # which is slow to import

    version = ROOTS[name]["__version__"] if name == "chainer" else metadata.version(name)
    return SimpleNamespace(project_name=name, version=version, parsed_version=Version(version))


def _all_of(module: str) -> Callable[[], dict[str, Any]]:
    return lambda: {
        name: x for name, x in vars(importlib.import_module(module)).items() if name[:2] != "__"
    }


_MADE_PRIVATE = "arraypad arraysetops function_base histograms index_tricks nanfunctions shape_base"
_MADE_PRIVATE += " polynomial twodim_base type_check ufunclike utils"
_MODULES: dict[str, Callable[[], dict[str, Any]]] = {
    "distutils": dict,
    "distutils.spawn": lambda: {
        "find_executable": lambda name, path=None: shutil.which(name, 1, path)
    },
    "distutils.util": lambda: {"strtobool": strtobool},
    "distutils.version": lambda: {"LooseVersion": Version, "StrictVersion": Version},
    "imp": lambda: {"load_source": load_source, "reload": importlib.reload},
    "numpy.dual": _all_of("numpy.linalg"),
    "numpy.linalg.linalg": _all_of("numpy.linalg"),
    "numpy.testing.utils": _all_of("numpy.testing"),
    **{f"numpy.lib.{name}": _all_of(f"numpy.lib._{name}_impl") for name in _MADE_PRIVATE.split()},
    "pkg_resources": _pkg_resources,
}


class LastResort:
    """The importer that is asked when all others have failed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        return ModuleSpec(name, self, origin="nnkit", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_MODULES[module.__name__]())


def restore() -> None:
    sys.meta_path.append(LastResort())
