"""What HTTP adds to a warm answer about examples/kitchen.mp4.

Python and `harken serve` take turns at the same question, having both perceived the file. HTTP's
times include the client's work, and a chat completion sends the whole video each time.
"""

import argparse
import statistics
import time
from collections import defaultdict

import harken
from benchmarks.common import BENCHMARK_DIRECTORY
from benchmarks.serving.client import (
    get_cpu_seconds,
    post_completion,
    post_question,
    run_server,
    upload_file,
)

VIDEO = BENCHMARK_DIRECTORY.parent / "examples" / "kitchen.mp4"
QUESTION = "What do you hear?"


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="500m")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    assistant = harken.Harken(options.model)
    recording = assistant.open_recording(VIDEO, remember=False)
    with run_server(options.model) as (http, process):
        route = upload_file(http, VIDEO)
        clients = {
            "Python": lambda: assistant.start_conversation(recording).ask(QUESTION).answer,
            "ask": lambda: post_question(http, route, QUESTION, stream=False)["answer"],
            "ask, streamed": lambda: post_question(http, route, QUESTION, stream=True)["answer"],
            "chat": lambda: post_completion(http, VIDEO, QUESTION, stream=False)["answer"],
            "chat, streamed": lambda: post_completion(http, VIDEO, QUESTION, stream=True)["answer"],
        }
        assert len({client() for client in clients.values()}) == 1
        wall_times, cpu_times = defaultdict(list), defaultdict(list)
        for _ in range(options.rounds):
            for name, client in clients.items():
                time.sleep(0.1)  # The other process's threads spin for a moment after their work.
                wall, cpu = time.perf_counter(), time.process_time() + get_cpu_seconds(process)
                client()
                wall_times[name].append(time.perf_counter() - wall)
                cpu_times[name].append(time.process_time() + get_cpu_seconds(process) - cpu)
    for name in clients:
        print(
            f"{name:15} wall {_format_overhead(wall_times, name)}   "
            f"CPU {_format_overhead(cpu_times, name)}"
        )


def _format_overhead(times: dict[str, list[float]], name: str) -> str:
    median, base = statistics.median(times[name]), statistics.median(times["Python"])
    return f"{1000 * median:5.0f} ms ({median / base - 1:+6.1%})"


if __name__ == "__main__":
    main()
