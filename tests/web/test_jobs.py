import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from harken.analysis.recording import Recording
from harken.progress import report_progress


def start_request(server, route, **body):
    """Send a request, and return its connection without reading the response."""
    connection = HTTPConnection(server.http.base_url.host, server.http.base_url.port)
    connection.request("POST", route, json.dumps(body), {"Content-Type": "application/json"})
    return connection


def get_job_counts(server):
    health = server.http.get("/health").json()
    return health["running"], health["waiting"]


def test_overload_returns_429_until_clients_disconnect(start_server, write_media_file, wait_until):
    server = start_server(max_active_requests=2)
    route = f"{server.upload_file(write_media_file('mute.mp4', times=[0]))}/listen"
    with server.block_job_queue():
        connections = [start_request(server, route, stream=stream) for stream in (False, True)]
        wait_until(lambda: get_job_counts(server) == (2, 2))
        rejection = server.http.post(route)
        assert (rejection.status_code, rejection.headers["retry-after"]) == (429, "2")
        for connection in connections:
            connection.close()
        wait_until(lambda: get_job_counts(server) == (2, 0))
    wait_until(lambda: server.http.post(route).status_code == 200)


@pytest.mark.parametrize("stream", [False, True])
def test_running_job_blocks_no_other_file_and_is_cancelled_on_disconnect(
    server, example, example_route, stream, monkeypatch, wait_until
):
    started, other_route = threading.Event(), server.upload_file(example)

    def listen_forever(recording, speech):
        started.set()
        while True:
            report_progress("Listening", 0)
            time.sleep(0.01)

    monkeypatch.setattr(Recording, "listen", listen_forever)
    connection = start_request(server, f"{example_route}/listen", stream=stream)
    wait_until(started.is_set)
    assert get_job_counts(server) == (1, 0)
    assert server.http.post(f"{other_route}/ask", json={"question": "How long is it?"}).is_success
    connection.close()
    wait_until(lambda: get_job_counts(server) == (0, 0))


def test_queued_request_pins_its_upload(start_server, write_media_file, wait_until):
    server, clip = start_server(max_item_count=1), write_media_file("mute.mp4", times=[0])
    route = server.upload_file(clip)
    with server.block_job_queue():
        connection = start_request(server, f"{route}/listen")
        wait_until(lambda: get_job_counts(server) == (2, 1))
        server.upload_file(clip)
    assert connection.getresponse().status == 200


def test_unexpected_exception_fails_one_request_without_details(server, example_route, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Recording, "listen", lambda recording, speech: {}["secret"])
        name, failure = server.get_events(f"{example_route}/listen")[-1]
    assert (name, failure["error"]["type"]) == ("error", "server_error")
    assert "secret" not in failure["error"]["message"]
    assert server.http.post(f"{example_route}/listen").status_code == 200


def test_concurrent_requests_get_their_own_results(server, write_media_file, make_tone):
    routes = [
        server.upload_file(write_media_file(f"{index}.mp4", {0: make_tone(index / 4)}))
        for index in range(1, 5)
    ]
    with ThreadPoolExecutor(8) as executor:
        hearings = executor.map(
            lambda route: server.http.post(f"{route}/listen").json(), routes * 2
        )
        durations = {(hearing["media"], round(hearing["duration"] * 4)) for hearing in hearings}
    assert durations == {(f"{index}.mp4", index) for index in range(1, 5)}
