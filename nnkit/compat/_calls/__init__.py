"""Wraps the functions, nnkit's and the added ones, to take and refuse calls as Chainer does.

It is loaded after every other provider, since it wraps what they provide.
"""

from nnkit.compat._calls import classes, creators, dtypes, errors, forms  # noqa: F401

errors.retype_all()  # last, so that it also sees what the other wrappers raise
