"""Names that exist only to say what to use instead."""

from typing import Any, NoReturn

from nnkit.compat._registry import provides


@provides("iterators.DaliIterator")
class DaliIterator:
    _unsupported = "use iterators.MultiprocessIterator with nnkit.transforms"

    def __init__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"nnkit lacks chainer.iterators.DaliIterator: {self._unsupported}. See docs/chainer.md."
        )
