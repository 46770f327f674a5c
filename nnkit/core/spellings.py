"""What PyTorch's tensors have and a Variable does not, each with the way to write it here."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

_FUNCTIONS = (
    "ceil cos erf exp flip floor log log1p log_softmax logsumexp matmul norm relu roll rsqrt "
    "sigmoid sign sin softmax sort sqrt square tanh tile topk tril triu where"
)
_DTYPES = {"half": "float16", "float": "float32", "double": "float64"}
_DTYPES |= {"int": "int32", "long": "int64", "bool": "bool_"}

ATTRIBUTES = {
    **{name: f"F.{name}(x, ...)" for name in _FUNCTIONS.split()},
    **{name: f"x.astype(np.{dtype})" for name, dtype in _DTYPES.items()},
    "abs": "abs(x)",
    "amax": "x.max(axis)",
    "amin": "x.min(axis)",
    "bmm": "x @ y",
    "chunk": "F.split_axis(x, count, axis)",
    "clamp": "x.clip(min, max)",
    "clone": "x.copy()",
    "contiguous": "x alone: every function takes any memory order",
    "cpu": "F.copy(x, -1), or x.to_cpu() to move x itself",
    "cuda": "F.copy(x, 0), or x.to_gpu() to move x itself",
    "dim": "x.ndim",
    "eq": "x == y",
    "expand": "F.broadcast_to(x, shape)",
    "expand_as": "F.broadcast_to(x, other.shape)",
    "gather": "F.take_along_axis(x, indices, axis)",
    "grad_fn": "x.creator",
    "index_select": "x[indices], or x[:, indices] for the next axis",
    "isnan": "x != x",
    "masked_fill": "F.where(mask, value, x)",
    "masked_fill_": "x = F.where(mask, value, x)",
    "masked_select": "x[mask]",
    "mm": "x @ y",
    "movedim": "F.moveaxis(x, source, destination)",
    "ne": "x != y",
    "numel": "x.size",
    "numpy": "x.array, or x.array.get() on a GPU",
    "permute": "x.transpose(*axes)",
    "pow": "x ** exponent",
    "repeat": "F.tile(x, reps) for PyTorch's repeat, or F.repeat(x, repeats, axis) for NumPy's",
    "repeat_interleave": "F.repeat(x, repeats, axis)",
    "requires_grad_": "x.requires_grad = True",
    "split": "F.split_axis(x, places, axis)",
    "t": "x.T",
    "to": "x.astype(dtype), or F.copy(x, device)",
    "type_as": "x.astype(other.dtype)",
    "unbind": "F.separate(x, axis)",
    "unflatten": "x.reshape(*shape)",
    "unsqueeze": "F.expand_dims(x, axis), or x[:, None]",
    "view": "x.reshape(*shape)",
    "view_as": "x.reshape(other.shape)",
}
KEYWORDS = {
    "dim": "axis=",
    "keepdim": "keepdims=",
    "correction": "ddof=",
    "unbiased": "ddof=1 for True, or ddof=0 for False",
    "dtype": "x.astype(dtype) first",
    "out": "y = x.method(...), since a Variable is not changed in place",
}


class Absent:
    """An attribute that is missing, and says what to write.

    A ``__getattr__`` could say the same, but would slow down the reading of every other attribute.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, obj: Any, owner: type) -> NoReturn:
        raise AttributeError(
            f"A {owner.__name__} has no attribute {self.name!r}. Write {ATTRIBUTES[self.name]}."
        )


def numpy_keywords(method: Method) -> Method:
    """Has a method refuse PyTorch's keywords by naming ours, and skip NumPy's ``out=None``."""

    @functools.wraps(method)
    def checked(*args: Any, **kwargs: Any) -> Any:
        for name in kwargs.keys() & KEYWORDS:
            if kwargs.pop(name) is not None or name not in ("dtype", "out"):
                raise TypeError(f"{method.__name__}: takes no {name}=. Write {KEYWORDS[name]}.")
        return method(*args, **kwargs)

    return cast(Method, checked)
