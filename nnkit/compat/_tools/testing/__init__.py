"""What programs' own test suites call. It all works under unittest and under pytest."""

from nnkit.compat._tools.testing import (  # noqa: F401
    backends,
    cases,
    conditions,
    distributions,
    function_link,
    gradients,
    helpers,
    seeding,
    unary,
)
