import gc
import io
import weakref
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

import harken


def get_error_message(response, status=400):
    assert response.status_code == status
    return response.json()["error"]["message"]


def test_listen_matches_python_and_returns_subtitles(server, example_route, assistant, example):
    expected = asdict(assistant.listen(example)) | {"media": "kitchen.mp4"}
    assert server.http.post(f"{example_route}/listen").json() == expected
    assert (
        server.http.post(f"{example_route}/listen", json={"speech": False}).json()["speech"] == []
    )
    subtitles = server.http.post(f"{example_route}/listen", json={"format": "vtt"})
    assert subtitles.headers["content-type"] == "text/vtt; charset=utf-8"
    assert "kitchen table" in subtitles.text
    assert "[alarm" in subtitles.text


def test_listen_takes_speech_options(server, example_route):
    def post_listen(**body):
        return server.http.post(f"{example_route}/listen", json=body)

    transcript = post_listen(format="txt", sound_cues=False).text
    assert "kitchen table" in transcript and "alarm" not in transcript
    assert post_listen(language="English", hotwords="keys").json()["language"] == "en"
    assert "no language 'xx'" in get_error_message(post_listen(language="xx", stream=True))


def test_caption_matches_python(server, example_route, assistant, example):
    expected = asdict(assistant.caption(example)) | {"media": "kitchen.mp4"}
    assert server.http.post(f"{example_route}/caption").json() == expected


def test_fix_matches_python(server):
    captions = ["a dog barks and a dog barks and a", "rain falls", ""]
    fixed = server.http.post("/v1/fix", json={"captions": captions}).json()["captions"]
    assert fixed == harken.fix(captions) != captions


def test_stream_has_progress_text_and_result_events(
    server, write_media_file, make_tone, empty_cache
):
    route = server.upload_file(write_media_file("tone.mp4", {0: make_tone(2)}))
    events = server.get_events(f"{route}/ask", question="What do you hear?")
    assert ("progress", {"stage": "Listening", "share": 1}) in events
    name, answer = events[-1]
    assert name == "result"
    assert "".join(data["text"] for name, data in events if name == "text") == answer["answer"]
    assert empty_cache.get_size() == 0  # Uploads bypass the disk cache.


def test_frame_is_found_at_a_rounded_time(server, write_media_file, make_tone):
    route = server.upload_file(write_media_file("greys.mp4", times=np.arange(40) / 25))
    frame = Image.open(io.BytesIO(server.http.get(f"{route}/frame?time=1.196").content))
    assert np.mean(frame) == pytest.approx(4 * 30, abs=1.5)
    route = server.upload_file(write_media_file("tone.mp4", {0: make_tone(1)}))
    assert get_error_message(server.http.get(f"{route}/frame?time=0")) == "tone.mp4 has no picture."


def test_invalid_uploads_are_rejected_and_deleted(start_server, write_media_file, make_tone):
    server = start_server()
    video_content = write_media_file("video.mp4", {0: make_tone(1)}, [0, 0.5]).read_bytes()
    audio_content = write_media_file("sound.mp4", {0: make_tone(1)}).read_bytes()
    for content, expected_message in [
        (b"", "is empty"),
        (b"Not media." * 99, "is not a video or audio file"),
        (video_content[:100], "too damaged to open"),
        (video_content[: video_content.index(b"mdat") + 4], "is truncated before any"),
        (audio_content[: audio_content.index(b"mdat") + 4], "is truncated before any"),
        (
            write_media_file("none.wav", {0: make_tone(1)}, audio="pcm_s16le").read_bytes()[:78],
            "no sound or picture",
        ),
    ]:
        message = get_error_message(server.post_file(content, "my clip.mp4"))
        assert message.startswith("my clip.mp4 ")
        assert expected_message in message
    assert "field `file`" in get_error_message(server.http.post("/v1/media", content=video_content))
    assert list(server.store.directory.iterdir()) == []


def test_invalid_bodies_report_their_cause(server, example_route):
    def post_request(content, content_type="application/json"):
        return server.http.post(
            f"{example_route}/ask", content=content, headers={"Content-Type": content_type}
        )

    assert "question: Field required" in get_error_message(post_request("{}"))
    assert "histroy: Extra" in get_error_message(
        post_request('{"question": "Why?", "histroy": []}')
    )
    assert "not valid JSON" in get_error_message(post_request("{"))
    assert "Content-Type" in get_error_message(post_request('{"question": "Why?"}', "text/plain"))
    assert "unicode" in get_error_message(post_request('{"question": "\\ud800"}'))
    assert "question is empty" in get_error_message(
        post_request('{"question": "", "stream": true}')
    )
    assert "expired" in get_error_message(server.http.post("/v1/media/0/listen"), 404)


def test_upload_name_is_not_used_as_a_path(server, example):
    metadata = server.post_file(example.read_bytes(), "../../é <b>.mp4").json()
    assert metadata["name"] == "../../é <b>.mp4"
    assert server.store.items[metadata["id"]].path.parent == server.store.directory


def test_uploads_are_deleted_on_request_and_on_expiry(start_server, example, wait_until):
    server = start_server()
    first, second = server.upload_file(example), server.upload_file(example)
    assert server.http.delete(first).status_code == 204
    assert [server.http.get(route).status_code for route in (first, second)] == [404, 200]
    assert len(list(server.store.directory.iterdir())) == 1

    server = start_server(idle_timeout_seconds=0.2)
    route = server.upload_file(example)
    wait_until(lambda: not any(server.store.directory.iterdir()))
    assert server.http.get(route).status_code == 404


@pytest.mark.parametrize("limit", [{"max_item_count": 2}, {"max_stored_bytes": 300_000}])
def test_least_recently_used_upload_is_evicted(start_server, example, limit):
    server = start_server(**limit)
    routes = [server.upload_file(example), server.upload_file(example)]
    server.http.get(routes[0])
    routes.append(server.upload_file(example))
    assert [server.http.get(route).status_code for route in routes] == [200, 404, 200]


def test_recordings_in_memory_are_limited(start_server, write_media_file):
    server = start_server(max_recording_count=2)
    for _ in range(4):
        server.http.post(f"{server.upload_file(write_media_file('mute.mp4', times=[0]))}/listen")
    server.http.get("/v1/server")
    assert [bool(item.recording) for item in server.store.items.values()] == [0, 0, 1, 1]


def test_request_selects_span_and_track(server, example_route, assistant, example):
    def post_request(route, **body):
        return server.http.post(f"{example_route}/{route}", json=body)

    expected = asdict(assistant.listen(example, start=5, end=11)) | {"media": "kitchen.mp4"}
    assert post_request("listen", start="0:05", end=11, track=1).json() == expected
    first = {"question": "Is there an alarm?"}
    answer = post_request("ask", **first).json()["answer"]
    assert answer.startswith("Yes")
    early_answer = post_request("ask", **first, history=[first | {"answer": answer}], end=4).json()
    assert early_answer["answer"].startswith("No")
    assert (
        get_error_message(post_request("caption", track=2))
        == "kitchen.mp4 has no audio track 2: it has 1."
    )
    assert "ends at 0:12" in get_error_message(post_request("caption", start=20))
    assert "not a time" in get_error_message(post_request("listen", start="soon", stream=True))


def test_evicted_analysis_is_freed_without_garbage_collection(start_server, example, wait_until):
    server = start_server(max_recording_count=1)
    server.http.post(f"{server.upload_file(example)}/ask", json={"question": "Is it indoors?"})
    (item,) = server.store.items.values()
    reference = weakref.ref(item.recording.analysis)
    gc.disable()
    try:
        server.http.post(f"{server.upload_file(example)}/listen", json={"speech": False})
        wait_until(lambda: reference() is None)
    finally:
        gc.enable()
