"""Fetching base models in real processes, from a mock hub on loopback."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest
from safetensors.numpy import save

from harken.runtime.hub import PINNED_MODELS, SENTENCE_ENCODER

REVISION = PINNED_MODELS[SENTENCE_ENCODER][0]
WEIGHTS = save({"weight": np.zeros(32 * 10**6, "u1")})
FILES = {
    "config.json": b"{}",
    "model.safetensors": WEIGHTS,
    "pytorch_model.bin": b"a pickle",
    "tokenizer.json": b"{ }",
}
FETCH_SCRIPT = """
import sys
from harken.errors import ModelError
from harken.runtime.hub import fetch_model
try:
    print(*sorted(path.name for path in fetch_model(sys.argv[1]).iterdir()))
except ModelError as error:
    sys.exit(str(error))
"""


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        name = path.rpartition("/")[2]
        listing = {"id": "a/b", "sha": REVISION, "siblings": [{"rfilename": n} for n in hub.files]}
        body = hub.files[name] if "/resolve/" in path else json.dumps(listing).encode()
        self.send_response(hub.next_statuses.pop(0) if hub.next_statuses else hub.status)
        self.send_header("Retry-After", "0")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(name.encode()).hexdigest())
        self.send_header("X-Repo-Commit", REVISION)
        self.end_headers()
        if self.command == "GET" and name == hub.stalled_file:
            self.wfile.write(body[:-1])
            hub.stalled.set()
            hub.ended.wait()
        elif self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.files, server.requests, server.status, server.stalled_file = (
            dict(FILES),
            [],
            200,
            None,
        )
        server.next_statuses = []
        server.stalled, server.ended = threading.Event(), threading.Event()
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.ended.set()
        server.shutdown()


def start_fetch(name=SENTENCE_ENCODER, setup_code=""):
    command = [sys.executable, "-c", setup_code + FETCH_SCRIPT, name]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def run_fetch(*arguments):
    """Return the model's files, and the lines on standard error."""
    files, messages = start_fetch(*arguments).communicate()
    return files.split(), messages.splitlines()


EXPECTED_FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def test_first_download_reports_progress_and_second_makes_no_request(hub):
    files, (first, *progress) = run_fetch()
    assert files == EXPECTED_FILES and f"{SENTENCE_ENCODER} (90 MB)" in first
    assert progress == [f"  {megabytes} of 32 MB" for megabytes in (10, 21, 31, 32)]
    hub.requests.clear()
    assert run_fetch() == (EXPECTED_FILES, []) and not hub.requests


def test_cached_unpinned_model_makes_no_request(hub):
    assert run_fetch("a/b")[0] == EXPECTED_FILES
    hub.requests.clear()
    assert run_fetch("a/b") == (EXPECTED_FILES, []) and not hub.requests


@pytest.mark.parametrize("fault", ["offline", "refused", "broken"])
def test_unreachable_hub_error_names_model_and_cache(hub, monkeypatch, fault):
    hub.status = 503
    if fault == "offline":
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    if fault == "refused":
        hub.shutdown(), hub.server_close()
    _, (*retries, line) = run_fetch()
    assert f"{SENTENCE_ENCODER} (90 MB)" in line
    assert f"whole directory {os.environ['HF_HOME']}/hub from" in line
    assert ("HTTP 503" in line) == bool(retries) == (fault == "broken")


@pytest.mark.parametrize("status", [429, 503])
def test_transient_status_is_retried(hub, status):
    hub.next_statuses = [status]
    assert run_fetch()[0] == EXPECTED_FILES


def test_listing_uses_etag_timeout(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
    hub.stalled_file = REVISION
    _, (line,) = run_fetch()
    assert "ReadTimeout" in line


def test_very_large_timeouts_do_not_overflow(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1500000000")
    assert run_fetch()[0] == EXPECTED_FILES


@pytest.mark.parametrize("name", ["a/b", "runs/my model/", "../missing"])
def test_invalid_name_is_not_reported_as_network_error(hub, name):
    hub.status = 404
    _, (line,) = run_fetch(name)
    assert f"{name} is neither a directory nor" in line


def test_model_with_only_pickles_is_refused_before_download(hub):
    del hub.files["model.safetensors"]
    _, (line,) = run_fetch("a/b")
    assert "no safetensors" in line and not any("/resolve/" in path for path in hub.requests)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_download_exits_and_is_discarded(hub, tmp_path, signal_number):
    shards = {"a": "model-1.safetensors", "b": "model-2.safetensors"}
    hub.files = dict.fromkeys(shards.values(), WEIGHTS) | {
        "config.json": b"{}",
        "model.safetensors.index.json": json.dumps({"weight_map": shards}).encode(),
    }
    hub.stalled_file = shards["b"]
    process = start_fetch("a/b")
    assert hub.stalled.wait(60)
    hub.requests.clear()
    process.send_signal(signal_number)
    process.communicate(timeout=60)  # The hub is still stalling.
    assert not hub.requests, "it tried again instead of stopping"
    hub.stalled_file = None
    assert run_fetch("a/b")[0] == sorted(hub.files)
    assert not list(tmp_path.rglob("*.incomplete"))


def test_full_disk_is_not_reported_as_network_error(hub):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))"
    files, messages = run_fetch(SENTENCE_ENCODER, limit_file_size)
    assert not files and "File too large" in messages[-1] and "HF_HOME" in messages[-1]
    assert run_fetch()[0] == EXPECTED_FILES


def test_concurrent_first_downloads_succeed(hub):
    processes = [start_fetch(), start_fetch()]
    assert [process.communicate()[0].split() for process in processes] == [EXPECTED_FILES] * 2


def test_missing_and_damaged_files_are_downloaded_again(hub, tmp_path):
    run_fetch()
    (directory,) = tmp_path.glob("hub/*/snapshots/*")
    (directory / "tokenizer.json").unlink()
    assert run_fetch()[0] == EXPECTED_FILES
    os.truncate(directory / "model.safetensors", 1000)
    assert run_fetch()[0] == EXPECTED_FILES
    assert (directory / "model.safetensors").read_bytes() == WEIGHTS
