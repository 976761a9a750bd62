import base64
import json

QUESTION = "Can you hear an alarm?"


def test_every_route_warns_under_the_upload_name(server, truncated_example):
    id = server.post_file(truncated_example.read_bytes(), "holiday.mp4").json()["id"]
    route = f"/v1/media/{id}"
    answer = server.http.post(f"{route}/ask", json={"question": QUESTION}).json()
    (warning,) = answer["warnings"]
    assert warning.startswith("holiday.mp4: ") and answer["cannot_tell"]
    for action in ("listen", "caption"):
        assert server.http.post(f"{route}/{action}").json()["warnings"] == [warning]
    subtitles = server.http.post(f"{route}/listen", json={"format": "srt"})
    assert json.loads(subtitles.headers["Harken-Warnings"]) == [warning]
    assert server.get_events(f"{route}/listen", format="vtt")[-2] == ("warning", {"text": warning})

    parts = [{"type": "file", "file": {"file_id": id}}, {"type": "text", "text": QUESTION}]
    body = {"messages": [{"role": "user", "content": parts}]}
    completion = server.http.post("/v1/chat/completions", json=body).json()
    assert completion["choices"][0]["message"]["content"] == answer["answer"]
    assert completion["harken"]["warnings"] == [warning]

    data_url = f"data:video/mp4;base64,{base64.b64encode(truncated_example.read_bytes()).decode()}"
    for filename in ("first.mp4", "renamed.mp4"):
        parts[0]["file"] = {"file_data": data_url, "filename": filename}
        completion = server.http.post("/v1/chat/completions", json=body).json()
        assert completion["harken"]["warnings"] == [warning.replace("holiday.mp4", filename)]


def test_find_lists_a_truncated_file_under_its_library_name(start_server, truncated_example):
    server = start_server(library=truncated_example.parent)
    result = server.http.post("/v1/find", json={"query": "mentions the keys"}).json()
    (failure,) = result["failures"]
    assert result["moments"] and failure["error"].startswith("truncated.mp4: ")
