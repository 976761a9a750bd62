import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

import harken


def test_serve_rejects_unsafe_or_invalid_settings(assistant, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        for settings, expected_message in [
            ({"host": "0.0.0.0"}, "needs an API key"),
            ({"host": "::", "api_key": " "}, "needs an API key"),
            ({"api_key": "clé"}, "printable ASCII"),
            ({"port": 70000}, "70000 is out of range"),
            ({"port": occupied_socket.getsockname()[1]}, "Choose another --host or --port"),
            ({"library": tmp_path / "missing"}, "is not a directory"),
        ]:
            with pytest.raises(harken.HarkenError, match=expected_message):
                harken.serve(**settings, assistant=assistant)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_serve_command_deletes_uploads_on_sigterm(example, tmp_path):
    command = [Path(sys.executable).with_name("harken"), "serve", "--port", "0", "--model", "256m"]
    environment = os.environ | {"TMPDIR": str(tmp_path), "HARKEN_API_KEY": "sesame"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            ready_line = next(line for line in process.stderr if "Harken is at" in line)
            url = re.search(r"http://127\.0\.0\.1:\d+", ready_line)[0]
            with httpx2.Client(base_url=url, timeout=300, trust_env=False) as http:
                files = {"file": example.read_bytes()}
                assert http.post("/v1/media", files=files).status_code == 401
                http.headers["Authorization"] = "Bearer sesame"
                assert http.post("/v1/media", files=files).status_code == 200
            assert len(list(tmp_path.glob("harken-*/*"))) == 1
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.stderr.read() == ""
    assert process.returncode == 0
    assert list(tmp_path.glob("harken-*")) == []


def test_library_search_needs_the_generated_key(assistant, tmp_path, monkeypatch, capsys):
    statuses = []

    def send_requests(job_queue):
        url, key = re.search(r"(http://[\d.:]+)(?:/#key=(\w+))?", capsys.readouterr().err).groups()
        with httpx2.Client(base_url=url, trust_env=False) as http:
            statuses.append(http.get("/v1/models").status_code)
            for headers in ({}, {"Authorization": f"Bearer {key}"}):  # The body lacks `query`.
                statuses.append(http.post("/v1/find", json={}, headers=headers).status_code)

    monkeypatch.setattr("harken.web.jobs.JobQueue.process_jobs", send_requests)
    monkeypatch.setattr(assistant.models, "preload", lambda: None)
    harken.serve(port=0, library=tmp_path, assistant=assistant)
    assert statuses == [200, 401, 400]


def test_openapi_operation_ids_are_stable(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    operation_ids = [route["operationId"] for path in paths.values() for route in path.values()]
    assert len(set(operation_ids)) == len(operation_ids)
    assert set(operation_ids) >= {
        "models_v1_models_get",
        "model_v1_models__name__get",
        "chat_completions_v1_chat_completions_post",
        "transcriptions_v1_audio_transcriptions_post",
        "translations_v1_audio_translations_post",
        "upload_v1_media_post",
        "describe_v1_media__id__get",
        "delete_v1_media__id__delete",
        "ask_v1_media__id__ask_post",
        "listen_v1_media__id__listen_post",
        "caption_v1_media__id__caption_post",
        "frame_v1_media__id__frame_get",
        "catalogue_v1_media__id__describe_post",
        "clip_v1_media__id__clip_post",
        "find_v1_find_post",
        "index_v1_index_post",
        "play_play__id__get",
        "fix_v1_fix_post",
        "health_health_get",
        "offer_v1_server_get",
    }
