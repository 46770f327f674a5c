import pytest

from nnkit.datasets import _sources
from tests.datasets.server import closed_url, serving


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Keeps every test away from the real cache, the system's data sets and the internet."""
    monkeypatch.setattr("nnkit.datasets.cache._root", None)
    monkeypatch.setattr(_sources, "SYSTEM_FOLDER", tmp_path / "system")
    monkeypatch.setenv("NNKIT_DATASET_ROOT", str(tmp_path / "cache"))
    monkeypatch.setenv("NNKIT_DATASET_MIRROR", closed_url())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


@pytest.fixture
def server(cache, monkeypatch):
    with serving() as server:
        monkeypatch.setenv("NNKIT_DATASET_MIRROR", server.url)
        yield server
