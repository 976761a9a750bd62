"""Stability of sound labels across sample rates, codecs, levels and channel layouts.

Each clip's first ten seconds are saved as 44.1 kHz 16-bit mono WAV, and again with one thing
changed. The top label is the listed sound that scores highest. The main labels agree if every
sound that is stated without a hedge for either file is also listed for the other.
"""

import io
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from random import Random

import av
import numpy as np

import harken
from benchmarks.common import create_parser, print_fraction, read_human_labels
from harken.analysis.sound.soundtrack import CONFIDENT_SCORE_THRESHOLD

SOURCE_RATE = 44100
SECONDS = 10


@dataclass(frozen=True)
class _Encoding:
    rate: int = SOURCE_RATE
    codec: str = "pcm_s16le"
    format: str = "wav"
    kilobits: int = 0
    layout: str = "mono"
    gains: tuple[float, ...] = (1,)

    def __call__(self, samples: np.ndarray) -> bytes:
        channels = np.outer(self.gains, samples).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(channels, "fltp", self.layout)
        frame.sample_rate, frame.pts = SOURCE_RATE, 0
        with av.open(file := io.BytesIO(), "w", self.format) as out:
            track = out.add_stream(self.codec, self.rate, layout=self.layout)
            track.codec_context.bit_rate = 1000 * self.kilobits
            out.mux([*track.encode(frame), *track.encode(None)])
        return file.getvalue()


ENCODINGS = {
    "96 kHz": _Encoding(rate=96000),
    "16 kHz": _Encoding(rate=16000),
    "8 kHz": _Encoding(rate=8000),
    # At 128 kb/s, the encoder in PyAV 19 overruns its buffer.
    "MP3, 96 kb/s": _Encoding(codec="libmp3lame", format="mp3", kilobits=96),
    "AAC, 64 kb/s": _Encoding(codec="aac", format="mp4", kilobits=64),
    "Opus, 32 kb/s": _Encoding(48000, "libopus", "ogg", 32),
    "-20 dB": _Encoding(gains=(0.1,)),
    "+20 dB, floating point": _Encoding(codec="pcm_f32le", gains=(10,)),
    "+20 dB, clipped": _Encoding(gains=(10,)),
    "stereo": _Encoding(layout="stereo", gains=(1, 1)),
    "stereo, opposite phase": _Encoding(layout="stereo", gains=(1, -1)),
    "5.1, centre only": _Encoding(layout="5.1", gains=(0, 0, 1, 0, 0, 0)),
}


def _read_first_seconds(path: Path) -> np.ndarray:
    resampler = av.AudioResampler("flt", "mono", SOURCE_RATE)
    with av.open(path) as file:
        frames = [frame for frame in file.decode(audio=0) if frame.time < SECONDS]
    blocks = [block.to_ndarray()[0] for frame in frames for block in resampler.resample(frame)]
    return np.concatenate(blocks)[: SECONDS * SOURCE_RATE]


def _detect_labels(content: bytes) -> dict[str, float]:
    """Return each label's highest score, in descending order."""
    scores: dict[str, float] = {}
    for sound in sorted(harken.listen(content, speech=False).sounds, key=lambda s: -s.score):
        scores.setdefault(sound.label, sound.score)
    return scores


def main() -> None:
    """Parse the arguments, run, and print the results."""
    parser = create_parser(__doc__, model=False)
    parser.add_argument("--clips", type=int, default=40)
    args = parser.parse_args()
    files = sorted(read_human_labels(args.data))
    Random(0).shuffle(files)
    top_matches, main_matches, skipped_count = defaultdict(list), defaultdict(list), 0
    for file in files:
        samples = _read_first_seconds(args.data / file)
        if not (before := _detect_labels(_Encoding()(samples))):
            skipped_count += 1  # Two empty lists would agree for nothing.
            continue
        for name, encoding in ENCODINGS.items():
            after = _detect_labels(encoding(samples))
            confident_labels = {
                label
                for label, score in (*before.items(), *after.items())
                if score >= CONFIDENT_SCORE_THRESHOLD
            }
            top_matches[name].append(list(before)[:1] == list(after)[:1])
            main_matches[name].append(confident_labels <= before.keys() & after.keys())
        if len(top_matches[name]) == args.clips:
            break
    print(f"clips passed over, with no label to keep: {skipped_count}")
    for name in ENCODINGS:
        print_fraction(f"{name}: top label", top_matches[name])
        print_fraction(f"{name}: main labels", main_matches[name])


if __name__ == "__main__":
    main()
