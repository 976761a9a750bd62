"""A short question's latency while the server indexes an hour of video, against its idle latency.

The hour repeats examples/kitchen.mp4, first as one file, and then as many, so that the questions
meet every stage of indexing. A cold question is about a new upload, and a warm one about an
analysed one. Idle latency is measured before, between and after the two indexes.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import av
import httpx2

from benchmarks.common import BENCHMARK_DIRECTORY
from benchmarks.serving.client import post_question, run_server, upload_file

VIDEO = BENCHMARK_DIRECTORY.parent / "examples" / "kitchen.mp4"
QUESTION = "What do you hear?"
MAX_RATIO = 3
PAUSE_SECONDS = 0.5  # Between two questions.
type Latencies = dict[str, list[float]]


def _write_loop(path: Path, seconds: float) -> None:
    with av.open(VIDEO) as source, av.open(path, "w") as output:
        output.metadata["title"] = path.name  # Identical files would be indexed once.
        streams = [output.add_stream_from_template(stream) for stream in source.streams]
        duration = source.duration / av.time_base
        packets = [(p, p.stream.index, p.pts, p.dts, p.time_base) for p in source.demux() if p.size]
        for index in range(round(seconds / duration)):
            for original, stream_index, pts, dts, time_base in packets:
                if pts >= 0:  # The audio's priming would overlap the previous repetition.
                    packet, offset = av.Packet(bytes(original)), round(index * duration / time_base)
                    packet.stream, packet.time_base = streams[stream_index], time_base
                    packet.pts, packet.dts = pts + offset, dts + offset
                    packet.is_keyframe = original.is_keyframe
                    output.mux(packet)


def _measure_latencies(http: httpx2.Client, seconds: float, latencies: Latencies) -> Latencies:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        route = upload_file(http, VIDEO)
        for kind in ("cold", "warm", "warm"):
            time.sleep(PAUSE_SECONDS)
            start_time = time.perf_counter()
            assert "alarm" in post_question(http, route, QUESTION, stream=False)["answer"]
            latencies[kind].append(time.perf_counter() - start_time)
        http.delete(route)
    return latencies


def _measure_during_index(http: httpx2.Client, seconds: float) -> Latencies:
    finished, stages = Event(), {}

    def run_index() -> None:
        with http.stream("POST", "/v1/index", json={"stream": True}) as response:
            for event in httpx2.EventSource(response.raise_for_status()):
                assert event.event == "progress", f"The index ended early: {event.data}"
                progress = json.loads(event.data)
                stages[progress["stage"]] = progress["share"]
                if finished.is_set():
                    return

    with ThreadPoolExecutor(1) as executor:
        indexing = executor.submit(run_index)
        try:
            latencies = _measure_latencies(http, seconds, defaultdict(list))
        finally:
            finished.set()
        indexing.result()
    while http.get("/health").json()["running"]:
        time.sleep(0.1)
    print(f"The index's last progress by stage: {stages}", flush=True)
    return latencies


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="256m")
    parser.add_argument("--seconds", type=float, default=40, help="to measure during each index")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HARKEN_DATA_DIR"] = str(Path(directory, "data"))
        (library := Path(directory, "library")).mkdir()
        with run_server(options.model, "--library", library) as (http, _):
            post_question(http, upload_file(http, VIDEO), QUESTION, stream=False)
            idle, busy = _measure_latencies(http, options.seconds / 5, defaultdict(list)), {}
            for file_count in (1, 120):
                paths = [library / f"{index}.mp4" for index in range(file_count)]
                for path in paths:
                    _write_loop(path, 3600 / file_count)
                busy[file_count] = _measure_during_index(http, options.seconds)
                _measure_latencies(http, options.seconds / 5, idle)
    ratios = []
    for file_count, latencies in busy.items():
        for kind, values in latencies.items():
            idle_median, median = statistics.median(idle[kind]), statistics.median(values)
            ratios.append(median / idle_median)
            print(
                f"{file_count:3} files, {len(values):2} {kind} questions: "
                f"median {1000 * median:.0f} ms ({ratios[-1]:.2f} times idle), "
                f"worst {1000 * max(values):.0f} ms ({max(values) / idle_median:.2f} times). "
                f"Idle: median {1000 * idle_median:.0f} ms, worst {1000 * max(idle[kind]):.0f} ms"
            )
    sys.exit(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    main()
