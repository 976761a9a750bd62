"""Error of word start times, on synthetic talks whose phoneme durations are known.

Three Piper voices read LibriSpeech's transcripts in turn, with random pauses and faint noise.
"""

import re
import tempfile
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

import harken
from benchmarks.answers.talks import VOICES
from benchmarks.common import create_parser, read_csv, write_media
from harken.media import RATE

_NOISE_LEVEL, _PAUSE_RANGE_SECONDS = 0.003, (0.1, 2.5)


def _synthesize_sentences(texts: list[str]) -> Iterator[tuple[np.ndarray, list[str], list[float]]]:
    """Yield samples, words and start times, except where the phonemizer joins or splits words."""
    voices = []
    for name in VOICES:
        paths = (hf_hub_download("rhasspy/piper-voices", file) for file in (name, f"{name}.json"))
        voices.append(PiperVoice.load(*paths, include_alignments=True))
    config = SynthesisConfig(noise_scale=0, noise_w_scale=0, volume=0.6)
    for voice, text in zip(cycle(voices), texts, strict=False):
        if [sentence.count(" ") for sentence in voice.phonemize(text)] != [text.count(" ")]:
            continue
        (chunk,) = voice.synthesize(text, config, include_alignments=True)
        ends = np.cumsum([item.num_samples for item in chunk.phoneme_alignments])
        is_separator = [item.phoneme in "^ " for item in chunk.phoneme_alignments]
        frame = av.AudioFrame.from_ndarray(chunk.audio_float_array[None], "flt", "mono")
        frame.sample_rate, resampler = chunk.sample_rate, av.AudioResampler("flt", "mono", RATE)
        blocks = [*resampler.resample(frame), *resampler.resample(None)]
        samples = np.concatenate([block.to_ndarray()[0] for block in blocks])
        yield samples, text.split(), (ends[is_separator] / chunk.sample_rate).tolist()


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--speech-model")
    parser.add_argument("--sentences", type=int, default=24)
    args = parser.parse_args()
    rows = [
        r for r in read_csv(args.data / "sounds" / "clips.csv") if r["set"] == "librispeech_dev"
    ]
    texts = [f"{row['transcript'].lower()}." for row in rows]
    rng, parts, expected_words, expected_starts = np.random.default_rng(0), [], [], []
    for samples, words, starts in islice(_synthesize_sentences(texts), args.sentences):
        parts.append(np.zeros(int(rng.uniform(*_PAUSE_RANGE_SECONDS) * RATE), np.float32))
        expected_starts += [sum(map(len, parts)) / RATE + start for start in starts]
        expected_words += words
        parts.append(samples)
    samples = np.concatenate(parts) + rng.normal(0, _NOISE_LEVEL, sum(map(len, parts)))
    with tempfile.TemporaryDirectory() as directory:
        path = write_media(Path(directory, "talk.mkv"), None, samples)
        segments, _ = (
            harken.Harken(speech_model=args.speech_model).open_recording(path).transcribe()
        )
    words = [word for segment in segments for word in segment.words]
    sequences = (
        [re.sub(r"\W", "", text.lower()) for text in texts]
        for texts in (expected_words, [word.text for word in words])
    )
    errors = np.array(
        [
            words[actual + offset].start - expected_starts[expected + offset]
            for expected, actual, size in SequenceMatcher(
                None, *sequences, False
            ).get_matching_blocks()
            for offset in range(size)
        ]
    )
    median, percentile = np.percentile(np.abs(errors), [50, 90])
    print(f"mean signed error: {errors.mean():+.3f} s")
    print(f"{len(errors)} of {len(expected_words)} words matched, in {len(samples) / RATE:.0f} s")
    print(f"start error: median {median:.3f} s, 90th percentile {percentile:.3f} s")


if __name__ == "__main__":
    main()
