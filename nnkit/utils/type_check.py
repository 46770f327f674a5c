"""Conditions on the inputs of your own functions, for ``check_type_forward``."""

from nnkit._type_check import (
    Expr,
    InvalidType,
    _argname,  # noqa: F401
    eval,
    expect,
    expect_broadcast_shapes,
    make_variable,
    prod,
)

__all__ = [
    "Expr",
    "InvalidType",
    "eval",
    "expect",
    "expect_broadcast_shapes",
    "make_variable",
    "prod",
]
