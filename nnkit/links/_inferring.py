"""Parameters that take their shapes from a link's first input."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from nnkit._base.arrays import Shape
from nnkit.core import Parameter
from nnkit.core.parameter import initializing


@contextmanager
def inferring(shapes: Iterable[tuple[Parameter, Shape]]) -> Iterator[None]:
    """Shapes the parameters that have no array yet, and undoes that if the input is refused."""
    unshaped = [(param, shape) for param, shape in shapes if param.array is None]
    if not unshaped:
        yield
        return
    with initializing.held:
        unshaped = [(param, shape) for param, shape in unshaped if param.array is None]
        try:
            for param, shape in unshaped:
                param.initialize(shape)
            yield
        except (TypeError, ValueError):
            for param, _ in unshaped:
                param.array = None
            raise
