"""The cache holds whole, checked files or none."""

import hashlib
import threading
from pathlib import Path

import numpy as np
import pytest

from nnkit import dataset
from nnkit.dataset import download
from tests.dataset.server import closed_url


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_the_root_is_the_setting_else_the_variable_else_at_home(cache, tmp_path, monkeypatch):
    assert dataset.get_dataset_directory("a/b", False) == str(cache / "a/b") and not cache.exists()
    assert Path(dataset.get_dataset_directory("a/b")).is_dir()
    with monkeypatch.context() as patch:
        patch.delenv("NNKIT_DATASET_ROOT")
        assert Path(dataset.get_dataset_root()) == Path.home() / ".cache/nnkit"
    dataset.set_dataset_root(tmp_path)
    assert dataset.get_dataset_root() == str(tmp_path)


def test_a_file_is_downloaded_once(server):
    server.files["/a"] = b"data"
    sha256 = hashlib.sha256(b"data").hexdigest()
    for _ in range(2):
        path = dataset.cached_download(server.url + "/a", sha256=sha256)
        assert Path(path).read_bytes() == b"data"
    assert server.requests == ["/a"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (None, "404"),
        (b"other", "SHA-256"),
        (lambda handler: handler.reply(b"da", 4), "ended after 2 of 4"),
        (lambda handler: handler.wfile.write(b"not HTTP\r\n"), "not HTTP"),
    ],
)
def test_a_failed_download_leaves_nothing(server, cache, reply, message):
    server.files["/a"] = reply
    with pytest.raises(OSError, match=message):
        dataset.cached_download(server.url + "/a", sha256=hashlib.sha256(b"data").hexdigest())
    assert files_in(cache) == []


def test_a_silent_server_times_out(server, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", 0.05)
    done = threading.Event()
    server.files["/a"] = lambda handler: done.wait(30)
    with pytest.raises(OSError, match="timed out"):
        dataset.cached_download(server.url + "/a")
    done.set()


def test_offline_the_message_says_where_the_file_goes():
    url = closed_url() + "/a"
    with pytest.raises(OSError, match="offline") as error:
        dataset.cached_download(url)
    Path(str(error.value).partition("save that file as ")[2][:-1]).write_bytes(b"mine")
    assert Path(dataset.cached_download(url)).read_bytes() == b"mine"


def test_a_file_is_created_whole_and_then_loaded(cache):
    def fail(path):
        Path(path).write_bytes(b"half")
        raise KeyboardInterrupt

    path = cache / "new" / "x.npy"
    with pytest.raises(KeyboardInterrupt):
        dataset.cache_or_load_file(path, fail, np.load)
    with pytest.raises(FileNotFoundError, match="wrote nothing"):
        dataset.cache_or_load_file(path, str, np.load)
    assert files_in(cache) == []
    assert dataset.cache_or_load_file(path, lambda p: np.save(p, 7) or "made", np.load) == "made"
    assert dataset.cache_or_load_file(path, fail, np.load) == 7
    assert files_in(cache) == [path]
