"""What to use in place of the parts of Chainer that nnkit lacks."""

_BY_HAND = "write it as a Link or a FunctionNode"

# By dotted name. An entry also covers all that lies below it.
_INSTEAD = {
    "chainerx": "use NumPy or CuPy arrays",
    "chainermn": "train in one process, on one device",
    "chainer.FunctionHook": "use nnkit.profile to time functions",
    "chainer.function_hook": "use nnkit.profile to time functions",
    "chainer.function_hooks": "use nnkit.profile to time functions",
    "chainer.LinkHook": "override the link's forward method",
    "chainer.link_hook": "override the link's forward method",
    "chainer.link_hooks": "override the link's forward method",
    "chainer._get_link_hooks": "override the link's forward method",
    "chainer.static_graph": "remove the decorator",
    "chainer.static_code": "remove the decorator",
    "chainer.graph_optimizations": "remove the decorator",
    "chainer.memory_layouts": "leave it out, as nnkit picks the memory order itself",
    "chainer.backends.intel64": "use NumPy arrays, which nnkit's CPU kernels take",
    "chainer.backend.Intel64Device": "use chainer.get_device('@numpy')",
    "chainer.backend.ChainerxDevice": "use chainer.get_device('@numpy') or '@cupy:0'",
    "chainer.cuda.zeros": "use cupy.zeros",
    "chainer.iterators.DaliIterator": "use chainer.iterators.MultiprocessIterator",
    "chainer.dataset.TabularDataset": "use chainer.datasets.TupleDataset or DictDataset",
    "chainer.dataset.tabular": "use chainer.datasets.TupleDataset or DictDataset",
    "chainer.functions.connection.convolution_2d.Convolution2DFunction": (
        "call chainer.functions.convolution_2d"
    ),
    "chainer.functions.pooling.pooling_2d.Pooling2D": (
        "call chainer.functions.max_pooling_2d or average_pooling_2d"
    ),
    "chainer.links.TheanoFunction": _BY_HAND,
    "chainer.links.theano": _BY_HAND,
}


def instead_of(dotted: str) -> str | None:
    while dotted and dotted not in _INSTEAD:
        dotted = dotted.rpartition(".")[0]
    return _INSTEAD.get(dotted)
