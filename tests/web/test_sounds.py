def test_sound_is_enrolled_listed_found_and_deleted(server, example_route, tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_DATA_DIR", str(tmp_path))
    clip = {"id": example_route.rpartition("/")[2], "start": 7, "end": 9}
    body = {"name": "oven/timer", "start": 6, "end": "0:09", "other_clips": [clip]}
    expected = {"name": "oven/timer", "clip_count": 2, "duration": 5.0}
    assert server.http.post(f"{example_route}/enroll", json=body).json() == expected
    duplicate = server.http.post(f"{example_route}/enroll", json=body)
    assert duplicate.status_code == 400
    assert "Pass “overwrite” to" in duplicate.json()["error"]["message"]
    assert server.http.get("/v1/sounds").json() == [expected]
    hearing = server.http.post(f"{example_route}/listen", json={"speech": False}).json()
    (event,) = [sound for sound in hearing["sounds"] if sound["label"] == "oven/timer"]
    assert 5 < event["start"] < 7
    assert server.http.delete("/v1/sounds/oven/timer").status_code == 204
    assert server.http.get("/v1/sounds").json() == []
