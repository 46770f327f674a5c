"""``extensions.util``, on which programs build progress bars of their own."""

import sys
import time
from collections import deque
from typing import Any

from nnkit.compat._registry import provides


@provides("training.extensions.util.set_console_cursor_position")
def set_console_cursor_position(x: int, y: int) -> None:
    """Moves the cursor right by ``x`` and down by ``y``."""
    for steps, letters in (x, "CD"), (y, "BA"):
        if steps:
            sys.stdout.write(f"\033[{abs(steps)}{letters[steps < 0]}")


@provides("training.extensions.util.erase_console")
def erase_console(x: int, y: int, mode: int = 0) -> None:
    """Erases the screen after the cursor (mode 0), before it (1), or all of it (2)."""
    sys.stdout.write(f"\033[{mode}J")


@provides("training.extensions.util.ProgressBar")
class ProgressBar:
    """Shows what a subclass's ``get_lines`` returns, each time in the same place."""

    def __init__(self, bar_length: int | None = None, out: Any = None) -> None:
        self._bar_length = 50 if bar_length is None else bar_length
        self._out = sys.stdout if out is None else out
        self._recent_timing: deque[tuple[float, float, float]] = deque(maxlen=100)

    def get_lines(self) -> list[str]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lines.")

    def update_speed(self, iteration: int, epoch_detail: float) -> tuple[float, float]:
        """Returns the recent iterations and epochs per second."""
        self._recent_timing.append(now := (iteration, epoch_detail, time.perf_counter()))
        steps, epochs, seconds = (b - a for a, b in zip(self._recent_timing[0], now))
        return (steps / seconds, epochs / seconds) if seconds else (float("inf"), float("inf"))

    def update(self) -> None:
        self.erase_console()
        lines = self.get_lines()
        self._out.write("".join(lines))
        self.move_cursor_up(len(lines))
        self.flush()

    def close(self) -> None:
        self.erase_console()
        self.flush()

    def erase_console(self) -> None:
        self._out.write("\033[J")

    def move_cursor_up(self, n: int) -> None:
        self._out.write(f"\033[{n}A")

    def flush(self) -> None:
        if hasattr(self._out, "flush"):
            self._out.flush()
