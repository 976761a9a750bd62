"""Shared code: arguments, data tables, running commands, and writing media files."""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import av
import numpy as np

from harken.media import RATE, Media

HARKEN = str(Path(sys.executable).with_name("harken"))
BENCHMARK_DIRECTORY = Path(__file__).parent
PEER_DIRECTORY = BENCHMARK_DIRECTORY / "peers"
# Benchmarks measure perception itself, and leave the user's cache and index alone.
os.environ["HARKEN_PERCEIVED_GB"] = "0"
_DATA_DIRECTORY = tempfile.TemporaryDirectory()
os.environ["HARKEN_DATA_DIR"] = _DATA_DIRECTORY.name
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # faster-whisper uses ONNX Runtime too.


def create_parser(description: str | None, *, model: bool = True) -> argparse.ArgumentParser:
    """Return a parser with the `data` argument and, if `model`, the --model option."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=lambda text: Path(text).resolve(), help="the data directory")
    if model:
        parser.add_argument("--model", default="500m")
    return parser


def read_json_lines(path: Path) -> list[dict]:
    """Return the objects of a JSON Lines file."""
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def read_csv(path: Path) -> list[dict[str, str]]:
    """Return the rows of a CSV file."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def run_batch(command: list[str], rows: list[dict]) -> list[dict]:
    """Return the JSON lines that `command --batch ROWS.jsonl` prints for `rows`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.jsonl")
        path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
        # The exit status is 1 if any row is refused, and that row then has an "error".
        output = subprocess.run([*command, "--batch", path], stdout=subprocess.PIPE, check=False)
    return [json.loads(line) for line in output.stdout.splitlines()]


def ask_harken(rows: list[dict], model: str) -> list[dict]:
    """Return the results of `harken ask --batch` for `rows`."""
    return run_batch([HARKEN, "ask", "--model", model], rows)


def read_samples(path: Path) -> np.ndarray:
    """Return the whole soundtrack of `path`, as 16 kHz mono."""
    return np.concatenate(list(Media(path).sound()))


def write_media(target: Path, video_source: Path | None, samples: np.ndarray | None) -> Path:
    """Write `samples` losslessly, with the video stream of `video_source`. Return `target`."""
    with av.open(target, "w", format="matroska", options={"fflags": "+bitexact"}) as out:
        packets = []
        if samples is not None:
            audio = out.add_stream("pcm_f32le", rate=RATE, layout="mono")
        if video_source:
            with av.open(video_source) as source:
                video = out.add_stream_from_template(source.streams.video[0])
                packets = [packet for packet in source.demux(video=0) if packet.size]
                for packet in packets:
                    packet.stream = video
                out.mux(packets)
        for start in range(0, 0 if samples is None else len(samples), RATE):
            block = samples[None, start : start + RATE].astype(np.float32)
            frame = av.AudioFrame.from_ndarray(block, format="flt", layout="mono")
            frame.sample_rate, frame.pts = RATE, start
            out.mux(audio.encode(frame))
    return target


def read_human_labels(data: Path, *, dev: bool = False) -> dict[str, str]:
    """Return people's labels for each test clip. `dev` includes the development split."""
    texts_by_file = defaultdict(list)
    for row in read_csv(data / "videos" / "videos.csv"):
        texts_by_file[f"videos/{row['file']}"] += filter(None, [row["audible"]])
    for row in read_csv(data / "captioned_audio" / "captions.csv"):
        texts_by_file[f"captioned_audio/{row['file']}"].append(row["caption"])
    questions = read_json_lines(data / "questions.jsonl")
    dev_files = {
        row.get("sound_from") or row["media"] for row in questions if row["split"] == "dev"
    }
    files = (
        file for file, texts in texts_by_file.items() if texts and (dev or file not in dev_files)
    )
    return {file: " | ".join(texts_by_file[file]) for file in files}


def time_process(command: list) -> tuple[float, float, float, str]:
    """Return a process's wall seconds, CPU seconds, peak GB and standard output."""
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    seconds = time.perf_counter() - start_time
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9, output


def enable_cache(directory: Path) -> None:
    """Give this process and its children an analysis cache in `directory`."""
    os.environ.update(HARKEN_PERCEIVED_IN=str(directory), HARKEN_PERCEIVED_GB="2")


def add_index_option(parser: argparse.ArgumentParser) -> None:
    """Add --keep, which sets HARKEN_DATA_DIR for this process and its children."""

    def select_directory(text: str) -> None:
        os.environ["HARKEN_DATA_DIR"] = text

    help = "a directory in which the index is kept, so that later runs skip the analysis"
    parser.add_argument("--keep", type=select_directory, metavar="DIR", help=help)


def print_fraction(name: str, outcomes: list[bool]) -> None:
    """Print how many of `outcomes` are true."""
    print(f"{name}: {sum(outcomes)} of {len(outcomes)} ({np.mean(outcomes):.1%})", flush=True)
