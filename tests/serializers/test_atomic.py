"""A save that does not finish leaves the previous file whole."""

import os
import re
import signal

import pytest

from nnkit import links, serializers
from nnkit._base.files import replacing
from tests.kernels.process import run_python

# Past the limit a write fails as on a full disk, or with SIGXFSZ's default action kills.
PROGRAM = """
import resource, signal, sys, nnkit
from nnkit import serializers
model = nnkit.links.Linear(200, 200)
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[3]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
getattr(serializers, "save_" + sys.argv[1])(sys.argv[2], model)
"""


@pytest.mark.parametrize("name", ["npz", "hdf5", "safetensors"])
@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "kill"])
def test_a_save_that_stops_halfway(name, killed, tmp_path):
    save, path = getattr(serializers, f"save_{name}"), tmp_path / "model[1]"
    save(path, links.Linear(1, 1))
    previous = path.read_bytes()
    process = run_python("-Bc", PROGRAM, name, path, "SIG_DFL" if killed else "SIG_IGN")
    assert path.read_bytes() == previous
    if killed:
        assert process.returncode == -signal.SIGXFSZ
        assert list(tmp_path.glob(".*.part/draft/*"))
        save(path, links.Linear(2, 2))
    else:
        assert re.match("OSError.*File too large", process.stderr.splitlines()[-1])
    assert list(tmp_path.iterdir()) == [path]


def test_a_live_draft_is_left_alone(tmp_path):
    with replacing(tmp_path / "a") as first:
        first.write_text("first")
        with replacing(tmp_path / "a") as second:
            second.write_text("second")
    assert (tmp_path / "a").read_text() == "first"


def test_the_file_is_synced_before_it_is_renamed_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "a", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    with replacing(path) as draft:
        draft.write_text("a")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_link_and_the_mode_are_kept(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with replacing(tmp_path / "link") as draft:
        draft.write_text("a")
    assert (tmp_path / "real").read_text() == "a"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "message"), [("no/a", "does not exist"), (".", "a folder"), ("pipe", "a pipe")]
)
def test_a_place_that_cannot_take_a_file(name, message, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match=message), replacing(tmp_path / name):
        pass
