"""Speaker diarization on composed conversations, single speakers, a phone call and AMI meetings.

Conversations have two to four speakers whose whole utterances alternate, 0 to 0.8 s apart. The
test speakers are those of LibriSpeech's dev-clean; --dev uses the encoder's validation speakers,
also through a telephone band, over noise and in short turns. Speech regions come from voice
activity detection.
Accuracy is the fraction of the time with exactly one reference speaker that gets that speaker,
after the best one-to-one mapping. The diarization error rate has no collar, and includes overlaps.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

import harken
from benchmarks.common import create_parser, print_fraction, read_csv, read_samples
from harken.analysis.speakers.diarization import find_speaker_turns
from harken.analysis.speakers.encoder import SpeakerEncoder
from harken.analysis.speech.activity import SpeechDetector
from harken.media import RATE
from harken.runtime.weights import SHIPPED_WEIGHTS

CONVERSATION_COUNT = 60
type Turn = tuple[float, float, object]


class Case(NamedTuple):
    """A recording, the set that it is reported in, and who speaks when."""

    kind: str
    samples: np.ndarray
    turns: list[Turn]


def _list_speakers(data: Path, *, dev: bool) -> list[list[Path]]:
    if dev:
        from harken.training.speaker_encoder.corpus import split_speakers
        from harken.training.speaker_encoder.recipe import Data

        return split_speakers(Data(root=data))[1]
    speakers = defaultdict(list)
    for row in read_csv(data / "sounds/clips.csv"):
        if row["set"] == "librispeech_dev":
            speakers[row["group"]].append(data / "sounds" / row["file"])
    return list(speakers.values())


def _trim_utterance(samples: np.ndarray, detector: SpeechDetector) -> np.ndarray:
    regions = detector.detect_activity([samples]).list_regions() or [(0, len(samples) / RATE)]
    samples = samples[round(regions[0][0] * RATE) : round(regions[-1][1] * RATE)]
    return samples * (0.05 / samples.std())


def _join_utterances(
    kind: str, utterances: list[tuple[int, np.ndarray]], rng: np.random.Generator
) -> Case:
    parts, turns, position = [], [], 0
    for speaker, samples in utterances:
        parts += [samples, np.zeros(round(rng.uniform(0, 0.8) * RATE), np.float32)]
        turns.append((position / RATE, (position + len(samples)) / RATE, speaker))
        position += len(samples) + len(parts[-1])
    return Case(kind, np.concatenate(parts), turns)


def _degrade_case(case: Case, rng: np.random.Generator) -> Case:
    """Return `case` with noise 20 dB down, limited to 300 to 3400 Hz."""
    noise = rng.normal(0, 0.005, len(case.samples))
    length = 1 << len(noise).bit_length()
    is_passed = np.abs(np.fft.rfftfreq(length, 1 / RATE) - 1850) < 1550
    samples = np.fft.irfft(np.fft.rfft(case.samples + noise, length) * is_passed)[: len(noise)]
    return Case(f"{case.kind}, telephone band", samples.astype(np.float32), case.turns)


def _compose_call(first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> Case:
    """Return 30 s in which two speakers' samples alternate in short turns, which may overlap."""
    samples, turns = np.zeros(36 * RATE, np.float32), list[Turn]()
    sources, position = [first, second], 0
    while position < 30 * RATE:
        speaker, length = len(turns) % 2, round(0.5 * 10 ** rng.random() * RATE)
        samples[position : position + length] += np.resize(sources[speaker], length)
        sources[speaker] = np.roll(sources[speaker], -length)
        turns.append((position / RATE, (position + length) / RATE, speaker))
        position += length + round(rng.uniform(-0.2, 0.4) * RATE)
    return _degrade_case(Case("short turns", samples[: position + RATE], turns), rng)


def _compose_cases(data: Path, detector: SpeechDetector, *, dev: bool) -> Iterator[Case]:
    rng = np.random.default_rng(int(dev))
    speakers = [
        [_trim_utterance(read_samples(path), detector) for path in paths[:10]]
        for paths in _list_speakers(data, dev=dev)
    ]
    for index in range(CONVERSATION_COUNT):
        members = rng.choice(len(speakers), 2 + index % 3, replace=False).tolist()
        order = members.copy()
        while len(order) < 3 * len(members):
            order.append(rng.choice([member for member in members if member != order[-1]]))
        queues = {member: list(rng.permutation(len(speakers[member]))) for member in members}
        utterances = [(member, speakers[member][queues[member].pop()]) for member in order]
        case = _join_utterances("conversations", utterances, rng)
        yield _degrade_case(case, rng) if dev and index % 4 == 0 else case
    for speaker, clips in enumerate(speakers):
        for selection in (clips[:1], clips[1:3], clips[3:7], clips):
            case = _join_utterances("one speaker", [(speaker, clip) for clip in selection], rng)
            yield _degrade_case(case, rng) if dev and rng.random() < 0.25 else case
    for pair in pairwise(speakers if dev else ()):  # Adjacent speakers are of one data set.
        yield _compose_call(np.concatenate(pair[0]), np.concatenate(pair[1]), rng)


def _read_annotated_cases(kind: str, rttm_path: Path) -> Iterator[Case]:
    turns = defaultdict(list)
    for fields in map(str.split, rttm_path.read_text(encoding="utf-8").splitlines()):
        turns[fields[1]].append((float(fields[3]), float(fields[3]) + float(fields[4]), fields[7]))
    for name, file_turns in turns.items():
        if (path := rttm_path.with_name(f"{name}.opus")).exists():
            yield Case(kind, read_samples(path), file_turns)


def list_cases(data: Path, detector: SpeechDetector, *, dev: bool) -> Iterator[Case]:
    """Yield the test recordings or, if `dev`, those that chose the thresholds."""
    yield from _compose_cases(data, detector, dev=dev)
    for split in ("development", "train") if dev else ("test",):
        yield from _read_annotated_cases("AMI", data / f"speech/ami/debug.{split}.rttm")
    if not dev:
        yield from _read_annotated_cases("phone call", data / "speech/phone_call/sample.rttm")


def _build_annotation(turns: list[Turn]) -> Annotation:
    annotation = Annotation()
    for index, (start, end, speaker) in enumerate(turns):
        annotation[Segment(start, end), index] = str(speaker)
    return annotation


def _print_scores(kind: str, results: list[tuple[list[Turn], list[Turn]]]) -> None:
    pairs = [tuple(map(_build_annotation, result)) for result in results]
    counts = [len(expected.labels()) == len(actual.labels()) for expected, actual in pairs]
    print_fraction(f"{kind}: right number of speakers", counts)
    if kind.startswith("one speaker"):
        return
    overall, without_overlap = DiarizationErrorRate(), DiarizationErrorRate(skip_overlap=True)
    for expected, actual in pairs:
        extent = Timeline([expected.get_timeline().extent() | actual.get_timeline().extent()])
        for metric in (overall, without_overlap):
            metric(expected, actual, uem=extent)
    correct, confusion, total = (without_overlap[key] for key in ("correct", "confusion", "total"))
    print(
        f"  accuracy {correct / total:.1%}, "
        f"or {correct / (correct + confusion):.1%} of detected speech; "
        f"diarization error rate {abs(overall):.1%}, "
        f"of which missed {overall['missed detection'] / overall['total']:.1%}"
    )


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--dev", action="store_true", help="use the data that chose the settings")
    parser.add_argument("--weights", type=Path, default=SHIPPED_WEIGHTS, help="a run directory")
    args = parser.parse_args()
    detector, encoder = SpeechDetector(), SpeakerEncoder(args.weights)
    results, cpu_seconds, audio_seconds = defaultdict(list), 0.0, 0.0
    for kind, samples, expected in list_cases(args.data, detector, dev=args.dev):
        regions = detector.detect_activity([samples]).list_regions()
        start_time = time.process_time()
        results[kind].append((expected, find_speaker_turns(encoder, [samples], regions)))
        cpu_seconds += time.process_time() - start_time
        audio_seconds += len(samples) / RATE
    if not args.dev and args.weights == SHIPPED_WEIGHTS:
        speech = harken.listen(args.data / "speech/phone_call/sample.opus").speech
        turns = [(segment.start, segment.end, segment.speaker) for segment in speech]
        results["phone call, transcript's segments"].append((results["phone call"][0][0], turns))
    for kind, kind_results in sorted(results.items()):
        _print_scores(kind, kind_results)
    print(f"CPU time for 5 minutes: {300 * cpu_seconds / audio_seconds:.2f} s")


if __name__ == "__main__":
    main()
