"""What the models share: stages that can be frozen, and a head that can be replaced."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import nnkit.functions as F
from nnkit._base.arrays import Array
from nnkit._base.configuration import using_config
from nnkit._base.numbers import integer
from nnkit.core import Chain, ChainList, Link, Variable
from nnkit.core.function_node import no_backprop_mode
from nnkit.core.observers import observers
from nnkit.core.serializer import AbstractSerializer
from nnkit.functions._op import Operand
from nnkit.links import Linear
from nnkit.models._layers import put_new_head
from nnkit.models._preprocessing import imagenet_preprocessing, serialize_preprocessing

__all__ = ["ImageClassifier"]


class ImageClassifier(Chain):
    """A backbone and a linear head. It maps images (N, 3, H, W) to scores (N, classes).

    To make one from links of your own, construct it and then call ``replace_head``.

    Args:
        stages: The links that turn images into a feature map, one after another.
        neck: The link that turns that map into vectors (N, width). It is frozen whenever the last
            stage is.
        width: The length of those vectors.
        dropout: The ratio of dropout before the head.

    Attributes:
        stages: A ``ChainList``.
        neck: As given.
        head: An ``L.Linear``, or None if the weights had none. The model then returns ``features``.
        classes: The names of the classes, if ``from_pretrained`` found them, or None.
        preprocess: The transform that the weights expect, for an RGB image (3, H, W) from 0 to 1:
            a ``Compose`` of ``Resize``, ``CenterCrop`` and ``Normalize``. It is saved and loaded
            with the weights.
    """

    head: Linear | None = None
    classes: list[str] | None = None

    def __init__(
        self, stages: Sequence[Link], neck: Link, width: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        with self.init_scope():
            self.stages = ChainList(*stages)
            self.neck = neck
        self.dropout = dropout
        self.preprocess = imagenet_preprocessing()
        self._width = width
        self._frozen_stages = 0

    @property
    def num_classes(self) -> int | None:
        """The number of classes that ``head`` tells apart, or None."""
        return None if self.head is None else self.head.out_size

    def replace_head(self, num_classes: int) -> None:
        """Puts in a new, untrained head, on the model's device."""
        put_new_head(self, self._width, num_classes)

    def freeze_backbone(self, except_last: int = 0) -> None:
        """Freezes all but the head and the last ``except_last`` stages, which it unfreezes.

        A frozen stage runs as in evaluation, so its batch-norm statistics stay too. It records no
        graph: the backward pass stops short of it, and the images get no gradient.
        """
        op, count = "freeze_backbone", len(self.stages)
        integer(op, "except_last", except_last, 0, count, hint=f"There are {count} stages.")
        self._frozen_stages = count - except_last
        for index, link in [*enumerate(self.stages), (count - 1, self.neck)]:
            if index < self._frozen_stages:
                link.disable_update()
            else:
                link.enable_update()

    def unfreeze_backbone(self) -> None:
        """Undoes ``freeze_backbone``."""
        self.freeze_backbone(except_last=len(self.stages))

    def serialize(self, serializer: AbstractSerializer) -> None:
        super().serialize(serializer)
        self.preprocess = serialize_preprocessing(serializer, self.preprocess)

    def _run(self, index: int, link: Link, x: Operand) -> Variable:
        # The user may have called enable_update on a stage since it was frozen.
        if index >= self._frozen_stages or not all(p._frozen for p in self.stages[index].params()):
            return link(x)
        with using_config("train", False):
            if any(observer.wants_gradients for observer in observers()):
                return link(x)
            with no_backprop_mode():
                y = link(x)
        y.requires_grad = False  # or the next layer would compute a gradient for it
        return y

    def features(self, x: Operand) -> Variable:
        """Returns the last stage's map: (N, 3, H, W) -> about (N, channels, H / 32, W / 32).

        A transformer's is (N, 1 + patches, channels).
        """
        h: Any = x
        for index, stage in enumerate(self.stages):
            h = self._run(index, stage, h)
        return h

    def embed(self, x: Operand) -> Variable:
        """Returns the vectors that the head reads: (N, 3, H, W) -> (N, width)."""
        return self._run(len(self.stages) - 1, self.neck, self.features(x))

    def forward(self, x: Operand) -> Variable:
        """Returns scores before softmax: (N, 3, H, W) -> (N, classes)."""
        if self.head is None:
            return self.features(x)
        h = self.embed(x)
        return self.head(F.dropout(h, self.dropout) if self.dropout else h)

    def predict(self, images: Iterable[np.ndarray]) -> Array:
        """Returns probabilities (N, classes) for RGB images (3, H, W) from 0 to 1, of any sizes.

        It applies ``preprocess``, and runs the model compiled, in evaluation mode. Each call
        compares the weights with those that were compiled, and compiles again if any differ.
        ``nnkit.compile_inference`` saves that time where they no longer change.
        """
        from nnkit._graph.following import up_to_date

        if self.head is None:
            raise TypeError(f"{type(self).__name__}.predict: there is no head. Use embed.")
        images = list(images)
        if not images or any(np.ndim(image) != 3 for image in images):
            raise ValueError(
                f"{type(self).__name__}.predict: needs one or more images (3, H, W), got shapes "
                f"{[np.shape(image) for image in images[:3]]}. For one image, pass [image]."
            )
        x = np.stack([self.preprocess(image) for image in images], dtype=self.head.W.dtype)
        return F.softmax(up_to_date(self)(self.device.send(x))).array
