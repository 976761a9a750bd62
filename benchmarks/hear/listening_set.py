"""Build an AVSD-format data set in which the picture usually predicts the sound.

Each video shows a photograph, and has one real sound over faint noise at its start, middle or end.
In most training videos the sound is that of the thing shown. Test videos use other photographs and
recordings, and each comes three times: agreeing, with its sound swapped, and silenced.

    python -m benchmarks hear.listening_set DATA OUT
    harken extract OUT/media --out OUT/features
"""

import json
from collections import Counter, defaultdict
from pathlib import Path
from random import Random
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageOps

from benchmarks.common import create_parser, read_csv, read_samples
from harken.media import RATE
from harken.training.sound_classifier.clips import read_public_clips


class Category(NamedTuple):
    """A thing that can be seen and heard: its names in answers, and its labels in the data."""

    name: str
    sound: str
    sound_label: str
    picture_labels: str


CATEGORIES = [
    Category("a helicopter", "a helicopter", "helicopter", "helicopter"),
    Category("a saxophone", "a saxophone", "saxophone", "saxophone"),
    Category("a guitar", "a guitar", "guitar", "electric_guitar guitar"),
    Category("a car", "a car horn", "vehicle horn, car horn, honking", "car"),
    Category("a dog", "a dog", "bark", "dog"),
    Category("a laptop", "typing", "computer keyboard", "laptop computer_keyboard"),
    Category("a toilet", "a toilet", "toilet flush", "toilet"),
    Category("a train", "a train", "train", "train"),
    Category("a bird", "a bird", "chirp, tweet", "bird"),
    Category("a plane", "a plane", "fixed-wing aircraft, airplane", "airplane airplanes aeroplane"),
    Category("a rooster", "a rooster", "crowing, cock-a-doodle-doo", "rooster"),
    Category("a cow", "a cow", "moo", "cow cattle"),
    Category("a cat", "a cat", "meow", "cat domestic_cat"),
    Category("a sheep", "a sheep", "sheep", "sheep"),
]
# The last two of each kind are asked only in the test.
QUESTION_TEMPLATES = {
    "what": [
        "what do you hear ?",
        "what sound is there ?",
        "what noise is in the video ?",
        "what is on the soundtrack ?",
        "what is audible ?",
        "which sound can be heard ?",
        "what is making the noise ?",
        "what can you hear in this clip ?",
        "tell me what is on the audio .",
    ],
    "whether": [
        "do you hear {} ?",
        "is there the sound of {} ?",
        "can {} be heard ?",
        "is {} audible ?",
        "is {} on the soundtrack ?",
        "does the audio have {} ?",
        "can you hear {} in this clip ?",
        "is there any noise from {} ?",
    ],
    "when": [
        "when do you hear it ?",
        "when is the sound ?",
        "at what point is there a noise ?",
        "when is something audible ?",
        "where in the audio is the sound ?",
        "when does the noise happen ?",
        "at what point can you hear something ?",
    ],
    "shown": [
        "what do you see ?",
        "what is in the picture ?",
        "what is shown ?",
        "what is visible in the video ?",
        "what is on the screen ?",
        "what can you see in this clip ?",
        "tell me what the picture shows .",
    ],
    "visible": [
        "do you see {} ?",
        "is {} visible ?",
        "is {} in the picture ?",
        "does the video show {} ?",
        "is {} on the screen ?",
        "can you see {} in this clip ?",
        "is there {} in view ?",
    ],
}
AUDIO_KINDS, VISUAL_KINDS = ("what", "whether", "when"), ("shown", "visible")
POSITION_ANSWERS = ("at the start .", "in the middle .", "at the end .")
AGREEING_FRACTION, SILENT_FRACTION = 0.8, 0.05
SOUND_SECONDS = 1.9


def _split_groups(
    groups: dict[str, list], rng: Random, assigned_splits: dict[str, str]
) -> dict[str, list]:
    """Assign a quarter of the groups to the test split, and a tenth to validation."""
    splits, order = defaultdict(list), rng.sample(sorted(groups), len(groups))
    test_count = max(2, round(len(order) / 4))
    for position, group in enumerate(order):
        is_validation = position < test_count + max(1, len(order) // 10)
        split = "test" if position < test_count else "valid" if is_validation else "train"
        splits[assigned_splits.setdefault(group, split)] += groups[group]
    return splits


def collect_sources(data: Path, rng: Random) -> tuple[dict, dict]:
    """Return each category's recordings and photographs, by split."""
    clips = read_public_clips(data / "sounds", is_isolated=True)
    visible = {}
    for row in read_csv(data / "pictures" / "pictures.csv"):
        labels = {name.strip().lower() for name in row["labels"].split("|")} - {"person"}
        categories = [
            category for category in CATEGORIES if labels & set(category.picture_labels.split())
        ]
        if len(categories) == 1 and len(labels) <= 2:
            visible[Path(row["file"]).stem, categories[0]] = data / "pictures" / row["file"]
    sounds, pictures, recordings = {}, {}, {}
    for category in CATEGORIES:
        groups = defaultdict(list)
        for clip in clips:
            if category.sound_label in clip.labels:
                groups[clip.group].append(clip.path)
        sounds[category] = _split_groups(groups, rng, recordings)
        picture_groups = {
            stem: [path] for (stem, other), path in visible.items() if other == category
        }
        pictures[category] = _split_groups(picture_groups, rng, {})
    return sounds, pictures


def compose_soundtrack(
    samples: np.ndarray, length: int, seconds: float, position: int, rng: Random
) -> np.ndarray:
    """Return `seconds` of faint noise, with a loud excerpt of `length` samples at `position`."""
    speed = rng.uniform(0.9, 1.1)
    samples = np.interp(np.arange(0, len(samples) - 1, speed), np.arange(len(samples)), samples)
    energy = np.cumsum(np.pad(samples, (1, length)) ** 2)
    energy = (energy[length:] - energy[:-length])[:: RATE // 10]
    start = rng.choice(np.flatnonzero(energy >= 0.7 * energy.max())) * (RATE // 10)
    excerpt = samples[start : start + length]
    fade = np.minimum(1, np.minimum(np.arange(len(excerpt)), np.arange(len(excerpt))[::-1]) / 800)
    noise = np.random.default_rng(rng.getrandbits(32)).normal(size=int(seconds * RATE))
    track = np.convolve(noise, np.hanning(rng.randrange(3, 40)), "same")
    track *= 10 ** rng.uniform(-3, -2) / track.std()
    offset = position * (len(track) - len(excerpt)) // 2
    track[offset : offset + len(excerpt)] += 0.5 * fade * excerpt / np.abs(excerpt).max()
    return track


def crop_randomly(photograph: Path, rng: Random) -> Image.Image:
    """Return a random crop of `photograph`, mirrored half of the time."""
    image = Image.open(photograph).convert("RGB")
    left, top, right, bottom = (rng.uniform(0, 0.12) * side for side in image.size * 2)
    image = image.crop((left, top, image.width - right, image.height - bottom)).resize((320, 240))
    return ImageOps.mirror(image) if rng.random() < 0.5 else image


def _write_video(path: Path, image: Image.Image, samples: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as out:
        video = out.add_stream("mjpeg", 1, {"qmax": "3"}, width=320, height=240, pix_fmt="yuvj420p")
        audio = out.add_stream("flac", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray((samples[None] * 32767).astype("i2"), "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        out.mux(video.encode(av.VideoFrame.from_image(image)) + video.encode(None))
        out.mux(audio.encode(frame) + audio.encode(None))


def choose_other(category: Category | None, rng: Random) -> Category:
    """Return a random category other than `category`."""
    return rng.choice([other for other in CATEGORIES if other != category])


def _make_turn(
    kind: str,
    template: str,
    visible: Category,
    audible: Category | None,
    position: int,
    rng: Random,
):
    if kind == "shown":
        return template, f"i see {visible.name} ."
    if kind == "visible":
        queried = visible if rng.random() < 0.5 else choose_other(visible, rng)
        return template.format(queried.name), "yes ." if queried == visible else "no ."
    if kind == "whether":
        # Where the modalities disagree, a No is about the category that the picture suggests.
        absent = visible if audible != visible else choose_other(audible, rng)
        queried = audible if audible and rng.random() < 0.5 else absent
        return template.format(queried.sound), "yes ." if queried == audible else "no ."
    if not audible:
        return template, "it is silent ."
    return template, f"i hear {audible.sound} ." if kind == "what" else POSITION_ANSWERS[position]


def _make_dialogue(name, kinds, visible, audible, position, rng, *, is_test) -> dict:
    templates = [rng.choice(QUESTION_TEMPLATES[kind][: None if is_test else -2]) for kind in kinds]
    turns = [
        _make_turn(*pair, visible, audible, position, rng)
        for pair in zip(kinds, templates, strict=True)
    ]
    rows = zip(kinds, turns, strict=True)
    return {
        "image_id": name,
        "dialog": [{"kind": kind, "question": q, "answer": a} for kind, (q, a) in rows],
    }


def _build_dataset(data: Path, out: Path, counts: dict[str, int]) -> dict[str, list[dict]]:
    rng = Random(0)
    sounds, pictures = collect_sources(data, rng)
    files = defaultdict(list)
    for split, count in counts.items():
        for index in range(count):
            visible, is_test = CATEGORIES[index % len(CATEGORIES)], split == "test"
            image = crop_randomly(rng.choice(pictures[visible][split]), rng)
            seconds, position = (
                0.96 * rng.choice((6, 6, 7, 8)),
                rng.randrange(len(POSITION_ANSWERS)),
            )
            variants = {
                "agreeing": visible,
                "swapped": choose_other(visible, rng),
                "silenced": None,
            }
            weights = (AGREEING_FRACTION, 1 - AGREEING_FRACTION - SILENT_FRACTION, SILENT_FRACTION)
            for variant in variants if is_test else rng.choices(list(variants), weights):
                name, audible = f"{split}-{index}-{variant}", variants[variant]
                samples = np.zeros(int(seconds * RATE))
                if audible:
                    recording = read_samples(rng.choice(sounds[audible][split]))
                    length = int(SOUND_SECONDS * RATE)
                    samples = compose_soundtrack(recording, length, seconds, position, rng)
                _write_video(out / "media" / f"{name}.mkv", image, samples)
                queried = {variant: AUDIO_KINDS} if is_test else {split: AUDIO_KINDS + VISUAL_KINDS}
                queried |= {"picture": VISUAL_KINDS} if is_test and audible == visible else {}
                for file, kinds in queried.items():
                    files[file].append(
                        _make_dialogue(
                            name, kinds, visible, audible, position, rng, is_test=is_test
                        )
                    )
    return files


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("out", type=Path)
    parser.add_argument("--videos", type=int, nargs=3, default=(840, 56, 210), metavar="N")
    options = parser.parse_args()
    counts = dict(zip(("train", "valid", "test"), options.videos, strict=True))
    for name, dialogues in _build_dataset(options.data, options.out, counts).items():
        (options.out / f"{name}.json").write_text(json.dumps({"dialogs": dialogues}, indent=1))
        turns = Counter((t["kind"], t["answer"]) for d in dialogues for t in d["dialog"])
        majority_count = sum(
            max((n for (k, _), n in turns.items() if k == kind), default=0)
            for kind in QUESTION_TEMPLATES
        )
        print(f"{name}.json: {turns.total()} questions; majority baseline {majority_count}")


if __name__ == "__main__":
    main()
