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
    "chainer.links.TheanoFunction": "write it as a FunctionNode",
}


def instead_of(dotted: str) -> str | None:
    while dotted and dotted not in _INSTEAD:
        dotted = dotted.rpartition(".")[0]
    return _INSTEAD.get(dotted)
