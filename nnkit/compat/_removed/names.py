"""Names that modules and classes have lost."""

import base64
import collections
import collections.abc
import configparser
import fractions
import inspect
import math
import threading
import time
import unittest
import warnings
from typing import Any

import numpy as np


def _asfarray(a: Any, dtype: Any = float) -> np.ndarray:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)


def _find_common_type(array_types: Any, scalar_types: Any) -> np.dtype:
    """A scalar's type counts only if it is of a higher kind than the arrays'."""
    kinds = [np.result_type(*types) for types in (array_types, scalar_types) if len(types)]
    rank = "buifc".find
    return np.result_type(*kinds) if rank(kinds[-1].kind) > rank(kinds[0].kind) else kinds[0]


def _obj2sctype(rep: Any, default: Any = None) -> Any:
    try:
        return rep.dtype.type if isinstance(rep, np.ndarray) else np.dtype(rep).type
    except (TypeError, ValueError):
        return default


ArgSpec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")


def _getargspec(func: Any) -> ArgSpec:
    return ArgSpec(*inspect.getfullargspec(func)[:4])


_SCALAR_TYPES: dict[str, Any] = {
    "bool8": np.bool_,
    **dict.fromkeys(["bytes0", "string_"], np.bytes_),
    **dict.fromkeys(["cfloat", "complex_"], np.complex128),
    **dict.fromkeys(["clongfloat", "longcomplex"], np.clongdouble),
    "float_": np.float64,
    "int0": np.intp,
    "longfloat": np.longdouble,
    "object0": np.object_,
    "singlecomplex": np.complex64,
    **dict.fromkeys(["str0", "unicode_"], np.str_),
    "uint0": np.uintp,
    "void0": np.void,
}
_SCTYPES = {
    "int": [np.int8, np.int16, np.int32, np.int64],
    "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
    "float": [np.float16, np.float32, np.float64, np.longdouble],
    "complex": [np.complex64, np.complex128, np.clongdouble],
    "others": [bool, object, bytes, str, np.void],
}
_NUMPY = {
    **_SCALAR_TYPES,
    **{kind.__name__: kind for kind in (bool, complex, float, int, object, str)},
    **{name: getattr(np.exceptions, name) for name in np.exceptions.__all__},
    **dict.fromkeys(["Inf", "Infinity", "PINF", "infty"], np.inf),
    **dict.fromkeys(["NAN", "NaN"], np.nan),
    "NINF": -np.inf,
    "NZERO": -0.0,
    "PZERO": 0.0,
    "RankWarning": getattr(np.exceptions, "RankWarning", None),
    "alen": lambda a: len(np.atleast_1d(a)),
    "alltrue": np.all,
    "asfarray": _asfarray,
    "asscalar": lambda a: a.item(),
    "cast": {
        kind: lambda x, kind=kind: np.array(x).astype(kind) for kind in np.sctypeDict.values()
    },
    "cumproduct": np.cumprod,
    "fastCopyAndTranspose": lambda a: np.transpose(a).copy(),
    "find_common_type": _find_common_type,
    "in1d": lambda ar1, ar2, *args, **kwargs: np.isin(ar1, ar2, *args, **kwargs).ravel(),
    "issubclass_": lambda kind, base: isinstance(kind, type) and issubclass(kind, base),
    "issubsctype": lambda a, b: issubclass(_obj2sctype(a), _obj2sctype(b)),
    "long": int,
    "mat": np.asmatrix,
    "math": math,
    "msort": lambda a: np.sort(a, axis=0),
    "obj2sctype": _obj2sctype,
    "product": np.prod,
    "rank": np.ndim,
    "round_": np.round,
    "row_stack": np.vstack,
    "sctype2char": lambda kind: np.dtype(_obj2sctype(kind)).char,
    "sctypes": _SCTYPES,
    "sometrue": np.any,
    "trapz": getattr(np, "trapezoid", None),
    "typeDict": np.sctypeDict,
    "unicode": str,
    "warnings": warnings,
}
_ASSERTIONS = {
    "assertAlmostEquals": "assertAlmostEqual",
    "assertEquals": "assertEqual",
    "assertNotEquals": "assertNotEqual",
    "assertRaisesRegexp": "assertRaisesRegex",
    "assertRegexpMatches": "assertRegex",
    "assert_": "assertTrue",
}
_NAMES: list[tuple[Any, dict[str, Any]]] = [
    (np, _NUMPY),
    (np.lib, {name: getattr(np, name) for name in ["pad", "unique"]}),
    (base64, {"decodestring": base64.decodebytes, "encodestring": base64.encodebytes}),
    (collections, {name: vars(collections.abc).get(name) for name in collections.abc.__all__}),
    (configparser, {"SafeConfigParser": configparser.ConfigParser}),
    (configparser.RawConfigParser, {"readfp": configparser.RawConfigParser.read_file}),
    (fractions, {"gcd": math.gcd}),
    (inspect, {"ArgSpec": ArgSpec, "getargspec": _getargspec}),
    (threading.Thread, {"isAlive": threading.Thread.is_alive}),
    (time, {"clock": time.process_time}),
    (unittest.TestCase, {old: getattr(unittest.TestCase, new) for old, new in _ASSERTIONS.items()}),
]


def restore() -> None:
    for owner, values in _NAMES:
        for name in values.keys() - vars(owner).keys():
            setattr(owner, name, values[name])
    for name, kind in _SCALAR_TYPES.items():  # as in dtype="float_"
        np.sctypeDict.setdefault(name, kind)
