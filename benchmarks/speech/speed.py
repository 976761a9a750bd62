"""`harken listen` beside faster-whisper's two pipelines, as whole processes that alternate.

Both have the same Whisper in int8, greedy decoding, voice detection, language detection and the
same threads. Only Harken also finds sounds, speakers and, unless --word-times is given, word times.
The peer's batched pipeline has its default batch of 8. Analysis caches are off.
"""

import json
import sys
import tempfile
from collections import defaultdict
from itertools import compress
from pathlib import Path
from statistics import median

import jiwer
import numpy as np
from transformers import WhisperTokenizer

from benchmarks.common import (
    BENCHMARK_DIRECTORY,
    PEER_DIRECTORY,
    create_parser,
    read_csv,
    time_process,
)
from benchmarks.peers.clients import prepare_whisper_directory
from benchmarks.speed.inputs import concatenate_videos, list_ten_second_videos, write_speech
from harken.environment import get_thread_count
from harken.runtime.hub import TRANSCRIBER, fetch_model

_INPUT_FILES = {"short": "talk-30s.mkv", "talk": "talk-300s.mkv", "video": "video-300s.mp4"}
_HARKEN, _SOUNDS_ONLY, _PEERS = "Harken", "Harken --no-speech", ("plain", "batched")


def _prepare_input(data: Path, name: str, directory: Path) -> Path:
    if (path := directory / _INPUT_FILES[name]).exists():
        return path
    if name == "video":
        return concatenate_videos(list_ten_second_videos(data)[:30], path)
    return write_speech(data, path, 30 if name == "short" else 300, 0)


def _read_text(output: str) -> str:
    result = json.loads(output)
    return result if isinstance(result, str) else " ".join(s["text"] for s in result["speech"])


def _compute_talk_error_rate(data: Path, text: str) -> float:
    """Return the word error rate of `text`, a transcript of the 300 s talk."""
    rows = [r for r in read_csv(data / "sounds" / "clips.csv") if r["set"] == "librispeech_dev"]
    # The last utterance is truncated. It counts if its middle is in the talk.
    seconds = np.array([float(row["seconds"]) + 0.5 for row in rows])
    included = compress(rows, seconds.cumsum() - seconds / 2 < 300)
    normalize = WhisperTokenizer.from_pretrained(fetch_model(TRANSCRIBER)).normalize
    return jiwer.wer(normalize(" ".join(row["transcript"] for row in included)), normalize(text))


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("peer", help="the Python that has faster-whisper")
    parser.add_argument("--speech-model", default=TRANSCRIBER, help="a Hugging Face name")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--inputs", nargs="+", choices=_INPUT_FILES, default=list(_INPUT_FILES))
    parser.add_argument("--input-directory", type=Path, help="keeps the inputs for the next run")
    parser.add_argument("--word-times", action="store_true", help="ask the peer for them too")
    args = parser.parse_args()
    listen = [
        sys.executable,
        "-m",
        "harken",
        "listen",
        "--json",
        "--speech-model",
        args.speech_model,
    ]
    model = prepare_whisper_directory(args.peer, args.speech_model)
    peer = [args.peer, PEER_DIRECTORY / "transcriber.py", *["--word-times"] * args.word_times]
    peer_arguments = [model, str(get_thread_count())]
    commands = {
        _HARKEN: listen,
        "plain": [*peer, *peer_arguments],
        "batched": [*peer, "--batched", *peer_arguments],
        _SOUNDS_ONLY: [*listen, "--no-speech"],
    }
    time_process([*listen, BENCHMARK_DIRECTORY.parent / "examples" / "kitchen.mp4"])  # Converts.
    with tempfile.TemporaryDirectory() as directory:
        for name in args.inputs:
            path = _prepare_input(args.data, name, args.input_directory or Path(directory))
            measurements, texts = defaultdict(list), {}
            for _ in range(args.rounds):
                for system, command in commands.items():
                    *values, output = time_process([*command, path])
                    texts[system] = _read_text(output)
                    measurements[system].append((*values, len(texts[system].split())))
            medians = {
                key: list(map(median, zip(*rows, strict=True)))
                for key, rows in measurements.items()
            }
            for system, (wall, cpu, gigabytes, word_count) in medians.items():
                print(
                    f"{path.name}, {system}: {wall:.1f} s, {cpu:.1f} CPU s, "
                    f"{gigabytes:.2f} GB, {word_count:.0f} words"
                )
                if name == "talk" and system != _SOUNDS_ONLY:
                    print(
                        f"  word errors: {_compute_talk_error_rate(args.data, texts[system]):.1%}"
                    )
            wall, cpu = (
                min(medians[key][i] for key in _PEERS) / medians[_HARKEN][i] for i in (0, 1)
            )
            print(
                f"{path.name}: {wall:.2f} times the faster peer's speed, {cpu:.2f} by CPU time",
                flush=True,
            )


if __name__ == "__main__":
    main()
