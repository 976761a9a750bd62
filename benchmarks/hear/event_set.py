"""Build AVSD-format data sets, with features, whose clips have several audio-visual events.

An event is a photograph with 2.88 s of a real sound, followed by one to three steps of room tone.
In most training events the sound is that of the thing shown. Validation and test clips use other
photographs and recordings. The questions ask for the first sound, the last sound and the first
photograph. Each excerpt and photograph is encoded once, and a clip is the concatenation of its
events' features, so no media files are written.

OUT/long has three to five events per clip, and OUT/short has one. OUT/t5 is a small, untrained T5.

    python -m benchmarks hear.event_set DATA OUT
"""

import json
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import T5Config, T5ForConditionalGeneration

from benchmarks.common import create_parser, read_samples
from benchmarks.hear.listening_set import (
    AGREEING_FRACTION,
    CATEGORIES,
    Category,
    choose_other,
    collect_sources,
    compose_soundtrack,
    crop_randomly,
)
from harken.analysis.time_steps import FEATURE_SECONDS, STEPS_PER_FEATURE
from harken.analysis.whisper_encoder import WhisperSoundEncoder
from harken.formats.dialogues import read_dialogues
from harken.formats.features import FeatureKind, initialize_feature_directory, write_clip
from harken.hear.feature_extractor import FrameEncoder
from harken.media import RATE

# The audio is as wide as the paper's VGGish features, which are principal components too.
FEATURE_KIND = FeatureKind("principal components of Whisper-tiny and DINOv2-small", 128, 64)
WHISPER, WHISPER_LAYERS = "openai/whisper-tiny", (3, 4)
EVENT_STEPS, EXCERPTS_PER_RECORDING, MAX_GAP_STEPS = 3, 3, 3
# By set: the range of events per clip, and the number of clips in each split.
SETS = {
    "long": ((3, 5), {"train": 1500, "valid": 200, "test": 1000}),
    "short": ((1, 1), {"train": 500, "valid": 30, "test": 150}),
}
T5_SIZE = {"d_model": 64, "d_kv": 32, "d_ff": 128, "num_heads": 2, "num_layers": 1}
type FeatureBank = dict[tuple[Category | None, str], np.ndarray]
"""Features [N, L, D] by category and split. The category of room tone is None."""


class _Event(NamedTuple):
    visible: Category
    audible: Category


@torch.no_grad()
def encode_sources(data: Path) -> tuple[FeatureBank, FeatureBank]:
    """Return the features of the excerpts of each recording, and those of each photograph."""
    rng, device = Random(0), torch.device("cpu")
    sounds, pictures = collect_sources(data, rng)
    sounds[None] = {"train": sorted((data / "sounds" / "room_tone").glob("*.opus"))}
    audio_encoder = WhisperSoundEncoder(WHISPER, WHISPER_LAYERS, device)
    frame_encoder, seconds = FrameEncoder(device), EVENT_STEPS * FEATURE_SECONDS

    def encode_recording(path: Path) -> np.ndarray:
        samples, length = read_samples(path), int(seconds * RATE)
        excerpts = [
            compose_soundtrack(samples, length, seconds, 0, rng)
            for _ in range(EXCERPTS_PER_RECORDING)
        ]
        states = audio_encoder(torch.from_numpy(np.stack(excerpts)).float())
        return states.unflatten(1, (-1, STEPS_PER_FEATURE)).mean(2).numpy()

    audio = {
        (category, split): np.concatenate([encode_recording(path) for path in paths])
        for category, splits in sounds.items()
        for split, paths in splits.items()
    }
    video = {
        (category, split): frame_encoder(crop_randomly(p, rng) for p in paths)[:, None].numpy()
        for category, splits in pictures.items()
        for split, paths in splits.items()
    }
    return audio, video


def _reduce_dimensions(bank: FeatureBank, width: int) -> FeatureBank:
    """Return the `width` principal components of the training split, with a mean variance of 1."""
    rows = np.concatenate([np.vstack(v) for (_, split), v in bank.items() if split == "train"])
    mean, std = rows.mean(0), rows.std(0)
    variances, axes = np.linalg.eigh(np.cov((rows - mean) / std, rowvar=False))
    projection = axes[:, -width:] / np.sqrt(variances[-width:].mean())
    return {key: ((v - mean) / std @ projection).astype("f2") for key, v in bank.items()}


def _sample_events(count: int, agreeing_fraction: float, rng: Random) -> list[_Event]:
    """Return `count` events with distinct sounds."""
    return [
        _Event(audible if rng.random() < agreeing_fraction else choose_other(audible, rng), audible)
        for audible in rng.sample(CATEGORIES, count)
    ]


def _compose_clip(
    events: list[_Event], split: str, audio: FeatureBank, video: FeatureBank, rng: Random
) -> tuple[np.ndarray, np.ndarray]:
    audio_parts, video_parts = [], []
    for event in events:
        gap = rng.choice(audio[None, "train"])[: rng.randint(1, MAX_GAP_STEPS)]
        audio_parts += [rng.choice(audio[event.audible, split]), gap]
        video_parts.append(
            rng.choice(video[event.visible, split]).repeat(EVENT_STEPS + len(gap), 0)
        )
    return np.concatenate(audio_parts), np.concatenate(video_parts)


def write_set(name: str, audio: FeatureBank, video: FeatureBank, output_directory: Path) -> None:
    """Write the dialogue files and the features of the set `name`, and print their sizes."""
    (event_range, clip_counts), rng = SETS[name], Random(0)
    initialize_feature_directory(output_directory / "features", FEATURE_KIND)
    files = defaultdict(list)
    variants = [(split, split, AGREEING_FRACTION) for split in ("train", "valid")]
    variants += [("test", "agreeing", 1), ("test", "swapped", 0)]
    for split, variant, agreeing_fraction in variants:
        for index in range(clip_counts[split]):
            events = _sample_events(rng.randint(*event_range), agreeing_fraction, rng)
            clip = _compose_clip(events, split, audio, video, rng)
            write_clip(output_directory / "features", f"{variant}-{index}", clip)
            turns = {
                variant: [
                    ("what do you hear first ?", f"i hear {events[0].audible.sound} ."),
                    ("what is the last sound ?", f"i hear {events[-1].audible.sound} ."),
                ]
            }
            if variant != "swapped":
                visual_turn = ("what do you see first ?", f"i see {events[0].visible.name} .")
                turns.setdefault("picture" if split == "test" else variant, []).append(visual_turn)
            for file, pairs in turns.items():
                dialog = [{"question": question, "answer": answer} for question, answer in pairs]
                files[file].append({"image_id": f"{variant}-{index}", "dialog": dialog})
    for file, dialogues in files.items():
        (output_directory / f"{file}.json").write_text(json.dumps({"dialogs": dialogues}))
        print(f"{name}/{file}.json: {sum(len(d['dialog']) for d in dialogues)} questions")


def write_untrained_t5(dialogue_path: Path, output_directory: Path) -> None:
    """Write a randomly initialised T5 whose vocabulary is the words of `dialogue_path`."""
    turns = [turn for dialogue in read_dialogues(dialogue_path) for turn in dialogue.turns]
    tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator(
        (f"question: {turn.question} answer: {turn.answer}" for turn in turns),
        trainers.WordLevelTrainer(special_tokens=["<pad>", "</s>", "<unk>"], show_progress=False),
    )
    torch.manual_seed(0)
    config = T5Config(vocab_size=tokenizer.get_vocab_size(), **T5_SIZE)
    T5ForConditionalGeneration(config).save_pretrained(output_directory)
    tokenizer.save(str(output_directory / "tokenizer.json"))


def main() -> None:
    """Parse the arguments, and write both sets."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    audio, video = encode_sources(options.data)
    audio = _reduce_dimensions(audio, FEATURE_KIND.audio)
    video = _reduce_dimensions(video, FEATURE_KIND.video)
    for name in SETS:
        write_set(name, audio, video, options.out / name)
    write_untrained_t5(options.out / "long" / "train.json", options.out / "t5")


if __name__ == "__main__":
    main()
