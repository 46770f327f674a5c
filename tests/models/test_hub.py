"""Fetching by id, with the real huggingface_hub and a server of our own."""

import hashlib
import http.server
import json
import socket
import threading

import pytest

from tests.kernels.process import output_of

COMMIT = "1" * 40
# Prints, for each argument, the size that the model resizes to, or the error.
PROGRAM = """
import json, os, sys, time, nnkit
time.sleep = lambda seconds: None  # the client waits between its retries
os.chdir(sys.argv[1])
for weights in sys.argv[2:]:
    try:
        print(nnkit.models.resnet18(weights).preprocess.transforms[0].size)
    except OSError as error:
        print(json.dumps(str(error)))
"""


@pytest.fixture
def hub(checkpoint):
    files = {
        "full/model.safetensors": checkpoint.read_bytes(),
        "mirrored/model.safetensors": checkpoint.read_bytes(),
        "bare/model.safetensors": checkpoint.read_bytes(),
        "full/config.json": json.dumps({"pretrained_cfg": {"crop_pct": 0.95}}).encode(),
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            parts = self.path.split("/")
            data = files.get(f"{parts[2]}/{parts[-1]}", b"")
            self.send_response(200 if data else 404)
            if not data and parts[2] != "mirrored":
                code = "RepoNotFound" if parts[2] == "absent" else "EntryNotFound"
                self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def fetch(folder, port, *ids):
    settings = {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(folder / "home"),
        "HF_HUB_CACHE": str(folder / "cache"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "no_proxy": "127.0.0.1",
    }
    return output_of("-c", PROGRAM, folder, *ids, **settings).splitlines()


def test_a_mirrors_bare_404_means_that_there_is_no_such_file(hub, tmp_path):
    assert fetch(tmp_path, hub.server_port, "a/mirrored") == ["256"]


def test_ids_are_fetched_and_cached_and_paths_are_not(hub, tmp_path):
    (tmp_path / "saved").mkdir()
    typos = "typo", "typo/a.safetensors", "typo/a.pth", "./a/typo", "a/b/typo", "saved/typo"
    ids = "a/full", "hf://a/bare", "a/absent", "a/empty"
    full, bare, absent, empty, *missing = fetch(tmp_path, hub.server_port, *ids, *typos)
    assert (full, bare) == ("235", "256")
    assert "Check the spelling" in absent and "a/empty has no model.safetensors" in empty
    assert ["do not exist" in line for line in missing] == [True] * len(typos)
    assert "hf://saved/typo" in missing[-1]
    assert [path for path in hub.asked if "typo" in path] == []

    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    full, bare, unknown = fetch(tmp_path, port, "a/full", "a/bare", "a/other")
    assert (full, bare) == ("235", "256")
    assert "https://huggingface.co/a/other/resolve/main/model.safetensors" in unknown
    assert "Put them in a folder" in unknown

    next((tmp_path / "cache").rglob("models--a--full/snapshots/*/config.json")).unlink()
    assert "The config.json of a/full is not in the cache" in fetch(tmp_path, port, "a/full")[0]
