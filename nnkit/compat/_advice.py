"""What to use in place of the parts of Chainer that nnkit lacks."""

_WHOLE_MODEL = "keep the whole model on every rank, and split the data"

# By dotted name. An entry also covers all that lies below it.
_INSTEAD = {
    "chainerx": "use NumPy or CuPy arrays",
    "chainermn.MultiNodeChainList": _WHOLE_MODEL,
    "chainermn.datasets.create_empty_dataset": _WHOLE_MODEL,
    "chainermn.functions": _WHOLE_MODEL,
    "chainermn.links.MultiNodeChainList": _WHOLE_MODEL,
    "chainermn.links.create_multi_node_n_step_rnn": _WHOLE_MODEL,
    "chainermn.iterators": "use chainermn.scatter_dataset and an ordinary iterator",
    "chainermn.scatter_index": "use chainermn.scatter_dataset(range(n), comm)",
    "chainermn.datasets.scatter_index": "use chainermn.scatter_dataset(range(n), comm)",
    "chainermn.extensions.AllreducePersistent": "use chainermn.links.create_mnbn_model",
    "chainermn.extensions.GenericMultiNodeEvaluator": "use chainermn.create_multi_node_evaluator",
    "chainermn.extensions.MultiNodeEarlyStoppingTrigger": (
        "use chainer.training.triggers.EarlyStoppingTrigger, as rank 0 decides for all"
    ),
    "chainermn.extensions.ObservationAggregator": "report the result of comm.allreduce_obj",
    "chainer.function_hooks": "write a chainer.FunctionHook, or time functions with nnkit.profile",
    "chainer.link_hooks": "write a chainer.LinkHook",
    "chainer.dataset.tabular": "use chainer.datasets.TupleDataset or DictDataset",
    "chainer.links.BatchRenormalization": "use chainer.links.BatchNormalization",
    "chainer.links.BlackOut": "use chainer.links.NegativeSampling",
    "chainer.links.StatefulPeepholeLSTM": "use chainer.links.LSTM",
    "chainer.links.TheanoFunction": "write it as a FunctionNode",
    "chainer.distributions": "write the log-density with chainer.functions",
    "chainer.optimizers.MSVAG": "use chainer.optimizers.Adam",
    "chainer.optimizers.SMORMS3": "use chainer.optimizers.RMSprop",
}


def instead_of(dotted: str) -> str | None:
    while dotted and dotted not in _INSTEAD:
        dotted = dotted.rpartition(".")[0]
    return _INSTEAD.get(dotted)
