from tests.dataset.conftest import cache, server  # noqa: F401
