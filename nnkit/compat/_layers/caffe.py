"""Caffe import and export: the names exist, so that programs which only mention them run."""

from typing import Any, NoReturn

from nnkit.compat._registry import provides
from nnkit.core import Chain

_IMPORT = (
    "Caffe import is not supported. Convert the model once with Chainer, save it with "
    "serializers.save_npz, and load that file into a Chain with the same layers."
)
_EXPORT = "Caffe export is not supported. Save the weights with serializers.save_npz."


def _refusing(name: str, advice: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name}: {advice}")

    refuse.__name__, refuse.__doc__ = name, advice
    vars(refuse)["_unsupported"] = advice
    return refuse


convert_caffemodel_to_npz = _refusing("convert_caffemodel_to_npz", _IMPORT)
provides("exporters.caffe.export")(_refusing("export", _EXPORT))
for _name in ("_get_ksize", "_get_num", "_get_pad", "_get_stride", "_layer"):
    provides(f"links.caffe.caffe_function.{_name}")(_refusing(_name, _IMPORT))


@provides("links.caffe.CaffeFunction", "functions.caffe.CaffeFunction")
class CaffeFunction(Chain):
    """Can be imported and subclassed, but not made."""

    _unsupported = _IMPORT

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"CaffeFunction: {_IMPORT}")
