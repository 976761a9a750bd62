"""Recall and false positives of subtitle sound cues, on scenes of held-out recordings.

Each scene is a minute of faint noise with five sounds of up to 5 s and one spoken sentence. A cue
is true if it comes within 1 s of a sound, and names it or a more general or more specific label.
"""

import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import av
import numpy as np

from benchmarks.common import (
    HARKEN,
    create_parser,
    enable_cache,
    print_fraction,
    read_samples,
    write_media,
)
from benchmarks.sound.scenes import (
    Source,
    add_sound,
    cut_excerpt,
    list_held_out_sounds,
    list_held_out_speech,
    make_background_noise,
)
from harken.analysis.sound.labels import format_cue, include_ancestors, load_labels
from harken.media import RATE

LABELS = {f"[{format_cue(name)}]": name for name in load_labels() if format_cue(name)}
TOO_GENERAL = {"animal", "vehicle", "water"}
Event = tuple[float, float, Source]


def _compose_scenes(data: Path, directory: Path, *, dev: bool) -> dict[Path, list[Event]]:
    rng, speech, group_counts = (
        np.random.default_rng(int(dev)),
        list_held_out_speech(data),
        Counter(),
    )
    sources = []
    # Music has a third of the recordings, so each counts once and other sounds up to twice.
    for source in rng.permutation(list_held_out_sounds(data, dev=dev)):
        group_counts[source.group] += 1
        sources += [source] * (group_counts[source.group] <= 2 - source.is_music)
    sources, events_by_file = rng.permutation(sources), {}
    for index in range(len(sources) // 5):
        samples, events = make_background_noise(60, rng), []
        speech_start, *slots = 10 * rng.permutation(6)
        add_sound(samples, cut_excerpt(rng.choice(speech), 8, rng), speech_start + 1)
        for slot, source in zip(slots, sources[5 * index :], strict=False):
            start = slot + rng.uniform(0.5, 4.5)
            events.append(
                (start, add_sound(samples, cut_excerpt(source.path, 5, rng), start), source)
            )
        events_by_file[write_media(directory / f"scene-{index}.mkv", None, samples)] = events
    return events_by_file


def _compose_steady_scenes(data: Path, directory: Path, *, dev: bool) -> dict[Path, list[Event]]:
    """Write scenes in which one steady recording loops for 50 s."""
    rng, events_by_file = np.random.default_rng(0), {}
    for source in {source.group: source for source in list_held_out_sounds(data, dev=dev)}.values():
        sound = read_samples(source.path)
        levels = sound[: len(sound) // RATE * RATE].reshape(-1, RATE).std(1)
        steady = len(levels) >= 4 and levels.min() > levels.max() / 4
        music_count = sum(events[2].is_music for (events,) in events_by_file.values())
        if steady and not (source.is_music and music_count >= 3) and len(events_by_file) < 12:
            samples = make_background_noise(60, rng)
            end = add_sound(samples, np.resize(sound, 50 * RATE) / levels.max() * 0.05, 5)
            path = write_media(directory / f"steady-{len(events_by_file)}.mkv", None, samples)
            events_by_file[path] = [(5, end, source)]
    return events_by_file


def _read_cues(path: Path) -> list[tuple[float, float, str]]:
    """Return the cues as FFmpeg parses them."""
    with av.open(path) as file:
        return [
            (
                float(packet.pts * packet.time_base),
                float((packet.pts + packet.duration) * packet.time_base),
                bytes(packet).decode(),
            )
            for packet in file.demux()
            if packet.size
        ]


def _is_true_cue(cues: tuple[float, float, str], events: Event) -> bool:
    (start, end, name), (first, last, source) = cues, events
    is_related = name in include_ancestors(*source.labels) or source.labels & include_ancestors(
        name
    )
    return bool(is_related) and start < last + 1 and end > first - 1


def _print_scores(cues: dict[Path, list], events_by_file: dict[Path, list[Event]]) -> None:
    errors, false_count, hits = [], 0, []
    for path, events in events_by_file.items():
        false_count += sum(
            not any(_is_true_cue(sound_cue, sound) for sound in events) for sound_cue in cues[path]
        )
        for sound in events:
            true_cues = [
                sound_cue
                for sound_cue in cues[path]
                if _is_true_cue(sound_cue, sound) and sound_cue[2] not in TOO_GENERAL
            ]
            hits.append(bool(true_cues))
            errors += [abs(sound_cue[0] - sound[0]) for sound_cue in true_cues]
    print_fraction("sounds with a cue", hits)
    print(
        f"false cues: {false_count} in {len(events_by_file)} minutes "
        f"({false_count / len(events_by_file):.2f} a minute)"
    )
    print(f"median error of a true cue's start: {np.median(errors):.2f} s")


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--dev", action="store_true", help="use the half that chose the settings")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        enable_cache(directory / ".cache")
        events_by_file, steady = (
            compose(args.data, directory, dev=args.dev)
            for compose in (_compose_scenes, _compose_steady_scenes)
        )
        for format in ("srt", "vtt"):
            command = [HARKEN, "listen", directory, "--format", format, "--out", directory]
            subprocess.run(command, check=True)
        cues_by_file = {
            path: _read_cues(path.with_suffix(".srt")) for path in events_by_file | steady
        }
        print_fraction(
            "FFmpeg reads SRT and VTT alike",
            [_read_cues(p.with_suffix(".vtt")) == cues_by_file[p] for p in cues_by_file],
        )
    cues = {
        path: [(start, end, LABELS[text]) for start, end, text in hits if text in LABELS]
        for path, hits in cues_by_file.items()
    }
    _print_scores(cues, events_by_file)
    print("cues for each continuous sound:", *(len(cues[path]) for path in steady))


if __name__ == "__main__":
    main()
