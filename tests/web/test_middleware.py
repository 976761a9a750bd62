import socket

import openai
import pytest


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LocalHost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "[oops"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
    ],
)
def test_host_and_origin_are_validated(server, headers, status):
    for route in ("/", "/v1/models"):
        response = server.http.get(route, headers=headers)
        assert response.status_code == status
        assert "default-src 'none'" in response.headers["content-security-policy"]
        assert "access-control-allow-origin" not in response.headers


def test_api_key_is_required_on_every_api_route(start_server):
    server = start_server(api_key="sesame", allow_hosts=["Harken.example"])
    paths = server.http.get("/openapi.json").json()["paths"]
    for path in paths.keys() - {"/health", "/play/{id}"}:
        for method in paths[path]:
            assert server.http.request(method, path).status_code == 401
    assert server.http.get("/health").status_code == 200
    with pytest.raises(openai.AuthenticationError):
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="sesam").models.list()
    assert openai.OpenAI(base_url=f"{server.url}/v1", api_key="sesame").models.list().data
    for host, status in {"harken.example": 200, "192.0.2.1:8000": 200, "b.example": 403}.items():
        assert server.http.get("/", headers={"Host": host}).status_code == status


def test_oversized_body_is_rejected_with_or_without_content_length(start_server):
    server = start_server(
        max_upload_bytes=10**6, max_chat_bytes=2 * 10**6, max_json_bytes=3 * 10**6
    )
    part_header = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    for megabytes, route in enumerate(["/v1/media", "/v1/chat/completions", "/v1/fix"], 1):
        parts = [part_header, bytes(megabytes * 10**6)]
        for content in (b"".join(parts), iter(parts)):
            response = server.http.post(route, content=content, headers=headers)
            assert response.status_code == 413
            assert f"limit is {megabytes} MB" in response.json()["error"]["message"]
    assert list(server.store.directory.iterdir()) == []


def test_stalled_body_times_out(start_server):
    server = start_server(read_timeout_seconds=0.1)
    with socket.create_connection(
        (server.http.base_url.host, server.http.base_url.port)
    ) as connection:
        connection.sendall(
            b"POST /v1/fix HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
