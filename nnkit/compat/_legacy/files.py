"""Files with keys that the object lacks, or without keys that Chainer added later."""

import copy
from typing import Any

from nnkit.compat._members import add
from nnkit.compat._registry import patches
from nnkit.links import BatchNormalization
from nnkit.optimizers._optimizer import GradientMethod
from nnkit.optimizers._rule import UpdateRule
from nnkit.serializers._loading import Loader

add(Loader, _extra_keys_only_warn=True)


def _excusing(owner: type, key: str) -> None:
    """Lets ``owner`` load a file without ``key``, and keep the value that it has."""

    @patches(owner, "serialize")
    def replace(original: Any) -> Any:
        def serialize(self: Any, serializer: Any) -> None:
            if isinstance(serializer, Loader) and key not in serializer:
                serializer = copy.copy(serializer)
                serializer.ignore_names = [*serializer.ignore_names, serializer._full(key)]
            original(self, serializer)

        return serialize


_excusing(BatchNormalization, "N")
_excusing(UpdateRule, "t")


@patches(GradientMethod, "_rule_to_serialize")
def _starting_from_the_optimizers_count(original: Any) -> Any:
    """Chainer 1 saved one ``t`` for all parameters, and Adam's step size depends on it."""

    def _rule_to_serialize(self: GradientMethod, param: Any, serializer: Any) -> Any:
        rule = original(self, param, serializer)
        if isinstance(serializer, Loader) and serializer.strict:
            rule.t = self.t
        return rule

    return _rule_to_serialize
