"""Idioms that Chainer's later versions removed, and its habits that nnkit does not share."""

from nnkit.compat._legacy import (  # noqa: F401
    data,
    environment,
    files,
    function_classes,
    functions,
    habits,
    initializers,
    iterators,
    layer_members,
    layers,
    link_hooks,
    links,
    numbers,
    optimizers,
    rules,
    saving,
    variables,
)
