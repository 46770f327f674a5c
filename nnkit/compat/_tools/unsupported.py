"""Names that exist only to say what to use instead."""

from typing import Any, NoReturn

from nnkit.compat._registry import provides

_TUPLE_DATASET = "load the arrays yourself, and put them in a datasets.TupleDataset"
_UNZIP = "unpack the archive, and use datasets.ImageDataset or LabeledImageDataset"
_INSTEAD = {
    "dataset.TabularDataset": "use datasets.TupleDataset or datasets.DictDataset",
    "datasets.LabeledZippedImageDataset": _UNZIP,
    "datasets.MultiZippedImageDataset": _UNZIP,
    "datasets.ZippedImageDataset": _UNZIP,
    "datasets.get_kuzushiji_mnist": _TUPLE_DATASET,
    "datasets.get_svhn": _TUPLE_DATASET,
    "iterators.DaliIterator": "use iterators.MultiprocessIterator with nnkit.transforms",
    "training.extensions.VariableStatisticsPlot": "use ParameterStatistics with PlotReport",
}


def _refusing(path: str, instead: str) -> type:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"nnkit lacks chainer.{path}: {instead}. See docs/chainer.md.")

    members = {"__new__": refuse, "__init_subclass__": refuse, "_unsupported": instead}
    return type(path.rpartition(".")[2], (), members)


for _path, _instead in _INSTEAD.items():
    provides(_path)(_refusing(_path, _instead))
