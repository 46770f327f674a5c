"""``TabularDataset``: named columns, and views that read only the rows and columns asked for."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from nnkit._base.devices import is_array
from nnkit.compat._registry import provides
from nnkit.datasets.containers import DatasetMixin, position

Rows = list[int] | slice | None
Columns = tuple[int, ...] | None

_UNKNOWN = object()


@provides("dataset.TabularDataset", "dataset.tabular.tabular_dataset.TabularDataset")
class TabularDataset(DatasetMixin):
    """A subclass defines ``__len__``, ``keys``, ``mode`` and ``get_examples``.

    ``mode`` is the type of an example: ``tuple``, ``dict``, or None for a single value.
    """

    def _lacks(self, name: str) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} does not define {name}.")

    @property
    def keys(self) -> tuple[str, ...]:
        self._lacks("keys")

    @property
    def mode(self) -> Any:
        self._lacks("mode")

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple:
        """Returns a list or array of the chosen rows for each chosen column. None is all."""
        self._lacks("get_examples")

    def _in_mode(self, values: Sequence[Any]) -> Any:
        if self.mode is dict:
            return dict(zip(self.keys, values))
        return tuple(values) if self.mode is tuple else values[0]

    def get_example(self, i: int) -> Any:
        return self._in_mode([column[0] for column in self.get_examples([i], None)])

    def fetch(self) -> Any:
        """Returns all of the columns."""
        return self._in_mode(self.get_examples(None, None))

    def convert(self, data: Any) -> Any:
        """Turns what ``fetch`` gave into arrays."""
        if isinstance(data, dict):
            return {key: _as_array(column) for key, column in data.items()}
        return tuple(map(_as_array, data)) if isinstance(data, tuple) else _as_array(data)

    def astuple(self) -> "TabularDataset":
        return _View(self, mode=tuple)

    def asdict(self) -> "TabularDataset":
        return _View(self, mode=dict)

    def with_converter(self, converter: Callable[..., Any]) -> "TabularDataset":
        return _View(self, converter=converter)

    def concat(self, *datasets: "TabularDataset") -> "TabularDataset":
        return _Concatenated(self, *datasets)

    def join(self, *datasets: "TabularDataset") -> "TabularDataset":
        return _Joined(self, *datasets)

    def transform(self, keys: Any, transform: Callable[..., Any]) -> "TabularDataset":
        return _Transformed(self, keys, transform, is_batched=False)

    def transform_batch(self, keys: Any, transform_batch: Callable[..., Any]) -> "TabularDataset":
        return _Transformed(self, keys, transform_batch, is_batched=True)

    @property
    def slice(self) -> "_Slicer":
        """``slice[rows]`` or ``slice[rows, columns]`` is a view."""
        return _Slicer(self)


def _as_array(column: Any) -> Any:
    return column if is_array(column) else np.array(column)


def _call(function: Callable[..., Any], data: Any) -> Any:
    if isinstance(data, dict):
        return function(**data)
    return function(*data) if isinstance(data, tuple) else function(data)


def _chosen(values: Sequence[Any], columns: Columns) -> tuple:
    return tuple(values if columns is None else (values[k] for k in columns))


def _as_slice(rows: range) -> slice:
    return slice(rows.start, None if rows.stop < 0 else rows.stop, rows.step) if rows else slice(0)


@provides("dataset.tabular.DelegateDataset")
class DelegateDataset(TabularDataset):
    """A base for a data set that is made of another."""

    def __init__(self, dataset: TabularDataset) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def keys(self) -> tuple[str, ...]:
        return self.dataset.keys

    @property
    def mode(self) -> Any:
        return self.dataset.mode

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple:
        return self.dataset.get_examples(indices, key_indices)


class _View(DelegateDataset):
    def __init__(
        self, dataset: TabularDataset, mode: Any = _UNKNOWN, converter: Any = None
    ) -> None:
        super().__init__(dataset)
        self._converter = converter
        # Empty or one item, since a marker would not survive pickling.
        self._modes: tuple = () if mode is _UNKNOWN else (mode,)

    @property
    def mode(self) -> Any:
        return self._modes[0] if self._modes else self.dataset.mode

    def convert(self, data: Any) -> Any:
        return _call(self._converter, data) if self._converter else self.dataset.convert(data)


class _Slicer:
    def __init__(self, dataset: TabularDataset) -> None:
        self._dataset = dataset

    def __getitem__(self, index: Any) -> TabularDataset:
        return _Sliced(self._dataset, *(index if isinstance(index, tuple) else (index, None)))


class _Sliced(_View):
    def __init__(self, dataset: TabularDataset, rows: Any, keys: Any) -> None:
        if keys is None:
            super().__init__(dataset)
        elif isinstance(keys, tuple | list):
            super().__init__(dataset, dataset.mode or tuple)
        else:
            super().__init__(dataset, None)
            keys = (keys,)
        self._columns = None if keys is None else tuple(map(self._column_of, keys))
        size = len(dataset)
        if isinstance(rows, slice):
            self._rows: Any = range(size)[rows]
        elif len(rows) and all(isinstance(row, bool | np.bool_) for row in rows):
            if len(rows) != size:
                raise ValueError(f"slice: the mask has {len(rows)} items for {size} rows.")
            self._rows = np.flatnonzero(rows).tolist()
        else:
            self._rows = [position(row, size) for row in rows]

    def _column_of(self, key: Any) -> int:
        keys = self.dataset.keys
        if isinstance(key, int | np.integer):
            return position(key, len(keys))
        if key not in keys:
            raise KeyError(f"slice: {key!r} is not among the keys {keys}.")
        return keys.index(key)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def keys(self) -> tuple[str, ...]:
        return _chosen(self.dataset.keys, self._columns)

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple:
        if indices is None or isinstance(indices, slice):
            rows = self._rows[indices or slice(None)]
        else:
            rows = [self._rows[i] for i in indices]
        columns = key_indices if self._columns is None else _chosen(self._columns, key_indices)
        return self.dataset.get_examples(_as_slice(rows) if type(rows) is range else rows, columns)


class _Concatenated(_View):
    def __init__(self, *datasets: TabularDataset) -> None:
        super().__init__(datasets[0])
        if any(each.keys != self.keys for each in datasets):
            raise ValueError(f"concat: the keys differ: {[each.keys for each in datasets]}.")
        self._datasets = datasets

    def __len__(self) -> int:
        return sum(map(len, self._datasets))

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple:
        size = len(self)
        if indices is None or isinstance(indices, slice):
            rows: Any = range(size)[indices or slice(None)]
        else:
            rows = [position(i, size) for i in indices]
        columns = [[None] * len(rows) for _ in _chosen(self.keys, key_indices)]
        start = 0
        for part in self._datasets:
            stop = start + len(part)
            if places := [i for i, row in enumerate(rows) if start <= row < stop]:
                own: Any = [rows[i] - start for i in places]
                if isinstance(indices, slice):
                    own = _as_slice(range(own[0], min(rows.stop, stop) - start, rows.step))
                values = part.get_examples(None if indices is None else own, key_indices)
                if len(places) == len(rows):
                    return values
                for column, found in zip(columns, values):
                    for i, value in zip(places, found):
                        column[i] = value
            start = stop
        return tuple(columns)


class _Joined(_View):
    def __init__(self, *datasets: TabularDataset) -> None:
        super().__init__(datasets[0])
        self._datasets = datasets
        if len(set(map(len, datasets))) > 1:
            raise ValueError(f"join: the lengths differ: {[*map(len, datasets)]}.")
        if len(set(self.keys)) < len(self.keys):
            raise ValueError(f"join: a key appears twice in {self.keys}.")

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for each in self._datasets for key in each.keys)

    @property
    def mode(self) -> Any:
        return next(filter(None, (each.mode for each in self._datasets)), tuple)

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple:
        wanted, found = _chosen(self.keys, key_indices), dict[str, Any]()
        for part in self._datasets:
            if own := [key for key in dict.fromkeys(wanted) if key in part.keys]:
                columns = None if key_indices is None else tuple(map(part.keys.index, own))
                found |= zip(own, part.get_examples(indices, columns))
        return tuple(found[key] for key in wanted)


class _Transformed(_View):
    def __init__(self, dataset: TabularDataset, keys: Any, function: Any, is_batched: bool) -> None:
        super().__init__(dataset)
        self._keys = keys if isinstance(keys, tuple) else (keys,)
        self._function, self._is_batched = function, is_batched

    @property
    def keys(self) -> tuple[str, ...]:
        return self._keys

    @property
    def mode(self) -> Any:
        if not self._modes:  # only a result can tell
            self.get_examples([0], None)
        return self._modes[0]

    def _apply(self, values: Sequence[Any], columns: Columns) -> tuple:
        inputs = self.dataset._in_mode(values)
        result = _call(self._function, inputs if self.dataset.mode else (inputs,))
        mode = next((kind for kind in (tuple, dict) if isinstance(result, kind)), None)
        if self._modes not in ((), (mode,)):
            raise ValueError("The transform must always return a tuple, a dict, or neither.")
        self._modes = (mode,)
        if mode is dict:
            return tuple(result[key] for key in _chosen(self._keys, columns))
        return _chosen(result if mode else (result,), columns)

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple:
        inputs = self.dataset.get_examples(indices, None)
        if not self._is_batched:
            rows = [self._apply(row, key_indices) for row in zip(*inputs)]
            width = len(_chosen(self._keys, key_indices))
            return tuple([row[k] for row in rows] for k in range(width))
        columns = self._apply(inputs, key_indices)
        if any(len(column) != len(inputs[0]) for column in columns):
            raise ValueError(f"transform_batch must return {len(inputs[0])} rows, as it was given.")
        return columns


class _Column(TabularDataset):
    mode = None

    def __init__(self, key: str, values: Any) -> None:
        self._key, self._values = key, values

    def __len__(self) -> int:
        return len(self._values)

    @property
    def keys(self) -> tuple[str, ...]:
        return (self._key,)

    def get_examples(self, indices: Rows, key_indices: Columns) -> tuple:
        values = self._values
        if isinstance(indices, slice) or (indices is not None and is_array(values)):
            values = values[indices]
        elif indices is not None:
            values = [values[i] for i in indices]
        return _chosen([values], key_indices)


_unnamed = itertools.count()


def _is_keyed(data: Any) -> bool:
    if not (isinstance(data, tuple) and len(data) == 2):
        return False
    names = data[0] if isinstance(data[0], tuple) else data[:1]
    return all(isinstance(name, str) for name in names)


@provides("dataset.tabular.from_data", "dataset.tabular.from_data.from_data")
def from_data(data: Any, *, size: int | None = None) -> TabularDataset:
    """Makes a table of one column, or of a tuple or dict of them.

    A column is a list, an array, or a pair of a key and one of those or a function of the row's
    number. A function may fill several columns, under a tuple of keys. ``size`` is the length, if
    there are only functions.
    """
    is_several = isinstance(data, tuple | dict) and not _is_keyed(data)
    items = (data.items() if isinstance(data, dict) else data) if is_several else [data]
    pairs = [item if _is_keyed(item) else (None, item) for item in items]
    size = next((len(values) for _, values in pairs if not callable(values)), size)
    parts: list[TabularDataset] = []
    for key, values in pairs:
        if not callable(values):
            parts.append(_Column(f"_{next(_unnamed)}" if key is None else key, values))
        elif key is None or size is None:
            raise ValueError("from_data: a function needs a key, and a list beside it or a size.")
        else:
            parts.append(_Column("index", range(size)).transform(key, values))
    if not is_several:
        return parts[0]
    if not parts:
        raise ValueError("from_data: there are no columns.")
    return _View(_Joined(*parts), dict if isinstance(data, dict) else tuple)
