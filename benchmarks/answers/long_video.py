"""Time, memory and timestamp accuracy of `find` and `ask` on a two-hour video.

The targets are ten held-out sounds, one for each of the labels with the most such
recordings, and ten sentences of LibriSpeech dev-clean, each between two others. A quarter of
the other half-minutes hold speech, and a quarter music. The short video is the long one's start.
"""

import csv
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import numpy as np

import harken
from benchmarks.common import (
    BENCHMARK_DIRECTORY,
    HARKEN,
    ask_harken,
    create_parser,
    enable_cache,
    print_fraction,
    time_process,
)
from benchmarks.sound.scenes import (
    Source,
    add_sound,
    cut_excerpt,
    list_held_out_sounds,
    list_held_out_speech,
    make_background_noise,
)
from harken.analysis.sound.labels import get_label, include_ancestors
from harken.formats.timestamps import format_timestamp, parse_timestamp
from harken.media import RATE

SLOT_SECONDS = 30
TOLERANCE_SECONDS = 3


@dataclass
class _Target:
    path: Path
    query: str
    question: str
    is_speech: bool
    start: float = 0.0


def _select_targets(data: Path, sounds: list[Source], split: str) -> list[_Target]:
    single_label_sources = {
        s.group: s for s in sounds if len(s.labels) == 1 and not s.is_music
    }.values()
    targets, selected_labels = [], set()
    for (name,), _ in Counter(source.labels for source in single_label_sources).most_common():
        # A dog and a bark could not be told apart.
        if len(targets) < 10 and not any(
            {name, other} <= include_ancestors(n)
            for other in selected_labels
            for n in (name, other)
        ):
            selected_labels.add(name)
            path = next(source.path for source in single_label_sources if name in source.labels)
            phrase = get_label(name).phrase
            targets.append(_Target(path, phrase, f"When do you hear {phrase}?", False))
    with (BENCHMARK_DIRECTORY / "data" / "long_facts.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            path = data / "sounds" / "librispeech_dev" / f"{row['utterance']}.opus"
            targets += [_Target(path, row["query"], row["question"], True)] * (
                row["split"] == split
            )
    return targets


def _generate_slots(
    data: Path, sounds: list[Source], targets: list[_Target], count: int
) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    speech = sorted(set(list_held_out_speech(data)) - {target.path for target in targets})
    music = [source.path for source in sounds if source.is_music]
    positions = dict(zip(rng.permutation(count), targets, strict=False))
    for slot in range(count):
        samples, time, target = (
            make_background_noise(SLOT_SECONDS, rng),
            rng.uniform(0.5, 4),
            positions.get(slot),
        )
        if target:
            paths = (
                [rng.choice(speech), target.path, rng.choice(speech)]
                if target.is_speech
                else [target.path]
            )
        else:
            paths = [rng.choice(speech, 3), rng.choice(music, 1), [], []][rng.integers(4)]
        for path in paths:
            if target and path == target.path:
                target.start = slot * SLOT_SECONDS + time
            time = add_sound(samples, cut_excerpt(path, 8, rng), time) + 0.6
        yield samples


def _write_video(path: Path, sound: Iterator[np.ndarray]) -> Path:
    """Write `sound` with a tiny picture that changes colour with each slot."""
    with av.open(path, "w", options={"fflags": "bitexact"}) as out:
        video = out.add_stream("h264", rate=1, width=64, height=36)
        audio = out.add_stream("flac", rate=RATE, layout="mono")
        for slot, samples in enumerate(sound):
            colour = np.random.default_rng(slot).integers(256, size=3)
            for _ in range(SLOT_SECONDS):
                picture = av.VideoFrame.from_ndarray(np.full((36, 64, 3), colour, "u1"))
                out.mux(video.encode(picture))
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = RATE, slot * SLOT_SECONDS * RATE
            out.mux(audio.encode(frame))
        out.mux(video.encode())
        out.mux(audio.encode())
    return path


def _measure_cost(video_path: Path, model: str) -> None:
    """Time a question that needs every modality, with an empty cache and then again."""
    answers = []
    for run in ("first", "second"):
        wall, cpu, gigabytes, output = time_process(
            [HARKEN, "ask", video_path, "What happens?", "--model", model, "--json"]
        )
        print(
            f"{video_path.stem}, {run}: {wall:.1f} s, {cpu:.1f} s of CPU, {gigabytes:.2f} GB",
            flush=True,
        )
        answers.append(json.loads(output))
    print("  the same answer" if answers[0] == answers[1] else "  ANOTHER ANSWER")


def _check_timestamps(video_path: Path, targets: list[_Target], model: str) -> None:
    """Score the first search result, and the first timestamp in the answer's text."""
    answers = ask_harken(
        [{"media": video_path, "question": target.question} for target in targets], model
    )
    search_hits, answer_hits = [], []
    for target, answer in zip(targets, answers, strict=True):
        moments, time = (
            harken.find(video_path, target.query, top=1),
            re.search(r"\d+(:\d\d)+", answer["answer"]),
        )
        search_hits.append(
            bool(moments) and abs(moments[0].start - target.start) <= TOLERANCE_SECONDS
        )
        answer_hits.append(
            bool(time) and abs(parse_timestamp(time[0]) - target.start) <= TOLERANCE_SECONDS
        )
        if not (search_hits[-1] and answer_hits[-1]):
            print(
                f"  {format_timestamp(target.start)} {target.query}: "
                f"{[(format_timestamp(m.start), m.text) for m in moments]}"
            )
            print(f"    {target.question} {answer['answer']}")
    print_fraction("find places", search_hits)
    print_fraction("ask places", answer_hits)


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__)
    parser.add_argument("--minutes", type=int, default=120)
    parser.add_argument("--dev", action="store_true", help="use the development targets")
    parser.add_argument("--keep", type=Path, help="a directory for the videos and their cache")
    args = parser.parse_args()
    sounds = list_held_out_sounds(args.data, dev=args.dev)
    targets, count = (
        _select_targets(args.data, sounds, "dev" if args.dev else "test"),
        args.minutes * 60 // SLOT_SECONDS,
    )
    with tempfile.TemporaryDirectory() as name:
        directory = args.keep or Path(name)
        enable_cache(directory)
        for minutes in sorted({12, args.minutes}):
            sound = islice(
                _generate_slots(args.data, sounds, targets, count), minutes * 60 // SLOT_SECONDS
            )
            _measure_cost(
                video_path := _write_video(directory / f"{minutes} minutes.mkv", sound), args.model
            )
        _check_timestamps(video_path, targets, args.model)


if __name__ == "__main__":
    main()
