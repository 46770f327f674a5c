"""The list of hooks that an optimizer and each of its rules keep."""

from __future__ import annotations

from collections.abc import Callable

from nnkit._base.numbers import choice


class Hookable:
    """Keeps the hooks that run before and after an update."""

    # Replaced, never changed in place: a hook may remove itself while the hooks run.
    _hooks: dict[str, tuple[str, Callable[..., None]]] = {}

    def add_hook(
        self, hook: Callable[..., None], name: str | None = None, timing: str = "auto"
    ) -> None:
        """Adds a function to call at each update, after those added before.

        An optimizer calls ``hook(optimizer)``. A rule calls ``hook(rule, param)``, and so does an
        optimizer, for each parameter that it updates, if ``hook.call_for_each_param`` is true.

        Args:
            hook: The function.
            name: A name for ``remove_hook``. The default is ``hook.name`` or ``hook.__name__``.
            timing: ``"pre"`` or ``"post"``. ``"auto"`` is ``hook.timing``, or else ``"pre"``.
        """
        if not callable(hook):
            raise TypeError(f"add_hook: the hook must be callable, got {type(hook).__name__}.")
        if timing == "auto":
            timing = getattr(hook, "timing", "pre")
        choice("add_hook", "timing", timing, ("pre", "post"), "Or pass 'auto'.")
        if name is None:
            name = getattr(hook, "name", None) or getattr(hook, "__name__", type(hook).__name__)
        if name in self._hooks:
            raise KeyError(f"add_hook: there already is a hook named {name}. Pass another name.")
        self._hooks = {**self._hooks, str(name): (timing, hook)}

    def remove_hook(self, name: str) -> None:
        """Removes the hook called ``name``."""
        if name not in self._hooks:
            raise KeyError(f"remove_hook: no hook is named {name}, only {list(self._hooks)}.")
        self._hooks = {key: entry for key, entry in self._hooks.items() if key != name}

    def _hooks_at(self, timing: str) -> list[Callable[..., None]]:
        return [hook for when, hook in self._hooks.values() if when == timing]
