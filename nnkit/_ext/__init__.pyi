from typing import Any

def __getattr__(name: str) -> Any: ...  # the compiled modules, which check their own arguments
