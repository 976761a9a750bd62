"""Correctness and memory with eight concurrent clients, each with its own video.

Every answer must equal Python's for the same video and question, evidence included. Each client
uploads its video anew for every five questions, so that the server's caches fill and turn over.
"""

import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import numpy as np

import harken
from benchmarks.common import create_parser, print_fraction, read_samples, write_media
from benchmarks.serving.client import (
    get_cpu_seconds,
    post_completion,
    post_question,
    run_server,
    upload_file,
)
from harken.media import RATE, Media

CLIENT_COUNT = 8
QUESTIONS = [
    "What do you hear?",
    "What is said?",
    "Is there music?",
    "What sound comes first?",
    "How long is the video?",
    "Is it indoors?",  # It is slow, so each client asks it once, at a different time.
]
ROUND_SIZE = 5


def _select_videos(data: Path) -> list[Path]:
    by_set = {}
    for path in sorted((data / "videos").glob("*.mp4")):
        if (media := Media(path)).has_audio and media.duration < 12:
            by_set.setdefault(path.name.split("_")[0], path)
    return list(by_set.values())[:CLIENT_COUNT]


def _select_compared_fields(answer: dict) -> list:
    return [answer[field] for field in ("answer", "sounds", "speech", "frames")]


def _run_clients(http, process, videos: list[Path], requests: int) -> list[tuple]:
    answers, memory, health_latencies, finished = [], [], [], threading.Event()

    def run_client(video: Path) -> None:
        for turn in range(requests // len(videos)):
            round_index, position = divmod(turn, ROUND_SIZE)
            is_visual = (
                position == ROUND_SIZE - 1 and round_index == videos.index(video) % ROUND_SIZE
            )
            question, stream = QUESTIONS[position + is_visual], bool(turn % 2)
            if question == QUESTIONS[0]:
                route = upload_file(http, video)
            if question in QUESTIONS[1:3]:
                answer = post_completion(http, video, question, stream)
            else:
                answer = post_question(http, route, question, stream)
            answers.append((video, question, _select_compared_fields(answer)))
            memory.append(process.memory_info().rss / 1e6)

    def poll_health() -> None:
        while not finished.wait(0.25):
            start_time = time.perf_counter()
            http.get("/health").raise_for_status()
            health_latencies.append(time.perf_counter() - start_time)

    with ThreadPoolExecutor(len(videos) + 1) as threads:
        polling = threads.submit(poll_health)
        try:
            list(threads.map(run_client, videos))
        finally:
            finished.set()
        polling.result()
    peaks = ", ".join(f"{part.max():.0f}" for part in np.array_split(memory, 5))
    print(f"Peak memory in each fifth of the requests: {peaks} MB")
    median_ms, max_ms = 1000 * statistics.median(health_latencies), 1000 * max(health_latencies)
    print(
        f"Health answered {len(health_latencies)} times: "
        f"median {median_ms:.0f} ms, worst {max_ms:.0f} ms"
    )
    return answers


def _measure_cancellation(http, process, video: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        samples = np.resize(read_samples(video), 1800 * RATE)
        route = upload_file(http, write_media(Path(directory, "long.mkv"), None, samples))
    with http.stream("POST", f"{route}/listen", json={"stream": True}) as response:
        # The second event comes as a batch starts, which is the worst time to cancel.
        next(islice((line for line in response.iter_lines() if "Listening" in line), 1, None))
        disconnect_time, cpu_before = time.perf_counter(), get_cpu_seconds(process)
    while http.get("/health").json()["running"]:
        time.sleep(0.05)
    print(
        f"A client left a 30-minute job, which stopped in "
        f"{time.perf_counter() - disconnect_time:.1f} s "
        f"({get_cpu_seconds(process) - cpu_before:.1f} s of CPU)"
    )


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__)
    parser.add_argument("--requests", type=int, default=200)
    options = parser.parse_args()
    videos = _select_videos(options.data)
    with run_server(options.model) as (http, process):
        answers = _run_clients(http, process, videos, options.requests)
        _measure_cancellation(http, process, videos[0])

    assistant, expected = harken.Harken(options.model), {}
    for video in videos:
        recording = assistant.open_recording(video, remember=False)
        for question in QUESTIONS:
            expected[video, question] = _select_compared_fields(
                asdict(assistant.start_conversation(recording).ask(question))
            )
    distinct_answers = {repr(expected[video, QUESTIONS[0]]) for video in videos}
    print(f"{len(videos)} videos, which Python hears in {len(distinct_answers)} different ways")
    matches = [actual == expected[video, question] for video, question, actual in answers]
    print_fraction("Equal to Python's", matches)
    sys.exit(not all(matches))


if __name__ == "__main__":
    main()
