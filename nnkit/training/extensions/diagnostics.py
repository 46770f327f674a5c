"""Extensions that help to find out what is wrong with a model."""

from contextlib import ExitStack
from typing import Any

from nnkit._base.configuration import using_config
from nnkit._base.devices import on_device_of
from nnkit._inspect.drawing import build_computational_graph
from nnkit.core import Variable
from nnkit.core.serializer import AbstractSerializer
from nnkit.training.extension import Extension
from nnkit.training.extensions._output import replacing_output
from nnkit.training.trainer import Trainer


class DumpGraph(Extension):
    """Writes the first iteration's graph in Graphviz's language. Later graphs are not kept.

    Args:
        root_name: The name of a reported Variable, such as ``"main/loss"``.
        filename: The default is ``out_name``.
        variable_style: Graphviz attributes for variables, as a dict.
        function_style: The same for functions.
        out_name: An older name for ``filename``.
    """

    default_name = "dump_graph"
    _leader_only = True

    def __init__(
        self,
        root_name: str,
        filename: str | None = None,
        variable_style: Any = None,
        function_style: Any = None,
        *,
        out_name: str = "cg.dot",
    ) -> None:
        self._root_name, self._filename = root_name, filename or out_name
        self._variable_style = "default" if variable_style is None else variable_style
        self._function_style = "default" if function_style is None else function_style
        self._flag_called = False
        self._keeping_graph = ExitStack()

    def trigger(self, trainer: Trainer) -> bool:
        """Fires until the graph is written."""
        return not self._flag_called

    def initialize(self, trainer: Trainer) -> None:
        if not self._flag_called:
            # One scope for all of a trainer's DumpGraphs, which need not end in reverse order.
            first = next(e for e in _dumpers(trainer, self) if not e._flag_called)
            if first is self:
                self._keeping_graph.enter_context(using_config("keep_graph_on_report", True))

    def __call__(self, trainer: Trainer) -> None:
        if self._flag_called:
            return
        root = trainer.observation.get(self._root_name)
        if not isinstance(root, Variable):
            names = [key for key, v in trainer.observation.items() if isinstance(v, Variable)]
            raise KeyError(f"DumpGraph: no Variable is reported as {self._root_name!r}: {names}.")
        graph = build_computational_graph(
            [root], variable_style=self._variable_style, function_style=self._function_style
        )
        with replacing_output(trainer, self._filename) as draft:
            draft.write_text(graph.dump(), encoding="utf-8")
        self._flag_called = True
        dumpers = _dumpers(trainer, self)
        if all(dumper._flag_called for dumper in dumpers):
            for dumper in dumpers:
                dumper.finalize()

    def finalize(self) -> None:
        self._keeping_graph.close()

    def serialize(self, serializer: AbstractSerializer) -> None:
        serializer("_original_flag", False)  # Chainer's layout has it
        self._flag_called = serializer("_flag_called", self._flag_called)


def _dumpers(trainer: Trainer, last: DumpGraph) -> list[DumpGraph]:
    extensions = [entry.extension for entry in trainer._extensions.values()]
    return [*(each for each in extensions if isinstance(each, DumpGraph)), last]


dump_graph = DumpGraph


class FailOnNonNumber(Extension):
    """Raises a RuntimeError if a parameter holds a NaN or an infinity.

    It reads every parameter and waits for the GPU, so a large model is better off with a trigger.
    """

    def __call__(self, trainer: Trainer) -> None:
        for name, optimizer in trainer.updater.get_all_optimizers().items():
            for path, param in optimizer.target.namedparams(include_uninit=False):
                with on_device_of(param.array):
                    if not param.xp.isfinite(param.array).all():
                        raise RuntimeError(
                            f"Training has diverged: {name}{path} holds a NaN or an infinity. "
                            f"Lower the learning rate, or find the op with nnkit.set_debug(True)."
                        )
