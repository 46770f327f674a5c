"""Chainer's training, data, utility and testing names that nnkit itself does without."""

from nnkit.compat._tools import (  # noqa: F401
    byte_strings,
    columns,
    console,
    data,
    decorators,
    extensions,
    internals,
    more_datasets,
    old_snapshots,
    parallel,
    plots,
    serializers,
    tabular,
    testing,
    trainers,
    type_check,
    unsupported,
    utils,
    writers,
)
