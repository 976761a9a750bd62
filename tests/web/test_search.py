import errno
import os

import pytest

from harken.media import Media

QUERY_BODY = {"query": "someone mentions the keys"}


def test_find_and_play_are_restricted_to_the_library(start_server, library, example):
    server = start_server(library=library)
    response = server.http.post("/v1/find", json=QUERY_BODY)
    assert str(library.parent) not in response.text
    (moment,), (failure,), warnings = response.json().values()
    assert "linked.mp4: The link leaves the library and is ignored." in warnings
    assert (moment["media"], moment["start"]) == ("2026/kitchen.mp4", pytest.approx(1, abs=0.5))
    assert failure["error"].startswith("broken.mp4 is not a video")

    assert server.http.post("/v1/find", json=QUERY_BODY | {"start": 6}).json()["moments"] == []

    play_route, route = f"/play/{moment['id']}", f"/v1/media/{moment['id']}"
    range_response = server.http.get(play_route, headers={"Range": "bytes=100-199"})
    assert (range_response.status_code, range_response.content) == (
        206,
        example.read_bytes()[100:200],
    )
    assert server.http.post(f"{route}/listen").json()["media"] == "2026/kitchen.mp4"
    server.http.delete(route)
    assert server.http.get(play_route).content == example.read_bytes()

    upload_id = server.upload_file(example).rpartition("/")[2]
    for id in ("document.txt", "2026%2Fkitchen.mp4", "..%2Fprivate%2Fkitchen.mp4", upload_id):
        assert server.http.get(f"/play/{id}").status_code == 404
    (library / "linked.mp4").replace(library / "2026" / "kitchen.mp4")
    assert [server.http.get(path).status_code for path in (play_route, route)] == [404, 404]


def test_find_reports_an_empty_or_missing_library_directory(start_server, tmp_path):
    (directory := tmp_path / "drive").mkdir()
    server = start_server(library=directory)
    responses = [server.http.post("/v1/find", json=QUERY_BODY)]
    directory.rmdir()
    for response in (*responses, server.http.post("/v1/find", json=QUERY_BODY)):
        (failure,) = response.json()["failures"]
        assert failure["error"].startswith("The library drive is missing or has no media files.")


def test_find_without_a_library_names_the_option(server):
    assert "--library" in server.http.post("/v1/find", json=QUERY_BODY).json()["error"]["message"]


def test_find_reports_an_unreadable_subdirectory(start_server, library, monkeypatch):
    def scan_directory(path, scandir=os.scandir):  # Permission bits do not stop root.
        if str(path).endswith("2026"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return scandir(path)

    server = start_server(library=library)
    monkeypatch.setattr(os, "scandir", scan_directory)
    response = server.http.post("/v1/find", json=QUERY_BODY)
    assert "2026" in [failure["media"] for failure in response.json()["failures"]]
    assert str(library.parent) not in response.text


def test_the_library_is_indexed_exported_and_cut_without_its_path(start_server, library):
    server = start_server(library=library)
    response = server.http.post("/v1/index")
    assert response.json()["indexed"] + response.json()["unchanged"] == 1
    playlist = server.http.post("/v1/find", json=QUERY_BODY | {"format": "m3u"})
    assert playlist.text.endswith("\n2026/kitchen.mp4\n")
    assert "broken.mp4" in playlist.headers["Harken-Warnings"]
    assert str(library.parent) not in response.text + playlist.text + str(playlist.headers)

    moment = server.http.post("/v1/find", json={"query": "a red house"}).json()["moments"][0]
    assert (moment["modality"], moment["low_confidence"]) == ("visual", False)
    route = f"/v1/media/{moment['id']}"
    clip = server.http.post(f"{route}/clip", json={"start": 6, "end": 7})
    assert Media(clip.content).duration == pytest.approx(1, abs=0.1)
    row = server.http.post(f"{route}/describe").json()
    assert (row["media"], row["language"]) == ("2026/kitchen.mp4", "en") and row["description"]
