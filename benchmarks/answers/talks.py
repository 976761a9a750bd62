"""Synthesising scripted talks with Piper's voices, without sampling noise."""

import csv
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import av
import numpy as np

from benchmarks.common import write_media
from harken.media import RATE

VOICES = (
    "en/en_US/john/medium/en_US-john-medium.onnx",
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "en/en_GB/cori/high/en_GB-cori-high.onnx",
)
PAUSE_SECONDS = 0.35


def read_tsv(path: Path) -> list[dict[str, str]]:
    """Return the rows of a tab-separated file without quoting."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


@cache
def _load_voice(index: int):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    files = VOICES[index], f"{VOICES[index]}.json"
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file) for file in files))


def synthesize_speech(turns: Iterable[tuple[int, str]]) -> np.ndarray:
    """Return 16 kHz samples of (voice index, text) `turns`, with a pause after each sentence."""
    from piper import SynthesisConfig

    config, blocks = SynthesisConfig(noise_scale=0, noise_w_scale=0, volume=0.6), []
    for voice, text in turns:
        for chunk in _load_voice(voice).synthesize(text, config):
            frame = av.AudioFrame.from_ndarray(chunk.audio_float_array[None], "flt", "mono")
            frame.sample_rate, resampler = chunk.sample_rate, av.AudioResampler("flt", "mono", RATE)
            resampled = [*resampler.resample(frame), *resampler.resample(None)]
            blocks += [block.to_ndarray()[0] for block in resampled]
            blocks.append(np.zeros(int(PAUSE_SECONDS * RATE), np.float32))
    return np.concatenate(blocks)


def synthesize_talks(script_path: Path, output_directory: Path) -> None:
    """Write NAME.mka for each talk of a script with the columns talk, voice and text, if absent."""
    turns_by_talk = defaultdict(list)
    for row in read_tsv(script_path):
        turns_by_talk[row["talk"]].append((int(row["voice"]), row["text"]))
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, turns in turns_by_talk.items():
        if not (path := output_directory / f"{name}.mka").exists():
            write_media(path, None, synthesize_speech(turns))
