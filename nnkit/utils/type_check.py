"""Conditions on the inputs of your own functions, for ``check_type_forward``."""

from nnkit.core.type_check import (
    Expr,
    InvalidType,
    argname,
    eval,
    expect,
    expect_broadcast_shapes,
    make_variable,
    prod,
)

_argname = argname  # its name in Chainer

__all__ = [
    "Expr",
    "InvalidType",
    "eval",
    "expect",
    "expect_broadcast_shapes",
    "make_variable",
    "prod",
]
