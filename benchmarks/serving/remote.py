"""--api-base against a real llama.cpp server on loopback, about examples/kitchen.mp4.

With --mmproj the server reads images, and must be sent frames. Without it, it must be sent none.
At least one reply must pass verification. A wrong key must give a clear error.
"""

import argparse
import logging
import os
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler

import httpx2

import harken
from benchmarks.common import BENCHMARK_DIRECTORY
from harken.errors import ModelError

VIDEO = BENCHMARK_DIRECTORY.parent / "examples" / "kitchen.mp4"
EXPECTED_WORDS = {
    "Where are the keys?": "table",
    "Can you hear an alarm?": "yes",
    "What do you hear?": "alarm",
    "What colour is the house?": "red",
}


@contextmanager
def _run_llama_server(options: argparse.Namespace, api_key: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [options.llama_server, "--model", options.gguf, "--ctx-size", "4096"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--api-key", api_key]
    command += ["--threads", os.environ.get("OMP_NUM_THREADS", "-1"), "--no-warmup"]
    command += ["--mmproj", options.mmproj] if options.mmproj else []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not _is_healthy(url := f"http://127.0.0.1:{port}"):
                assert process.poll() is None, f"This command failed: {command}"
                time.sleep(0.2)
            yield f"{url}/v1"
        finally:
            process.terminate()


def _is_healthy(url: str) -> bool:
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    return False


def _ask_questions(url: str, has_vision: bool) -> None:
    assistant = harken.Harken("llama", api_base=url, local_model="256m")
    client, exchanges = assistant.models.remote_answerer.client, []
    complete_chat = client.complete_chat

    def record_exchange(messages: list[dict]) -> tuple[str, bool]:
        exchanges.append(("image_url" in str(messages), (result := complete_chat(messages))[0]))
        return result

    client.complete_chat = record_exchange
    recording = assistant.open_recording(VIDEO, remember=False)
    logging.getLogger("harken").addHandler(log := BufferingHandler(capacity=1000))
    for question, expected_word in EXPECTED_WORDS.items():
        exchange_count = len(exchanges)
        answer = assistant.start_conversation(recording).ask(question).answer
        replies = [reply[:200] for _, reply in exchanges[exchange_count:]]
        print(f"{question}\n  Replies: {replies}\n  Answer: {answer}", flush=True)
        assert expected_word in answer.lower()
    frame_request_count = sum(has_frames for has_frames, _ in exchanges)
    print(f"{len(exchanges)} requests with evidence, {frame_request_count} of them with frames")
    rejected_count = sum("does not support the reply" in item.getMessage() for item in log.buffer)
    print(f"{len(exchanges) - rejected_count} replies passed verification")
    assert rejected_count < len(exchanges)
    assert bool(frame_request_count) == has_vision


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gguf", help="a chat model")
    parser.add_argument("--mmproj", help="its vision encoder")
    parser.add_argument("--llama-server", default="llama-server")
    options = parser.parse_args()
    os.environ["HARKEN_MODEL_API_KEY"] = api_key = secrets.token_hex(16)
    with _run_llama_server(options, api_key) as url:
        _ask_questions(url, bool(options.mmproj))
        os.environ["HARKEN_MODEL_API_KEY"] = "wrong-key"
        try:
            harken.Harken("llama", api_base=url, local_model="256m").ask(VIDEO, "What do you hear?")
        except ModelError as error:
            print(f"With a wrong key: {error}")
        else:
            raise AssertionError("A wrong key was accepted.")


if __name__ == "__main__":
    main()
