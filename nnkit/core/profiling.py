"""Where ``nnkit.profile`` meets the code that it times."""

from threading import get_ident
from typing import Any

# The open profile of each thread. While there is none, an op pays only for seeing that.
profiles: dict[int, Any] = {}


def current_profile() -> Any:
    """Returns the profile that is open in this thread, or None."""
    return profiles.get(get_ident())
