"""Starting a server, and sending it requests."""

import base64
import json
import os
import re
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
import psutil

from benchmarks.common import HARKEN


@contextmanager
def run_server(model: str, *options: str | Path) -> Iterator[tuple[httpx2.Client, psutil.Process]]:
    """Yield a client of a new `harken serve` process, and that process."""
    command = [HARKEN, "serve", "--port", "0", "--model", model, *options]
    environment = os.environ | {"HARKEN_API_KEY": (api_key := secrets.token_hex(16))}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            ready_line = next(line for line in process.stderr if "Harken is at" in line)
            threading.Thread(target=sys.stderr.writelines, args=[process.stderr]).start()
            url = re.search(r"http://[\d.]+:\d+", ready_line)[0]
            with httpx2.Client(base_url=url, timeout=900, trust_env=False) as http:
                http.headers["Authorization"] = f"Bearer {api_key}"
                yield http, psutil.Process(process.pid)
        finally:
            process.terminate()
            process.wait()


def upload_file(http: httpx2.Client, path: Path) -> str:
    """Upload `path`, and return its route."""
    with path.open("rb") as file:
        return f"/v1/media/{http.post('/v1/media', files={'file': file}).json()['id']}"


def post_question(http: httpx2.Client, route: str, question: str, stream: bool) -> dict:
    """Return the answer of the /ask route."""
    response = http.post(f"{route}/ask", json={"question": question, "stream": stream})
    return _parse_response(response, stream)[-1]


def post_completion(http: httpx2.Client, path: Path, question: str, stream: bool) -> dict:
    """Return the `harken` field of a chat completion about `path`."""
    url = f"data:video/mp4;base64,{base64.b64encode(path.read_bytes()).decode()}"
    parts = [{"type": "video_url", "video_url": {"url": url}}, {"type": "text", "text": question}]
    body = {"model": "harken", "messages": [{"role": "user", "content": parts}], "stream": stream}
    return _parse_response(http.post("/v1/chat/completions", json=body), stream)[-1]["harken"]


def _parse_response(response: httpx2.Response, stream: bool) -> list[dict]:
    text = response.raise_for_status().text
    return list(map(json.loads, re.findall(r"^data: (\{.*)", text, re.M) if stream else [text]))


def get_cpu_seconds(process: psutil.Process) -> float:
    """Return the user and system time of `process`."""
    times = process.cpu_times()
    return times.user + times.system
