"""Names and rare words: whether each is found first, and within a second of when it is said.

The 30 LibriSpeech utterances of `data/library_words.tsv` are joined into three recordings. A word's
reference time is interpolated by its position in the transcript between the utterance's first and
last loud samples. That is independent of the transcriber, but is itself off by some tenths of a
second.
"""

import re
import tempfile
import wave
from itertools import batched
from pathlib import Path

import numpy as np

import harken
from benchmarks.common import (
    BENCHMARK_DIRECTORY,
    add_index_option,
    create_parser,
    print_fraction,
    read_csv,
    read_samples,
)
from harken.analysis.sound.labels import read_tsv_rows
from harken.media import RATE

WORDS = read_tsv_rows(BENCHMARK_DIRECTORY / "data" / "library_words.tsv")
_LOUD_FRACTION = 0.1  # Of the utterance's peak.


def _write_recordings(data: Path, directory: Path) -> dict[str, tuple[Path, float]]:
    """Return the recording and the reference time of each word."""
    transcripts = {row["file"]: row["transcript"] for row in read_csv(data / "sounds/clips.csv")}
    references = {}
    for number, rows in enumerate(batched(WORDS, 10, strict=True)):
        path, samples = directory / f"{number}.wav", np.zeros(0, np.float32)
        for word, utterance in rows:
            name = f"librispeech_dev/{utterance}.opus"
            clip, text = read_samples(data / "sounds" / name), transcripts[name]
            loud = np.flatnonzero(np.abs(clip) > _LOUD_FRACTION * np.abs(clip).max())
            fraction = re.search(rf"\b{word.upper()}\b", text).start() / len(text)
            offset = loud[0] + fraction * (loud[-1] - loud[0])
            references[word] = path, (len(samples) + offset) / RATE
            samples = np.r_[samples, clip, np.zeros(RATE // 2, np.float32)]
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return references


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    add_index_option(parser)
    args, outcomes, confident_outcomes = parser.parse_args(), [], []
    with tempfile.TemporaryDirectory() as directory:
        for word, (path, time) in _write_recordings(args.data, Path(directory)).items():
            # The test videos are distractors in all four modalities.
            paths = [directory, args.data / "videos"]
            moments = harken.find(paths, word, 1, on_warning=lambda _: None)
            is_found = bool(moments) and moments[0].media == str(path)
            outcomes.append(is_found and abs(moments[0].start - time) <= 1)
            confident_outcomes.append(outcomes[-1] and not moments[0].low_confidence)
            if not confident_outcomes[-1]:
                print(f"  {word} at {time:.1f} s of {path.name}: {moments}")
    print_fraction("first and within a second", outcomes)
    print_fraction("also confident", confident_outcomes)


if __name__ == "__main__":
    main()
