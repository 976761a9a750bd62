"""Make kitchen.mp4: a drawn house, a synthetic voice and a synthesised alarm clock.

    pip install piper-tts av pillow huggingface_hub
    python examples/make_example.py

The voice is Piper's en_US-john-medium. Piper samples noise, so each run sounds slightly different.
"""

from pathlib import Path

import av
import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw
from piper import PiperVoice, SynthesisConfig

WORDS = "I left the keys on the kitchen table."
VOICE = "en/en_US/john/medium/en_US-john-medium.onnx"
SECONDS, FPS, RATE = 12, 10, 22050
SPEECH_START, ALARM_START, ALARM_SECONDS = 1, 6, 4
SIZE = (640, 480)


def _draw_picture() -> Image.Image:
    """Draw a red house and a tree under the sun, supersampled to smooth the edges."""
    image = Image.new("RGB", (1280, 960), "#8ed0f7")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 680, 1280, 960), "#5cb544")

    draw.circle((1090, 160), 80, "#ffd91f")
    for ray in np.exp(2j * np.pi * np.arange(12) / 12):
        draw.line([(1090 + r * ray.real, 160 + r * ray.imag) for r in (100, 140)], "#ffd91f", 12)
    for x, y, radius in (130, 150, 45), (195, 125, 62), (265, 150, 45):
        draw.circle((x, y), radius, "white")

    draw.polygon([(410, 780), (510, 780), (570, 960), (360, 960)], "#dcc9a0")
    draw.rectangle((590, 240, 655, 380), "#7a3b2a")
    draw.rectangle((200, 440, 720, 780), "#d8261f")
    draw.polygon([(145, 445), (460, 200), (775, 445)], "#4a3430")
    draw.rectangle((405, 580, 515, 780), "#6b3f1d", "white", 8)
    draw.circle((490, 690), 8, "#ffd91f")
    for left in 245, 565:
        draw.rectangle((left, 510, left + 110, 630), "#c9ecff", "white", 10)
        draw.line((left + 55, 510, left + 55, 630), "white", 8)
        draw.line((left, 570, left + 110, 570), "white", 8)

    draw.rectangle((955, 580, 1015, 800), "#6b3f1d")
    for x, y, radius in (905, 550, 85), (1065, 550, 85), (985, 450, 105), (985, 555, 85):
        draw.circle((x, y), radius, "#23812e")
    return image.resize(SIZE, Image.Resampling.LANCZOS)


def _synthesize_speech() -> np.ndarray:
    model, config = (hf_hub_download("rhasspy/piper-voices", f) for f in (VOICE, f"{VOICE}.json"))
    voice = PiperVoice.load(model, config)
    assert voice.config.sample_rate == RATE
    chunks = voice.synthesize(WORDS, SynthesisConfig(length_scale=1.1))
    return np.concatenate([chunk.audio_float_array for chunk in chunks])


def _synthesize_alarm() -> np.ndarray:
    """Return a clock's buzzer: 2730 Hz, four beeps of 1/16 s and a rest each second."""
    time = np.arange(ALARM_SECONDS * RATE) / RATE
    gate = (time % 1 < 0.5) & (time % 0.125 < 0.0625)
    ring_down = np.exp(-np.arange(RATE // 50) / (0.003 * RATE))
    envelope = np.convolve(gate, ring_down / ring_down.sum())[: len(time)]
    return envelope * np.sin(2 * np.pi * 2730 * time)


def _mix_soundtrack() -> np.ndarray:
    """Return both sounds with the reverberation and noise of a small room."""
    rng = np.random.default_rng(0)
    track = np.zeros(SECONDS * RATE)
    for start, sound, peak in (
        (SPEECH_START, _synthesize_speech(), 0.6),
        (ALARM_START, _synthesize_alarm(), 0.4),
    ):
        track[start * RATE :][: len(sound)] = peak * sound / np.abs(sound).max()
    echoes = rng.normal(0, 0.012, RATE // 4) * np.exp(-np.arange(RATE // 4) / (0.045 * RATE))
    echoes[0] = 1
    track = np.convolve(track, echoes)[: len(track)] + rng.normal(0, 2e-4, len(track))
    return track.astype(np.float32)


def main() -> None:
    """Write kitchen.mp4 beside this script."""
    sound = av.AudioFrame.from_ndarray(_mix_soundtrack()[None], "fltp", "mono")
    sound.sample_rate, sound.pts = RATE, 0
    frame = av.VideoFrame.from_image(_draw_picture())
    path = Path(__file__).with_name("kitchen.mp4")
    with av.open(path, "w", options={"movflags": "faststart"}) as output:
        video = output.add_stream("libx264", FPS, {"crf": "20"}, width=SIZE[0], height=SIZE[1])
        audio = output.add_stream("aac", RATE, layout="mono", bit_rate=64000)
        for frame.pts in range(SECONDS * FPS):
            output.mux(video.encode(frame))
        output.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])


if __name__ == "__main__":
    main()
