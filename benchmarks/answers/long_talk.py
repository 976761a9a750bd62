"""Right answers, their times and peak memory, for facts planted in a one-hour talk.

Twenty model-written facts are synthesised at even intervals among LibriSpeech dev-clean
utterances, which repeat. A shorter talk holds the first facts, at most one in 30 s. An answer is
right if the text before its quotation matches `accept`, and timed if it also states a time within
TOLERANCE_SECONDS of the fact.
"""

import json
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.answers.talks import PAUSE_SECONDS, read_tsv, synthesize_speech
from benchmarks.common import (
    BENCHMARK_DIRECTORY,
    HARKEN,
    create_parser,
    enable_cache,
    print_fraction,
    read_samples,
    time_process,
    write_media,
)
from benchmarks.sound.scenes import list_held_out_speech
from harken.formats.timestamps import format_timestamp, parse_timestamp
from harken.media import RATE

TOLERANCE_SECONDS = 5
MIN_FACT_INTERVAL_SECONDS = 30
TIMESTAMP = re.compile(r"\b[Aa]t (\d+(?::\d\d)+)")


def write_talk(
    path: Path, statements: list[str], filler_paths: list[Path], seconds: float
) -> list[tuple[float, float]]:
    """Write a talk of about `seconds`, and return the start and end time of each statement."""
    fillers = map(cache(read_samples), cycle(filler_paths))
    blocks, spans, sample_count = [], [], 0

    def append_block(samples: np.ndarray) -> None:
        nonlocal sample_count
        blocks.append(np.pad(samples, (0, int(PAUSE_SECONDS * RATE))))
        sample_count += len(blocks[-1])

    def fill_until(time: float) -> None:
        while sample_count < time * RATE:
            append_block(next(fillers))

    for index, statement in enumerate(statements):
        fill_until((index + 0.5) * seconds / len(statements))
        start = sample_count / RATE
        append_block(synthesize_speech([(index % 2, statement)]))
        spans.append((start, sample_count / RATE))
    fill_until(seconds)
    write_media(path, None, np.concatenate(blocks))
    return spans


def grade_answer(result: dict, accept: str, span: tuple[float, float]) -> tuple[bool, bool]:
    """Return whether `result` is right, and whether it is right with a time near `span`."""
    if result["cannot_tell"]:
        return False, False
    text = result["answer"]
    # An answer that is only a quotation is graded on its first one.
    graded_text = next(filter(None, TIMESTAMP.split(text)[::2]), "")
    is_right = bool(re.search(accept, graded_text.lower()))
    start, end = span[0] - TOLERANCE_SECONDS, span[1] + TOLERANCE_SECONDS
    has_time = any(start <= parse_timestamp(time) <= end for time in TIMESTAMP.findall(text))
    return is_right, is_right and has_time


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--work", type=Path, help="a directory that keeps the analysis for a rerun")
    args = parser.parse_args()
    seconds = 60 * args.minutes
    facts = read_tsv(BENCHMARK_DIRECTORY / "data" / "long_talk_facts.tsv")
    facts = facts[: max(int(seconds / MIN_FACT_INTERVAL_SECONDS), 1)]
    with tempfile.TemporaryDirectory() as directory:
        enable_cache(args.work or Path(directory, "cache"))
        talk_path, rows_path = Path(directory, "talk.mka"), Path(directory, "rows.jsonl")
        statements = [fact["statement"] for fact in facts]
        # A child's peak memory starts at its parent's, so the talk is built in another process.
        with ProcessPoolExecutor(1) as executor:
            arguments = talk_path, statements, list_held_out_speech(args.data), seconds
            spans = executor.submit(write_talk, *arguments).result()
        rows = ({"media": str(talk_path), "question": fact["question"]} for fact in facts)
        rows_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        command = [HARKEN, "ask", "--model", args.model, "--batch", rows_path]
        wall_seconds, cpu_seconds, peak_gb, output = time_process(command)
    grades = []
    for fact, span, line in zip(facts, spans, output.splitlines(), strict=True):
        result = json.loads(line)
        grades.append(grade_answer(result, fact["accept"], span))
        verdict = "abstained" if result["cannot_tell"] else "right" if grades[-1][0] else "wrong"
        print(
            f"{verdict:10}{format_timestamp(span[0]):>8}  {fact['question']}  ->", result["answer"]
        )
    print_fraction("Right", [is_right for is_right, _ in grades])
    print_fraction("Right, with the time", [is_timed for _, is_timed in grades])
    print(f"{wall_seconds:.0f} s, {cpu_seconds:.0f} s of CPU, peak memory {peak_gb:.2f} GB")


if __name__ == "__main__":
    main()
