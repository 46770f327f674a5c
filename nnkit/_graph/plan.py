"""A trace, made ready to run again on other values of the same shapes."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array
from nnkit._base.configuration import using_config
from nnkit._base.devices import copy_of
from nnkit._base.faults import raise_found
from nnkit._graph import bands, rules
from nnkit._graph.arena import Action, Step, arrays_in, bound
from nnkit._graph.lowering import Lowering, c_order, channels_last, order_of
from nnkit._graph.passes import optimized, users_of
from nnkit._graph.trace import Op, Value, unshared
from nnkit._graph.trees import mapped
from nnkit._kernels.cpu import planned
from nnkit._kernels.cpu.frozen import whole_of
from nnkit.core.function_node import no_backprop_mode


def call_op(op: Op, operands: Sequence[Array]) -> list[Array] | None:
    """Applies an op to arrays for its ``operands``. Returns None if it gives other shapes now."""
    arrays, function = dict(zip(op.operands, operands)), unshared(op.function)
    settings = mapped(lambda x: arrays[x] if isinstance(x, Value) else x, vars(function))
    vars(function).update(settings)
    with using_config("train", False), no_backprop_mode():
        results = [y.array for y in function.apply(tuple(operands[: len(op.inputs)]))]
    is_alike = [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in op.outputs]
    return results if is_alike else None


class Plan:
    """Runs fused ops one by one, on any device.

    Args:
        ops: Those of a trace. A value with ``data`` is a constant, which must never change.
        inputs: The values that ``run`` gets arrays for.
        outputs: Those that it returns.

    Attributes:
        arena_bytes: The memory that the plan keeps for each thread that has run it at once.
    """

    arena_bytes = 0

    def __init__(self, ops: list[Op], inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self.ops = optimized(ops, outputs, isinstance(self, NativePlan))
        self.inputs, self.outputs = inputs, outputs
        self.last_reader = {x: op for op in self.ops for x in op.operands} | dict.fromkeys(outputs)

    def run(self, arrays: Sequence[Array]) -> list[Array] | None:
        """Returns new arrays, or None for values that only the model itself can deal with, such as
        an id that is out of range. Threads may call this at once."""
        values = dict(zip(self.inputs, arrays))
        for op in self.ops:
            if (results := call_op(op, [values.get(x, x.data) for x in op.operands])) is None:
                return None
            values.update(zip(op.outputs, results))
            for x in op.operands:
                if self.last_reader[x] is op:
                    values.pop(x, None)
        raise_found()
        return [copy_of(values.get(y, y.data)) for y in self.outputs]

    def __str__(self) -> str:
        rows = [(op.function.label, op.outputs[0].shape, "") for op in self.ops]
        return _table(f"{len(rows)} steps, each called from Python", rows)


def _table(title: str, rows: list[tuple]) -> str:
    width = max((len(str(shape)) for _, shape, _ in rows), default=0)
    lines = [
        f"{i:>4}  {shape!s:<{width}}  {label}{note}"
        for i, (label, shape, note) in enumerate(rows, 1)
    ]
    return "\n".join([title, *lines])


class _Instance(NamedTuple):
    """A plan on one arena. Each part tells whether it could do its work."""

    inputs: list[np.ndarray]
    parts: list[Callable[[], bool]]
    outputs: list[np.ndarray]


class NativePlan(Plan):
    """A ``Plan`` for the CPU, whose values live in one arena.

    It shelves the arrays that it needs only packed, if their ``id`` is among the ``shelvable``.
    """

    def __init__(
        self,
        ops: list[Op],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        shelvable: Container[int] = (),
    ) -> None:
        super().__init__(ops, inputs, outputs)
        plan, users, done = Lowering(self.ops), users_of(self.ops, outputs), 0
        for x in inputs:
            is_image = any(op and getattr(op.function, "window", None) for op in users[x])
            order = channels_last if is_image and x.ndim > 2 and x.shape[1] > 4 else c_order
            plan.arrays[x] = plan.new(x.shape, x.dtype, order(x.ndim))
        self.given = plan.placed([plan[x] for x in inputs])
        while done < len(self.ops):
            block = bands.block_at(self.ops, done, users) or self.ops[done : done + 1]
            label = ", then ".join(op.function.label for op in block)
            plan.steps.append(step := Step(label, block[-1].outputs[0].shape))
            if len(block) > 1:
                bands.lower_block(plan, block)
            elif not rules.lower(plan, block[0]):
                step.python = _python_step(plan, block[0])
            done += len(block)
        self.results = plan.placed([plan[y] for y in outputs], math.inf)
        self.steps = [step for step in plan.steps if step.actions or step.lanes or step.python]
        self.arena_bytes = plan.lay_out()
        if not any(op.function._runs_user_code for op in self.ops):  # which may read anything
            self._shelve(shelvable)
        self.idle = [self._instance()]

    def _shelve(self, shelvable: Container[int]) -> None:
        """Goes layer by layer, so that the two forms of all weights are never in memory at once."""
        actions = [each for step in self.steps for each in step.all_actions()]
        arrays = arrays_in([*self.results, *(each.arguments for each in actions)])
        reads, layers = Counter(id(whole_of(x)) for x in arrays), defaultdict(list)
        for function, arguments in actions:
            if function is planned.convolve:
                _, _, W, _, _, *settings, _ = arguments
                layers[id(whole_of(W))].append((W, *settings))
        for key, uses in layers.items():
            if key in shelvable and reads[key] == len(uses):
                planned.shelve_weights(uses)

    def _instance(self) -> _Instance:
        arena, schedule = planned.new_arena(self.arena_bytes), planned.Schedule()
        parts = [schedule.run]

        def filled(schedule: planned.Schedule, actions: list[Action]) -> planned.Schedule:
            for function, arguments in actions:
                function(*bound(arguments, arena), schedule)
            return schedule

        for step in self.steps:
            filled(schedule, step.actions)
            if step.lanes:
                schedule.add_lanes(
                    [filled(planned.Schedule(schedule), lane) for lane in step.lanes]
                )
            if step.python:
                schedule = planned.Schedule()
                call = partial(step.python.function, *bound(step.python.arguments, arena))
                parts += call, schedule.run
        return _Instance(bound(self.given, arena), parts, bound(self.results, arena))

    def run(self, arrays: Sequence[Array]) -> list[Array] | None:
        try:
            instance = self.idle.pop()
        except IndexError:
            instance = self._instance()
        try:
            for place, x in zip(instance.inputs, arrays):
                _kernels.assign(place, x)
            if all(part() for part in instance.parts):
                return [_kernels.copy(y) for y in instance.outputs]
            return None
        finally:
            self.idle.append(instance)

    def __str__(self) -> str:
        rows = [
            (
                step.label,
                step.shape,
                " (Python)" * bool(step.python) + " (in bands)" * bool(step.lanes),
            )
            for step in self.steps
        ]
        python = sum(step.python is not None for step in self.steps)
        size = f"{self.arena_bytes / 1e6:.3g} MB"
        return _table(f"{len(rows)} steps, {python} of them Python, in an arena of {size}", rows)


def _python_step(plan: Lowering, op: Op) -> Action:
    operands = [plan[x] for x in op.operands]
    targets = []
    for y in op.outputs:
        like = [x for x in operands if x.ndim == y.ndim]
        targets.append(plan.result(y, order_of(*like) if like else c_order(y.ndim)))
    return plan.action(partial(_run_in_python, op), operands, targets)


def _run_in_python(op: Op, operands: list[np.ndarray], targets: list[np.ndarray]) -> bool:
    if op.function._runs_user_code:  # which may keep its inputs
        operands = [_kernels.copy(x) if x.flags.writeable else x for x in operands]
    results = call_op(op, operands)
    for target, y in zip(targets, results or ()):
        _kernels.assign(target, y)
    return results is not None
