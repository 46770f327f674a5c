"""The base of the iterators that cut a data set into batches."""

from typing import Any, Self


class Iterator:
    """Yields batches, each a list of examples. ``nnkit.iterators`` has the usual ones.

    A subclass defines ``__next__``. For a trainer it also keeps ``batch_size``, ``epoch``,
    ``epoch_detail``, ``previous_epoch_detail`` and ``is_new_epoch``. A ``with`` block calls
    ``finalize`` at its end.
    """

    def __next__(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __next__.")

    def next(self) -> Any:
        """Returns the next batch."""
        return self.__next__()

    def __iter__(self) -> Self:
        return self

    def finalize(self) -> None:
        """Releases workers, files and the like. It may be called more than once."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.finalize()

    def serialize(self, serializer: Any) -> None:
        """Saves or loads the position in the data set."""
