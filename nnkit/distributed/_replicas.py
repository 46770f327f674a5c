"""Compares the ranks' copies of a model, and makes them equal."""

import hashlib
import math
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._base.devices import is_numeric_array
from nnkit._base.seeding import seeded
from nnkit.core import Link, Parameter
from nnkit.distributed import _staging
from nnkit.distributed._channel import Channel, bytes_of


class Form(NamedTuple):
    """What the ranks must agree on about a parameter."""

    shape: Shape | None
    dtype: str
    first_path: str  # another than its own if it is shared


def distinct_params(model: Link) -> dict[str, Parameter]:
    """Returns each parameter once, under its first path."""
    paths: dict[Parameter, str] = {}
    for path, param in model.namedparams():
        paths.setdefault(param, path)
    return {path: param for param, path in paths.items()}


def compare(channel: Channel, model: Link) -> dict[str, list[Shape | None]]:
    """Returns each parameter's shape on each rank, or raises an error if the models differ."""
    first = {param: path for path, param in distinct_params(model).items()}
    mine = {
        path: Form(param.shape if param.is_initialized else None, str(param.dtype), first[param])
        for path, param in model.namedparams()
    }
    models = channel.share(mine, "comparing the models")
    for path in sorted(set().union(*models)):
        if fault := _difference([forms.get(path) for forms in models]):
            raise ValueError(
                f"The ranks' models differ: parameter {path} {fault}. Build the same model on "
                f"every rank."
            )
    return {path: [forms[path].shape for forms in models] for path in first.values()}


def _difference(forms: list[Any]) -> str | None:
    if None in forms:
        owner = next(rank for rank, form in enumerate(forms) if form)
        return f"is on rank {owner}, but is missing on rank {forms.index(None)}"
    for field, verb in ("shape", "has shape"), ("dtype", "is"), ("first_path", "is the same as"):
        known = [(getattr(form, field), rank) for rank, form in enumerate(forms)]
        known = [(value, rank) for value, rank in known if value is not None]
        for value, rank in known[1:]:
            if value != known[0][0]:
                return f"{verb} {known[0][0]} on rank {known[0][1]}, but {value} on rank {rank}"
    return None


def unequal_params(channel: Channel, params: dict[str, Parameter]) -> list[str]:
    """Returns the paths whose values differ between the ranks that have any. Compare first."""
    arrays = _staging.on_host([param.array for param in params.values()])
    mine = [None if a is None else hashlib.sha256(bytes_of(a).data).digest() for a in arrays]
    digests = zip(*channel.share(mine, "comparing the parameters"), strict=True)
    return [path for path, row in zip(params, digests, strict=True) if len(set(row) - {None}) > 1]


def fingerprint(model: Link) -> bytes:
    """Hashes a few elements of each parameter: cheap enough to compare at every step."""
    arrays = [param.array for param in model.params(include_uninit=False)]
    elements = _staging.on_host([array.ravel()[:: array.size // 8 + 1] for array in arrays])
    return hashlib.sha256(b"".join(part.tobytes() for part in elements)).digest()


def drawing_alike(channel: Channel) -> AbstractContextManager[None]:
    """Gives all ranks one random stream for a while, so that a hook adds the same noise on each."""
    return seeded(channel.begin("the optimizer's hooks", np.random.randint(2**31))[0])


def copy_params(channel: Channel, params: dict[str, Parameter], shapes: dict[str, list]) -> None:
    """Gives each parameter the values of the first rank on which it has a shape."""
    groups: dict[tuple[int, np.dtype], list[tuple[Parameter, Shape]]] = {}
    for path, param in params.items():
        for root, shape in enumerate(shapes[path]):
            if shape is not None:
                groups.setdefault((root, param.dtype), []).append((param, shape))
                break
    for (root, dtype), group in groups.items():
        if channel.rank == root:
            arrays = _staging.on_host([param.array for param, _ in group])
            channel.broadcast(np.concatenate([array.ravel() for array in arrays]), root)
            continue
        flat = np.empty(sum(math.prod(shape) for _, shape in group), dtype)
        channel.broadcast(flat, root)
        for param, shape in group:
            if not param.is_initialized:
                with param.device.create_context():
                    param.array = param.xp.empty(shape, dtype)
        values = _staging.views_of(flat, [shape for _, shape in group])
        _staging.write([param.array for param, _ in group], values)


def copy_persistents(channel: Channel, model: Link) -> None:
    """Gives all ranks rank 0's persistent values, save those that it has yet to make."""
    places = {
        f"{path.rstrip('/')}/{name}": (link, name)
        for path, link in model.namedlinks()
        for name in sorted(link._persistent)
    }
    mine = [getattr(link, name) for link, name in places.values()]
    sent = _staging.on_host(mine) if channel.rank == 0 else None
    shared = channel.share((list(places), sent), "copying the persistent values")
    for rank, (paths, _) in enumerate(shared):
        for path in sorted(set(paths) ^ set(shared[0][0])):
            raise ValueError(
                f"The ranks' models differ: only one of ranks 0 and {rank} has the persistent "
                f"value {path}. Build the same model on every rank."
            )
    if channel.rank == 0:
        return
    targets, sources = [], []
    for (link, name), old, new in zip(places.values(), mine, shared[0][1], strict=True):
        if not is_numeric_array(new):
            if new is not None:
                setattr(link, name, new)
        elif is_numeric_array(old) and (old.shape, old.dtype) == (new.shape, new.dtype):
            targets.append(old)
            sources.append(new)
        else:
            setattr(link, name, link.device.send(new))
    _staging.write(targets, sources)


def synchronize(channel: Channel, model: Link) -> None:
    """Checks that the models agree, and gives all ranks rank 0's values."""
    if channel.size > 1:
        copy_params(channel, distinct_params(model), compare(channel, model))
        copy_persistents(channel, model)
