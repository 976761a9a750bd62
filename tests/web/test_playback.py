import io

import av
import numpy as np
import pytest

from harken.web.settings import AccessPolicy


@pytest.mark.parametrize(("name", "audio"), [("old.avi", "mp2"), ("camcorder.ts", "ac3")])
def test_audio_segment_starts_at_the_requested_time(
    server, write_media_file, make_tone, name, audio
):
    samples = make_tone(12, 48000)
    samples[: 9 * 48000] = 0
    path = write_media_file(
        name, {0: samples}, np.arange(60) / 5, rate=48000, audio=audio, video="mpeg4"
    )
    route = server.upload_file(path)
    assert server.http.get(f"{route}/playback").json()["needs_transcoding"]
    response = server.http.get(f"{route}/segment?stream=audio&start=8&duration=2")
    with av.open(io.BytesIO(response.content)) as container:
        decoded = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    assert np.argmax(abs(decoded) > 0.1) / 48000 == pytest.approx(1, abs=0.08)


def test_segment_refuses_an_absent_stream_and_a_long_span(server, extract_example_track):
    route = server.upload_file(extract_example_track("audio"))
    assert not server.http.get(f"{route}/playback").json()["needs_transcoding"]
    assert (
        "has no video" in server.http.get(f"{route}/segment?stream=video&start=0&duration=1").text
    )
    assert server.http.get(f"{route}/segment?stream=audio&start=0&duration=11").status_code == 400


def test_library_routes_need_the_key_and_stay_inside_the_library(start_server, library):
    assert AccessPolicy(library_key="sesame").get_required_key("/v1/library/files") == "sesame"
    http = start_server(library=library).http
    page = http.get("/v1/library/files?offset=1&limit=1").json()
    assert (page["total"], [file["name"] for file in page["files"]]) == (2, ["broken.mp4"])
    for name in ("linked.mp4", "../private/kitchen.mp4", "absent.mp4"):
        assert http.get("/v1/library/file", params={"name": name}).status_code == 404
    assert http.get("/v1/library/file?name=document.txt").status_code == 400
    file_id = http.get("/v1/library/file?name=2026/kitchen.mp4").json()["id"]
    assert http.get(f"/play/{file_id}").is_success


def test_upload_plays_without_the_key_only_at_its_original_url(start_server, example):
    server = start_server(api_key="sesame")
    server.http.headers["Authorization"] = "Bearer sesame"
    route = server.upload_file(example)
    url = f"{server.url}/{server.http.get(f'{route}/playback').json()['original_url']}"
    assert route.rpartition("/")[2] not in url
    no_key = {"Authorization": "None"}
    assert server.http.get(url, headers=no_key).content == example.read_bytes()
    server.http.delete(route)
    assert server.http.get(url, headers=no_key).status_code == 404


def test_uploaded_name_cannot_select_an_executable_type(server, example):
    route = f"/v1/media/{server.post_file(example.read_bytes(), 'page.html').json()['id']}"
    response = server.http.get(server.http.get(f"{route}/playback").json()["original_url"])
    assert response.headers["content-type"] == "application/octet-stream"
