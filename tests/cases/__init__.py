"""The case table: rows of calls, from which the tests of every function and link follow.

Each module here that defines ``CASES`` is a family. To add a function or a link, add a row to a
family, or start a new one, and run ``record.py`` for it. The table imports only NumPy, so that
the oracles can run it too. ``table.py`` says what a row can express.
"""

import importlib
import pkgutil
from pathlib import Path

import numpy as np

from tests.cases.table import Case, LinkCase


def families():
    """Returns the rows of each family, by its name."""
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "record"]
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in names}
    return {name: module.CASES for name, module in modules.items() if hasattr(module, "CASES")}


FAMILY_OF = {row.id: family for family, rows in families().items() for row in rows}
ROWS = [row for rows in families().values() for row in rows]
FUNCTION_CASES = [row for row in ROWS if isinstance(row, Case)]
LINK_CASES = [row for row in ROWS if isinstance(row, LinkCase)]


def recording_path(family):
    return Path(__file__).parent / "recorded" / f"{family}.npz"


def recorded(row):
    """Returns what the oracle gave for a row, by name. Empty if the row was never recorded."""
    path, prefix = recording_path(FAMILY_OF[row.id]), f"{row.seed}:"
    if not path.exists():
        return {}
    with np.load(path) as file:
        return {key.removeprefix(prefix): file[key] for key in file if key.startswith(prefix)}
