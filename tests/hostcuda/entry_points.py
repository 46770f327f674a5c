"""Puts Python functions in the place of CuPy's calls into the CUDA runtime and driver.

CuPy's Cython modules call each other through C pointers, which they take from a module's
``__pyx_capi__`` as they are imported. So each replacement needs a C function of the same signature
that forwards to it, and this has to be in place before the rest of CuPy is imported.
"""

import ctypes
import importlib
import re
import sys
import sysconfig

from tests.hostcuda.cache import cached, digest, gxx

_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


def _forwarder(name, signature):
    """The C text that calls the Python function in ``python_NAME``."""
    result, parameters = re.fullmatch(r"(.*?) ?\((.*)\)", signature).groups()
    types = [t for t in parameters.split(", ") if t != "void" and "__pyx_" not in t]  # Cython's own
    declared = ", ".join(f"{t} a{i}" for i, t in enumerate(types))
    codes = "".join("O" if "*" in t else "L" for t in types)
    passed = "".join(f", a{i}" if "*" in t else f", (long long)a{i}" for i, t in enumerate(types))
    body = f'PyObject* r = PyObject_CallFunction(python_{name}, "({codes})"{passed});'
    if "*" in result:
        body += "return r;"
    else:
        failure = -1 if result == "int" else 0  # the value at which Cython looks for an exception
        body += f"if (!r) return {failure}; auto v = PyLong_AsLongLong(r); Py_DECREF(r); return v;"
    return f"PyObject* python_{name}; {result} forward_{name}({declared}) {{ {body} }}\n"


def replace(functions_by_module):
    """Takes functions by name, for each module of ``cupy_backends.cuda.api``."""
    rows = []
    for module_name, functions in functions_by_module.items():
        module = importlib.import_module(f"cupy_backends.cuda.api.{module_name}")
        for name, function in functions.items():
            signature = repr(module.__pyx_capi__[name]).split('"')[1]
            rows.append((module, name, function, signature.encode()))

    forwarders = "".join(_forwarder(name, signature.decode()) for _, name, _, signature in rows)
    source = f'#include <Python.h>\nextern "C" {{\n{forwarders}}}'
    flags = "-shared", f"-I{sysconfig.get_path('include')}"
    path = cached(f"{digest(source, sys.version)}.so", lambda path: gxx(source, path, *flags))
    library = ctypes.PyDLL(str(path))

    for module, name, function, signature in rows:
        ctypes.py_object.in_dll(library, f"python_{name}").value = function
        pointer = ctypes.cast(library[f"forward_{name}"], ctypes.c_void_p)
        module.__pyx_capi__[name] = _new_capsule(pointer, signature, None)
        setattr(module, name, function)
    # C holds bare pointers to these, and uses them even while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, rows)))
