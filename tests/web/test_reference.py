import shutil


def test_every_example_in_the_api_reference_succeeds(start_server, example, tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_DATA_DIR", str(tmp_path / "data"))
    shutil.copy(example, tmp_path)
    server = start_server(library=tmp_path)
    specification = server.http.get("/openapi.json").json()
    media_id = server.upload_file(example).rpartition("/")[2]
    responses = {}
    for path, operations in specification["paths"].items():
        if "post" not in operations:
            continue
        ((media_type, content),) = operations["post"]["requestBody"]["content"].items()
        reference = content["schema"].get("anyOf", [content["schema"]])[0]["$ref"]
        schema = specification["components"]["schemas"][reference.rpartition("/")[2]]
        if media_type == "application/json":
            (body,) = schema["examples"]
            request = {"json": body}
        else:  # Swagger UI fills a form with its defaults.
            fields = schema["properties"].items()
            form = {name: field["default"] for name, field in fields if name != "file"}
            request = {"data": form, "files": {"file": example.read_bytes()}}
        responses[path] = server.http.post(path.format(id=media_id), **request)
    assert len(responses) >= 9
    assert {path: reply.text for path, reply in responses.items() if not reply.is_success} == {}
