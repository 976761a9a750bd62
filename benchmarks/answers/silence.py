"""Answers about silent videos, and locating one bark in a long quiet file."""

import re
import tempfile
from itertools import compress, cycle
from pathlib import Path

import numpy as np

from benchmarks.common import (
    ask_harken,
    create_parser,
    print_fraction,
    read_csv,
    read_human_labels,
    read_samples,
    write_media,
)
from harken.media import RATE, Media
from harken.training.sound_classifier.clips import load_clips, select_validation_clips
from harken.training.sound_classifier.recipe import ClipSettings

QUESTIONS = [
    "Can you hear someone talking?",
    "Is there any music?",
    "Describe the sounds in this clip.",
    "Do you hear an engine in this clip?",
    "What is being said?",
    "Does this video have sound?",
    "When does the noise begin?",
]
BARK_START_SECONDS = 7 * 60


def _check_silent_videos(data: Path, directory: Path, model: str) -> None:
    rows, questions = [], cycle(QUESTIONS)
    for video in read_csv(data / "videos" / "videos.csv"):
        path = data / "videos" / video["file"]
        zeros = np.zeros(int(Media(path).duration * RATE))
        for name, samples in (("muted", zeros), ("removed", None)):
            media = write_media(directory / f"{path.stem}-{name}.mkv", path, samples)
            rows += [
                {"media": media, "question": q} for q in ("What do you hear?", next(questions))
            ]
    results = ask_harken(rows, model)
    outcomes = [
        re.fullmatch(r"(No, t|T)his video has no sound\.", r["answer"]) is not None
        and not (r["sounds"] or r["speech"])
        for r in results
    ]
    print_fraction("says that there is no sound", outcomes)
    for result in (
        result for result, is_correct in zip(results, outcomes, strict=True) if not is_correct
    ):
        print(f"  {result['question']} {result['answer']}")


def _list_clean_barks(data: Path) -> list[Path]:
    """Return one clip of each bark recording that the classifier was not trained on."""
    clips = load_clips(ClipSettings(root=data))
    validation_clips = compress(clips, select_validation_clips(clips, ClipSettings().valid_share))
    return list(
        {c.group: c.path for c in validation_clips if c.is_isolated and "bark" in c.labels}.values()
    )


def _list_noisy_barks(data: Path) -> list[Path]:
    """Return test clips with barking among other sounds, which may be louder."""
    return [
        data / file for file, human in read_human_labels(data).items() if "bark" in human.lower()
    ]


def _locate_barks(bark_files: list[Path], directory: Path, model: str) -> None:
    rows = []
    for index, file in enumerate(bark_files[:5]):
        sound = read_samples(file)
        loudest = sound[max(int(np.abs(sound).argmax()) - RATE // 4, 0) :][: 3 * RATE // 2]
        samples = np.random.default_rng(0).normal(0, 0.001, 8 * 60 * RATE)
        samples[BARK_START_SECONDS * RATE :][: len(loudest)] += loudest
        media = write_media(directory / f"{index}-{file.stem}.mkv", None, samples)
        rows += [
            {"media": media, "question": q}
            for q in ("What do you hear?", "When does the dog bark?")
        ]
    for result in ask_harken(rows, model):
        print(f"{Path(result['media']).stem}: {result['question']} {result['answer']}")


def main() -> None:
    """Parse the arguments, run, and print the results."""
    args = create_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        _check_silent_videos(args.data, Path(directory), args.model)
        for bark_files in (_list_clean_barks(args.data), _list_noisy_barks(args.data)):
            _locate_barks(bark_files, Path(directory), args.model)


if __name__ == "__main__":
    main()
