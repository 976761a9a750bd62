"""Latency beside the peers, alternating on the same cores, with new files in each round.

A peer writes no more tokens than Harken did. benchmarks/peers/README.md says how to set them up.
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure
from PIL import Image

import harken
from benchmarks.common import (
    BENCHMARK_DIRECTORY,
    HARKEN,
    PEER_DIRECTORY,
    create_parser,
    time_process,
)
from benchmarks.peers.clients import (
    LlamaChat,
    prepare_whisper_directory,
    run_llama_server,
    run_worker,
)
from benchmarks.serving.client import post_question, run_server, upload_file
from benchmarks.speed.inputs import concatenate_videos, list_ten_second_videos, write_speech
from harken.analysis.visual.encoder import resize_to_square
from harken.assistant.conversation import Conversation
from harken.environment import get_thread_count
from harken.media import Media

PICTURE, SOUND = "What colour is the main object?", "What do you hear?"
FOLLOW_UP = "What colour is the floor?"
HARKEN_NAME, HTTP_NAME = "Harken", "Harken by HTTP"


class _Comparison:
    def __init__(self, peer: str, llama: Path, directory: Path, stack: ExitStack) -> None:
        self.directory, self.harken = directory, harken.Harken()
        self.stock_command = [peer, PEER_DIRECTORY / "stock.py"]
        whisper = prepare_whisper_directory(peer)
        self.whisper_command = [
            peer,
            PEER_DIRECTORY / "transcriber.py",
            whisper,
            str(get_thread_count()),
        ]
        self.stock = stack.enter_context(run_worker(self.stock_command))
        self.whisper = stack.enter_context(run_worker(self.whisper_command))
        self.llama = stack.enter_context(run_llama_server(llama))
        self.http, _ = stack.enter_context(run_server("500m"))
        # A child's peak memory starts at its parent's, so the parent must be small.
        self.launcher = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
        self.seconds = defaultdict(lambda: defaultdict(list))

    def record_time(self, job: str, system: str, seconds: float, result: object = "") -> None:
        self.seconds[job][system].append(seconds)
        print(f"{job}, {system}: {seconds:.3f} s {str(result)[:100]!r}", file=sys.stderr)

    def time_call(self, job: str, system: str, function: Callable[[], object]) -> object:
        time.sleep(0.3)  # The last runner's threads spin for a moment.
        start_time = time.perf_counter()
        result = function()
        self.record_time(job, system, time.perf_counter() - start_time, result)
        return result

    def time_command(self, job: str, system: str, command: list) -> str:
        seconds, _, gigabytes, output = self.launcher.submit(time_process, command).result()
        self.record_time(f"{job}, whole process", system, seconds, f"{gigabytes:.2f} GB {output}")
        return output

    def count_tokens(self, answer: str) -> int:
        return len(self.harken.models.generator.prompt_encoder.encode_text(f" {answer}")) + 1

    def time_first_question(self, job: str, video: Path, question: str) -> Conversation:
        chat = self.harken.chat(video)
        max_tokens = self.count_tokens(
            self.time_call(job, HARKEN_NAME, lambda: chat.ask(question).answer)
        )
        http = self.http
        self.time_call(
            job,
            HTTP_NAME,
            lambda: post_question(http, upload_file(http, video), question, False)["answer"],
        )
        self.time_call(
            job, "stock", lambda: self.stock(media=video, question=question, max_tokens=max_tokens)
        )
        return chat

    def time_picture_questions(self, video: Path) -> None:
        chat = self.time_first_question("Picture question", video, PICTURE)
        job, max_tokens = "The same, given Harken's frames", self.count_tokens(chat.last.answer)
        frames = [self.directory / f"{index}.png" for index in range(len(chat.last.frames))]
        start_time = time.perf_counter()
        images = [resize_to_square(frame.image) for frame in Media(video).frames(chat.last.frames)]
        # The peers are spared decoding the video, so that time is not counted for Harken either.
        decoding = time.perf_counter() - start_time
        self.record_time(
            job, HARKEN_NAME, self.seconds["Picture question"][HARKEN_NAME][-1] - decoding
        )
        for path, image in zip(frames, images, strict=True):
            Image.fromarray(image).save(path)
        self.time_call(
            job, "stock", lambda: self.stock(media=frames, question=PICTURE, max_tokens=max_tokens)
        )
        llama = LlamaChat(self.llama, frames)
        self.time_call(job, "llama.cpp", lambda: llama.ask_question(PICTURE, max_tokens))

        max_tokens = self.count_tokens(
            self.time_call("Follow-up", HARKEN_NAME, lambda: chat.ask(FOLLOW_UP).answer)
        )
        self.time_call("Follow-up", "llama.cpp", lambda: llama.ask_question(FOLLOW_UP, max_tokens))

    def time_transcription(self, job: str, file: Path) -> None:
        self.time_call(
            job, HARKEN_NAME, lambda: " ".join(s.text for s in self.harken.listen(file).speech)
        )
        self.time_call(job, "faster-whisper", lambda: self.whisper(media=file))

    def time_loaded_models(self, video: Path) -> None:
        self.time_picture_questions(video)
        self.time_first_question("Sound question", video, SOUND)
        self.time_call(
            "Sounds", HARKEN_NAME, lambda: self.harken.listen(video, speech=False).sounds
        )
        self.time_transcription("Transcript", video)

    def time_processes(self, video: Path) -> None:
        for job, question in ("Picture question", PICTURE), ("Sound question", SOUND):
            answer = self.time_command(
                job, HARKEN_NAME, [HARKEN, "ask", video, question]
            ).splitlines()[0]
            max_tokens = ["--max-tokens", str(self.count_tokens(answer))]
            self.time_command(job, "stock", [*self.stock_command, video, question, *max_tokens])
        self.time_command("Sounds", HARKEN_NAME, [HARKEN, "listen", video, "--no-speech"])
        self.time_command("Transcript", HARKEN_NAME, [HARKEN, "listen", video])
        self.time_command("Transcript", "faster-whisper", [*self.whisper_command, video])
        self.time_command("Help", HARKEN_NAME, [HARKEN, "--help"])

    def time_speech(self, short: Path, long: Path) -> None:
        self.time_transcription("Transcript of 30 s of talk", short)
        self.time_command(
            "Sounds in 3 minutes", HARKEN_NAME, [HARKEN, "listen", long, "--no-speech"]
        )
        job = "Transcript of 3 minutes of talk"
        self.time_command(job, HARKEN_NAME, [HARKEN, "listen", long])
        self.time_command(job, "faster-whisper", [*self.whisper_command, long])


def _print_table(medians: dict[str, dict[str, float]]) -> None:
    print("| Job | Harken | Peer | Its time | Ratio |\n|---|---|---|---|---|")
    for job, times in medians.items():
        harken_cell = f"{times[HARKEN_NAME]:.3g} s" + (
            f" ({times[HTTP_NAME]:.3g} by HTTP)" if HTTP_NAME in times else ""
        )
        peers = {system: s for system, s in times.items() if system not in (HARKEN_NAME, HTTP_NAME)}
        cells = [
            f"{system} | {s:.3g} s | {s / times[HARKEN_NAME]:.1f}" for system, s in peers.items()
        ]
        for peer in cells or ["| |"]:
            print(f"| {job} | {harken_cell} | {peer} |")


def _plot_ratios(medians: dict[str, dict[str, float]], path: Path) -> None:
    ratios = {
        f"{job}: {system}": seconds / times[HARKEN_NAME]
        for job, times in medians.items()
        for system, seconds in times.items()
        if system not in (HARKEN_NAME, HTTP_NAME)
    }
    axes = Figure((9, 4.5), layout="constrained").subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), log=True), fmt=" %.1f")
    axes.axvline(1, color="black")
    limits = min(1, *ratios.values()) / 2, 2 * max(ratios.values())
    axes.set(xlabel="The peer's time over Harken's", xlim=limits)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.figure.savefig(path, dpi=90)


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--peer", required=True, help="the Python of the peers' environment")
    parser.add_argument("--llama", required=True, type=Path, help="llama.cpp's directory")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--plot", type=Path, default=BENCHMARK_DIRECTORY.parent / "docs" / "speed.png"
    )
    args = parser.parse_args()
    clips = list_ten_second_videos(args.data)[3:]  # The first three are kept for profiling.
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        comparison = _Comparison(args.peer, args.llama, directory, stack)
        comparison.time_loaded_models(
            BENCHMARK_DIRECTORY.parent / "examples" / "kitchen.mp4"
        )  # Only to warm everything up.
        comparison.seconds.clear()
        for index in range(args.rounds):
            video = concatenate_videos(clips[3 * index :][:3], directory / f"{index}.mp4")
            comparison.time_loaded_models(video)
            comparison.time_processes(video)
            comparison.time_speech(
                *(write_speech(args.data, directory / f"{s}.mkv", s, 50 * index) for s in (30, 180))
            )
    medians = {
        job: {system: median(seconds) for system, seconds in times.items()}
        for job, times in comparison.seconds.items()
    }
    _print_table(medians)
    _plot_ratios(medians, args.plot)


if __name__ == "__main__":
    main()
