"""The insides of Chainer's hooks that programs reach for."""

from nnkit.compat._members import add
from nnkit.compat._registry import provides
from nnkit.core import FunctionNode, Link
from nnkit.core.hooks import LinkCall, open_hooks

for _when in "Pre", "Post":
    provides(f"link_hook._Forward{_when}processCallbackArgs")(LinkCall)
provides("_get_link_hooks")(lambda: open_hooks.link)
provides("get_function_hooks")(lambda: open_hooks.function)

_hooks = property(lambda owner: owner._local_hooks)
add(FunctionNode, local_function_hooks=_hooks)
add(Link, local_link_hooks=_hooks, _n_local_link_hooks=property(lambda x: len(x._local_hooks)))
