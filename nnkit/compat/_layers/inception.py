"""The Inception modules: parallel convolutions and a pooling, joined along the channels."""

from typing import Any

from nnkit import functions as F
from nnkit import links as L
from nnkit._base.configuration import config, get_dtype, using_config
from nnkit._base.numbers import must_be
from nnkit.compat._registry import provides
from nnkit.core import Chain, Variable
from nnkit.functions._op import Operand


class Unsupported(NotImplementedError, ValueError):
    """A choice that does not exist."""


@provides("links.Inception", "functions.Inception")
class Inception(Chain):
    """GoogLeNet's module: (N, C, H, W) -> (N, out1 + out3 + out5 + proj_pool, H, W)."""

    def __init__(
        self,
        in_channels: int | None,
        out1: int,
        proj3: int,
        out3: int,
        proj5: int,
        out5: int,
        proj_pool: int,
        conv_init: Any = None,
        bias_init: Any = None,
    ) -> None:
        super().__init__()
        initial = {"initialW": conv_init, "initial_bias": bias_init}
        with self.init_scope():
            self.conv1 = L.Convolution2D(in_channels, out1, 1, **initial)
            self.proj3 = L.Convolution2D(in_channels, proj3, 1, **initial)
            self.conv3 = L.Convolution2D(proj3, out3, 3, pad=1, **initial)
            self.proj5 = L.Convolution2D(in_channels, proj5, 1, **initial)
            self.conv5 = L.Convolution2D(proj5, out5, 5, pad=2, **initial)
            self.projp = L.Convolution2D(in_channels, proj_pool, 1, **initial)

    def forward(self, x: Operand) -> Variable:
        branches = [
            self.conv1(x),
            self.conv3(F.relu(self.proj3(x))),
            self.conv5(F.relu(self.proj5(x))),
            self.projp(F.max_pooling_2d(x, 3, stride=1, pad=1)),
        ]
        return F.relu(F.concat(branches))


@provides("links.InceptionBN", "functions.InceptionBN")
class InceptionBN(Chain):
    """The module with batch normalization, and two 3 x 3 convolutions for the 5 x 5 one."""

    def __init__(
        self,
        in_channels: int | None,
        out1: int,
        proj3: int,
        out3: int,
        proj33: int,
        out33: int,
        pooltype: str,
        proj_pool: int | None = None,
        stride: int = 1,
        conv_init: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if pooltype not in ("max", "avg"):
            raise Unsupported(must_be("InceptionBN", "pooltype", "'max' or 'avg'", pooltype))
        if out1 > 0 and (stride != 1 or proj_pool is None):
            raise ValueError("InceptionBN: out1 > 0 needs stride=1 and a proj_pool.")
        self.out1, self.proj_pool, self.stride, self.pooltype = out1, proj_pool, stride, pooltype

        def add(name: str, *sizes: Any) -> None:
            setattr(self, name, L.Convolution2D(*sizes, nobias=True, initialW=conv_init))
            setattr(self, name + "n", L.BatchNormalization(sizes[1]))

        with self.init_scope(), using_config("dtype", get_dtype(dtype)):
            add("proj3", in_channels, proj3, 1)
            add("conv3", proj3, out3, 3, stride, 1)
            add("proj33", in_channels, proj33, 1)
            add("conv33a", proj33, out33, 3, 1, 1)
            add("conv33b", out33, out33, 3, stride, 1)
            if out1 > 0:
                add("conv1", in_channels, out1, 1)
            if proj_pool is not None:
                add("poolp", in_channels, proj_pool, 1)

    def _through(self, x: Operand, *names: str) -> Operand:
        for name in names:
            x = F.relu(self[name + "n"](self[name](x)))
        return x

    def forward(self, x: Operand, test: bool | None = None) -> Variable:
        if self.pooltype == "max":
            pooled = F.max_pooling_2d(x, 3, self.stride, 1, cover_all=False)
        else:
            pooled = F.average_pooling_2d(x, 3, self.stride, 1)
        with using_config("train", config.train if test is None else not test):
            branches = [self._through(x, "conv1")] if self.out1 > 0 else []
            branches += [
                self._through(x, "proj3", "conv3"),
                self._through(x, "proj33", "conv33a", "conv33b"),
                pooled if self.proj_pool is None else self._through(pooled, "poolp"),
            ]
        return F.concat(branches)
