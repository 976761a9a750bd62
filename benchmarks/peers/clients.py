"""The peers as running processes, with their models loaded."""

import base64
import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from harken.cache import get_conversion_cache
from harken.environment import get_thread_count
from harken.runtime.hub import TRANSCRIBER, fetch_model


@contextmanager
def run_worker(command: list) -> Iterator[Callable[..., str]]:
    """Yield a function that exchanges one JSON line with the process `command`."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def send_request(**request: object) -> str:
            process.stdin.write(json.dumps(request, default=str).encode() + b"\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield send_request


def prepare_whisper_directory(peer: str, name: str = TRANSCRIBER) -> Path:
    """Return the Whisper `name` for faster-whisper, converted once in the environment `peer`."""

    def convert_model(directory: Path) -> None:
        command = [peer, "-m", "ctranslate2.converters.transformers", "--model", fetch_model(name)]
        command += ["--quantization", "int8", "--copy_files", "tokenizer.json", "--force"]
        subprocess.run([*command, "--output_dir", directory], check=True)

    return get_conversion_cache().get_or_create_directory(convert_model, name, group="peer")


class LlamaChat:
    """A conversation about some frames, whose start the server's prompt cache keeps."""

    def __init__(self, http: httpx2.Client, frames: Sequence[Path]) -> None:
        urls = (
            f"data:image/png;base64,{base64.b64encode(f.read_bytes()).decode()}" for f in frames
        )
        self.pending_parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        self.http, self.messages = http, []

    def ask_question(self, question: str, max_tokens: int) -> str:
        """Return the server's answer."""
        content, self.pending_parts = [*self.pending_parts, {"type": "text", "text": question}], []
        self.messages.append({"role": "user", "content": content})
        body = {"messages": self.messages, "max_tokens": max_tokens, "temperature": 0}
        reply = self.http.post("/v1/chat/completions", json=body).raise_for_status().json()
        self.messages.append(reply["choices"][0]["message"])
        return self.messages[-1]["content"]


@contextmanager
def run_llama_server(directory: Path) -> Iterator[httpx2.Client]:
    """Yield a client of a new llama-server with the model in `directory`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [directory / "llama-server", "-m", directory / "model.gguf", "--port", str(port)]
    command += ["--mmproj", directory / "mmproj.gguf", "--no-mmproj-offload", "-dev", "none"]
    command += ["-t", str(get_thread_count()), "-c", "4096", "-np", "1"]
    output_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    http = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=900, trust_env=False)
    with subprocess.Popen(command, **output_options) as process, http:
        try:
            while process.poll() is None:
                with suppress(httpx2.TransportError):
                    if http.get("/health").is_success:
                        break
                time.sleep(0.2)
            yield http
        finally:
            process.terminate()
