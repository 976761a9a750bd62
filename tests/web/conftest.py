import json
import math
import shutil
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import av
import httpx2
import pytest

from harken.web.app import create_app
from harken.web.jobs import Job, JobQueue
from harken.web.server import bind_socket, run_http_server
from harken.web.settings import Limits, create_access_policy
from harken.web.store import MediaLibrary, MediaStore

TIMEOUT_SECONDS = 300  # Only turns a deadlock into a failure.


@dataclass
class RunningServer:
    url: str
    http: httpx2.Client
    store: MediaStore
    job_queue: JobQueue

    def post_file(self, content, name="clip.mp4"):
        return self.http.post("/v1/media", files={"file": (name, content)})

    def upload_file(self, path):
        """Upload `path`, and return its route."""
        return f"/v1/media/{self.post_file(path.read_bytes(), path.name).json()['id']}"

    def get_events(self, route, **body):
        """Return the (name, data) of each server-sent event."""
        text = self.http.post(route, json={**body, "stream": True}).text
        events = (event.split("\n") for event in text.strip().split("\n\n"))
        return [
            (name.removeprefix("event: "), json.loads(data.removeprefix("data: ")))
            for name, data in events
        ]

    @contextmanager
    def block_job_queue(self):
        """Fill both slots for short jobs until the block exits."""
        started, released = threading.Barrier(3), threading.Event()
        long_job_seconds = self.job_queue.long_job_seconds
        self.job_queue.long_job_seconds = math.inf
        for _ in range(2):
            job = Job(lambda _: (started.wait(), released.wait()), lambda _: None)
            self.job_queue.submit_job(job)
        started.wait()
        try:
            yield
        finally:
            self.job_queue.long_job_seconds = long_job_seconds
            released.set()


@pytest.fixture(scope="session")
def wait_until():
    def poll_condition(condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return poll_condition


@pytest.fixture(scope="session")
def server_factory(assistant, tmp_path_factory):
    @contextmanager
    def run_server(*, library=None, api_key=None, allow_hosts=(), **limits):
        job_queue = JobQueue()
        store = MediaStore(tmp_path_factory.mktemp("uploads"), Limits(**limits))
        policy = create_access_policy("127.0.0.1", api_key, allow_hosts)
        app = create_app(assistant, job_queue, store, library and MediaLibrary(library), policy)
        threading.Thread(target=job_queue.process_jobs, daemon=True).start()
        with (
            bind_socket("127.0.0.1", 0, loopback_only=True) as listener,
            run_http_server(app, listener) as url,
            httpx2.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False) as http,
        ):
            try:
                yield RunningServer(url, http, store, job_queue)
            finally:
                job_queue.close()

    return run_server


@pytest.fixture(scope="session")
def server(server_factory):
    with server_factory() as running_server:
        yield running_server


@pytest.fixture
def start_server(server_factory):
    """Start a server with the given settings, for this test only."""
    with ExitStack() as exit_stack:
        yield lambda **settings: exit_stack.enter_context(server_factory(**settings))


@pytest.fixture(scope="session")
def example_route(server, example):
    return server.upload_file(example)


@pytest.fixture(scope="session")
def extract_example_track(example, tmp_path_factory):
    """Return a file with only the example's "audio" or "video" stream."""

    def copy_stream(stream_type):
        path = tmp_path_factory.mktemp("tracks") / f"{stream_type}.mp4"
        with av.open(example) as source, av.open(path, "w") as output:
            stream = output.add_stream_from_template(source.streams.get({stream_type: 0})[0])
            for packet in source.demux({stream_type: 0}):
                if packet.size:
                    packet.stream = stream
                    output.mux(packet)
        return path

    return copy_stream


@pytest.fixture
def library(example, tmp_path):
    """A directory with the example, a corrupt file, a document and links to external targets."""
    directory, external_directory = tmp_path / "Home videos", tmp_path / "private"
    for destination in (directory / "2026", external_directory):
        destination.mkdir(parents=True)
        shutil.copy(example, destination)
    (directory / "broken.mp4").write_text("Not media.")
    (directory / "document.txt").write_text("Not media.")
    (directory / "linked.mp4").symlink_to(external_directory / example.name)
    (directory / "linked").symlink_to(external_directory)
    return directory
