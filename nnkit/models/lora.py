"""Low-rank adapters (Hu et al., 2022): fine-tuning that trains and saves very few numbers."""

from collections.abc import Collection
from typing import Any

from nnkit._base.devices import HOST
from nnkit._base.numbers import fraction, integer, must_be, real
from nnkit.core import Link, Parameter
from nnkit.core.function_node import no_backprop_mode
from nnkit.core.initializers import LeCunUniform
from nnkit.functions import matmul
from nnkit.links import Linear
from nnkit.serializers import load_safetensors, save_safetensors
from nnkit.serializers._mismatch import MismatchError, listed
from nnkit.serializers._saving import File, values_of
from nnkit.serializers._stored import checksum
from nnkit.serializers.safetensors import open_safetensors

__all__ = ["add_lora", "load_lora", "merge_lora", "save_lora"]

_ATTRIBUTES = "lora_A", "lora_B", "lora_scale", "lora_dropout"
_NEW = -1  # in place of a checksum: the weights that the adapters started from had no such values


def add_lora(
    model: Link,
    rank: int = 8,
    alpha: float | None = None,
    layers: str | Linear | Collection[str | Linear] | None = None,
    dropout: float = 0.0,
) -> None:
    """Freezes a model, and gives its linear layers adapters, which are trained in their place.

    A layer then computes with ``W + alpha / rank * lora_B @ lora_A``, where ``lora_A`` is
    (rank, inputs) and ``lora_B``, (outputs, rank), starts at zero. A head from ``num_classes`` or
    ``replace_head`` has learned nothing yet, so it stays trainable and gets no adapter.

    Args:
        model: Any link that is or holds ``L.Linear`` layers.
        rank: The size of the adapters.
        alpha: The default is ``rank``.
        layers: The layers, or the ends of their paths, such as ``["query", "mlp/up"]``. The
            default is all.
        dropout: The ratio of dropout on an adapter's input.

    >>> model = nnkit.Sequential(L.Linear(100, 100), F.relu, L.Linear(100, 10))
    >>> nnkit.models.add_lora(model, rank=2, layers="0")
    >>> model.count_params(trainable=True)
    400
    """
    op = "add_lora"
    rank, dropout = integer(op, "rank", rank, minimum=1), fraction(op, "dropout", dropout)
    scale = 1.0 if alpha is None else real(op, "alpha", alpha, above=0, finite=True) / rank
    chosen = _chosen(op, model, layers)
    for path, layer in chosen.items():
        if layer.lora_A is not None:
            raise ValueError(f"{op}: {path} has an adapter already. Call merge_lora first.")
        if not layer.W.is_initialized:
            raise ValueError(f"{op}: {path} has no weights yet. Load them, or call the model once.")
    _note_base(model)
    for layer in dict.fromkeys(chosen.values()):
        _attach(layer, rank, scale, dropout)
    _freeze_all_but(model, _new_params(model))


def _new_params(model: Link) -> list[Parameter]:
    return [p for x in model.links() if isinstance(x, Linear) and x._is_new for p in x.params()]


def _checksum(param: Parameter) -> int:
    return checksum(HOST.send(param.array))


def _note_base(model: Link) -> None:
    """Lets ``_has_changed`` tell later which weights the adapters' file must hold too."""
    new = set(_new_params(model))
    for param in model.params(include_uninit=False):
        if param not in new and param.name not in _ATTRIBUTES and "_base" not in vars(param):
            vars(param)["_base"] = _checksum(param)


def _has_changed(param: Parameter) -> bool:
    return "_base" not in vars(param) or vars(param)["_base"] != _checksum(param)


def _linear_layers(op: str, model: Link) -> dict[str, Linear]:
    if not isinstance(model, Link):
        raise TypeError(must_be(op, "model", "a link", model))
    return {path: link for path, link in model.namedlinks() if isinstance(link, Linear)}


def _chosen(op: str, model: Link, wanted: Any) -> dict[str, Linear]:
    layers, chosen = _linear_layers(op, model), {}
    if wanted is None:
        chosen = {path: layer for path, layer in layers.items() if not layer._is_new}
    for each in [wanted] if isinstance(wanted, str | Link) else wanted or ():
        end = f"/{each.strip('/')}" if isinstance(each, str) else ()
        found = {path: x for path, x in layers.items() if x is each or path.endswith(end)}
        if not found:
            names = sorted({path.rpartition("/")[2] for path in layers})
            raise ValueError(f"{op}: {each!r} is none of the linear layers, which are {names}.")
        chosen |= found
    if not chosen:
        raise ValueError(f"{op}: there is no L.Linear to adapt.")
    return chosen


def _attach(layer: Linear, rank: int, scale: float, dropout: float = 0.0) -> None:
    (outputs, inputs), dtype = layer.W.shape, layer.W.dtype
    layer.add_param("lora_A", (rank, inputs), dtype, LeCunUniform(3**-0.5))
    layer.add_param("lora_B", (outputs, rank), dtype, 0.0)
    layer.add_persistent("lora_scale", scale)
    layer.add_persistent("lora_dropout", dropout)
    layer.to_device(layer.W.device)


def _detach(layer: Linear) -> None:
    for name in _ATTRIBUTES:
        delattr(layer, name)


def _freeze_all_but(model: Link, params: Collection[Parameter]) -> None:
    model.disable_update()
    for param in *params, *(param for param in model.params() if param.name in _ATTRIBUTES):
        param.requires_grad = True


def _adapted(op: str, model: Link) -> list[Linear]:
    layers = [x for x in dict.fromkeys(_linear_layers(op, model).values()) if x.lora_A is not None]
    if not layers:
        raise ValueError(f"{op}: the model has no adapters. Call add_lora or load_lora first.")
    return layers


def save_lora(path: File, model: Link) -> None:
    """Saves, as safetensors, all that has changed since the model first got adapters.

    That is the adapters, a new head, batch norm's statistics, and any other weights that were
    trained or merged.
    """
    _adapted("save_lora", model)
    kept = set(filter(_has_changed, set(model.params(include_uninit=False))))
    left_out = [key[1:] for key, param in model.namedparams() if param not in kept]
    save_safetensors(path, model, dict.fromkeys(left_out))


def load_lora(path: File, model: Link) -> None:
    """Loads what ``save_lora`` saved, wholly or not at all. Layers that lack an adapter get one.

    The model must have the weights that the adapters were trained on. It is left as from
    ``add_lora``, so training can go on.
    """
    layers = {f"{path}/".lstrip("/"): x for path, x in _linear_layers("load_lora", model).items()}
    with open_safetensors(path) as contents:
        shapes = {key: stored.shape for key, stored in contents.items() if stored}
    ranks = {
        k.removesuffix("lora_A"): s[0] for k, s in shapes.items() if k.endswith("lora_A") and s
    }
    if not ranks:
        raise ValueError(f"load_lora: {path} holds no adapters from save_lora.")
    have = {name for name, layer in layers.items() if layer.lora_A is not None}
    own = {key[1:]: param for key, param in model.namedparams(include_uninit=False)}
    changed = [
        k for k, p in own.items() if k not in shapes and "_base" in vars(p) and _has_changed(p)
    ]
    if faults := [
        *listed("Changed here, but not in the file", changed),
        *listed("No such linear layers", sorted(ranks.keys() - layers.keys())),
        *listed("Adapters that the file lacks", sorted(have - ranks.keys())),
        *listed("No weights yet", [k for k, x in layers.items() if not x.W.is_initialized]),
    ]:
        raise _mismatch(path, faults)
    _note_base(model)
    new = {layers[name]: rank for name, rank in ranks.items() if name not in have}
    for layer, rank in new.items():
        _attach(layer, rank, 1.0)
    try:
        keys = values_of(model)
        skipped = [k for k in keys if k not in shapes and k.rpartition("/")[2] not in _ATTRIBUTES]
        load_safetensors(path, model, dict.fromkeys(skipped))
    except BaseException as error:
        for layer in new:
            _detach(layer)
        if isinstance(error, MismatchError):
            raise _mismatch(path, str(error).splitlines()[1:-1]) from None
        raise
    _freeze_all_but(model, [own[key] for key in own.keys() & shapes] + _new_params(model))


def _mismatch(path: File, faults: list[str]) -> MismatchError:
    advice = "Make the model anew as it was for training, with the same num_classes."
    title = f"load_lora: {path} does not fit the model."
    return MismatchError("\n".join([title, *faults, advice]))


def merge_lora(model: Link) -> None:
    """Adds each adapter to its layer's weights and removes it, so that it costs no more time.

    The model stays frozen, until ``enable_update``.
    """
    for layer in _adapted("merge_lora", model):
        with no_backprop_mode():
            merged = layer.W + layer.lora_scale * matmul(layer.lora_B, layer.lora_A)
        # A new parameter, since the old one may serve another layer too, such as an embedding.
        was_frozen = not layer.W.requires_grad
        _detach(layer)
        with layer.init_scope():
            layer.W = Parameter(merged.array)
        layer.W._freeze(was_frozen)
        vars(layer.W)["_base"] = _NEW
