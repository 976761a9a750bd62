"""The peer for transcripts: faster-whisper in int8, with voice detection, and greedy as Harken is.

    python transcriber.py [--batched] [--word-times] MODEL THREADS [FILE]

Without a file, it answers each line of {"media": FILE, "language": CODE or null} on its standard
input.
"""

import argparse
import json
import sys

from faster_whisper import BatchedInferencePipeline, WhisperModel


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("threads", type=int)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--batched", action="store_true")
    parser.add_argument("--word-times", action="store_true")
    args = parser.parse_args()
    model = WhisperModel(args.model, device="cpu", compute_type="int8", cpu_threads=args.threads)
    pipeline = BatchedInferencePipeline(model) if args.batched else model
    for row in [{"media": args.file}] if args.file else map(json.loads, sys.stdin):
        segments, _ = pipeline.transcribe(
            row["media"],
            language=row.get("language"),
            beam_size=1,
            vad_filter=True,
            word_timestamps=args.word_times,
        )
        print(json.dumps("".join(segment.text for segment in segments)), flush=True)


if __name__ == "__main__":
    main()
