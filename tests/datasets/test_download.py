"""The cache holds whole, checked files or none."""

import hashlib
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from nnkit import dataset
from nnkit.datasets import _download
from nnkit.datasets._download import Partial
from tests.datasets.server import closed_url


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
    monkeypatch.setattr(_download, "TIMEOUT", 0.05)
    done = threading.Event()
    server.files["/a"] = lambda handler: done.wait(30)
    with pytest.raises(OSError, match="timed out"):
        dataset.cached_download(server.url + "/a")
    done.set()


OLD, NEW = b"0123456789", b"abcdefghij"
YESTERYEAR = "Mon, 01 Jan 2001 00:00:00 GMT"


class Flaky:
    """Answers each request by the next turn: the file, its headers, and how much of it arrives."""

    def __init__(self, *turns, stalls=False, ranges=True):
        self.turns, self.stalls, self.ranges, self.starts = list(turns), stalls, ranges, []

    def __call__(self, handler):
        body, headers, count = self.turns.pop(0)
        start = int(handler.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        self.starts.append(start)
        start *= self.ranges
        if start >= len(body):
            return handler.send_error(416)
        handler.send_response_only(206 if start else 200)
        if start:
            handler.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        usual = {"Content-Length": len(body) - start, "Date": handler.date_time_string()}
        for name, value in (usual | headers).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body[start:][:count])
        if self.stalls:
            handler.rfile.read(1)  # until the client hangs up


def downloaded(server, flaky, expected=None):
    server.files["/a"] = flaky
    sha256 = expected and hashlib.sha256(expected).hexdigest()
    return Path(dataset.cached_download(server.url + "/a", sha256=sha256)).read_bytes()


@pytest.mark.parametrize("stalls", [False, True])
@pytest.mark.parametrize(
    "headers, checked", [({"ETag": '"1"'}, None), ({"Last-Modified": YESTERYEAR}, None), ({}, OLD)]
)
def test_a_download_goes_on_where_it_stopped(server, cache, monkeypatch, headers, checked, stalls):
    monkeypatch.setattr(_download, "TIMEOUT", 0.5)
    flaky = Flaky((OLD, headers, 3), (OLD, headers, None), stalls=stalls)
    assert downloaded(server, flaky, checked) == OLD
    assert flaky.starts == [0, 3] and len(files_in(cache)) == 1


def test_a_later_call_goes_on_too(server, cache):
    flaky = Flaky(*((OLD, {"ETag": '"1"'}, count) for count in (3, 2, 0, None)))
    with pytest.raises(OSError, match="ended after 5 of 10"):
        downloaded(server, flaky)
    assert downloaded(server, flaky) == OLD
    assert flaky.starts == [0, 3, 5, 5] and len(files_in(cache)) == 1


def test_a_killed_download_goes_on_and_a_living_one_is_left_alone(server, cache):
    flaky = server.files["/a"] = Flaky((OLD, {"ETag": '"1"'}, 3), (OLD, {"ETag": '"1"'}, None))
    flaky.stalls = True
    program = f"import nnkit; nnkit.dataset.cached_download('{server.url}/a')"
    with subprocess.Popen([sys.executable, "-c", program]) as child:
        try:
            while child.poll() is None and not (held := list(cache.rglob("*[!.].resume"))):
                time.sleep(0.01)
            while child.poll() is None and held[0].stat().st_size < 3:
                time.sleep(0.01)
            with Partial(held[0].with_name(held[0].name.split(".")[1])) as other:
                assert other.size == 0
        finally:
            child.kill()
    assert downloaded(server, flaky) == OLD and flaky.starts == [0, 3]


@pytest.mark.parametrize(
    "before, after, new, checked",
    [
        ({"ETag": '"1"'}, {"ETag": '"2"'}, NEW, None),
        ({"ETag": '"1"'}, {}, NEW, None),
        ({"ETag": '"1"'}, {"ETag": '"2"'}, b"ab", None),
        (
            {"Last-Modified": YESTERYEAR},
            {"Last-Modified": YESTERYEAR.replace("1 ", "2 ")},
            NEW,
            None,
        ),
        ({"Last-Modified": YESTERYEAR}, {"Last-Modified": YESTERYEAR}, NEW * 2, None),
        ({}, {}, NEW, NEW),
    ],
)
def test_a_file_that_has_changed_starts_again(server, before, after, new, checked):
    flaky = Flaky((OLD, before, 3), (new, after, None), (new, after, None))
    assert downloaded(server, flaky, checked) == new
    assert flaky.starts == [0, 3, 0]


@pytest.mark.parametrize(
    "headers", [{}, {"ETag": 'W/"1"'}, {"Last-Modified": YESTERYEAR, "Date": YESTERYEAR}]
)
def test_a_part_that_nothing_vouches_for_is_not_continued(server, cache, headers):
    flaky = Flaky((OLD, headers, 3), (NEW, headers, None))
    with pytest.raises(OSError, match="ended after 3"):
        downloaded(server, flaky)
    assert files_in(cache) == [] and downloaded(server, flaky) == NEW


def test_such_a_part_is_not_continued_after_a_kill_either(server, cache):
    cache.mkdir()
    (cache / ".a.0123abcd..resume").write_bytes(OLD[:3])
    flaky = server.files["/a"] = Flaky((NEW, {}, None))
    _download.fetch(server.url + "/a", cache / "a")
    assert [path.read_bytes() for path in files_in(cache)] == [NEW] and flaky.starts == [0]


def test_a_server_without_ranges_sends_the_whole_file_again(server):
    flaky = Flaky((OLD, {"ETag": '"1"'}, 3), (OLD, {"ETag": '"1"'}, None), ranges=False)
    assert downloaded(server, flaky) == OLD


def test_a_file_url_is_copied(tmp_path):
    (tmp_path / "a").write_bytes(OLD)
    assert Path(dataset.cached_download((tmp_path / "a").as_uri())).read_bytes() == OLD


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


def test_of_two_creators_of_a_folder_the_first_is_kept(cache):
    def make(path, name):
        (Path(path) / name).mkdir(parents=True)

    def slow(path):
        dataset.cache_or_load_file(cache / "x", lambda other: make(other, "first"), None)
        make(path, "second")

    dataset.cache_or_load_file(cache / "x", slow, None)
    assert sorted(cache.rglob("*")) == [cache / "x", cache / "x/first"]
