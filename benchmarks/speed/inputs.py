"""Inputs for timing, concatenated from the test clips."""

from pathlib import Path

import av
import numpy as np

from benchmarks.common import read_csv, read_human_labels, read_samples, write_media
from harken.media import RATE, Media


def list_ten_second_videos(data: Path) -> list[Path]:
    """Return the labelled test videos that last 10 s."""
    videos = (data / file for file in read_human_labels(data) if file.startswith("videos/"))
    return [path for path in videos if 9.9 < Media(path).duration < 10.1]


def concatenate_videos(clips: list[Path], path: Path, width: int = 640, height: int = 360) -> Path:
    """Write `clips` end to end as H.264 and AAC, and return `path`."""
    with av.open(path, "w") as out:
        options = {"preset": "veryfast"}
        video = out.add_stream("h264", 25, options, width=width, height=height)
        audio = out.add_stream("aac", RATE, layout="mono")
        for index, clip in enumerate(clips):
            with av.open(clip) as source:
                frames = list(source.decode(video=0))
            for position in np.linspace(0, len(frames) - 1, 250).astype(int):
                picture = frames[position].to_ndarray(width=width, height=height, format="yuv420p")
                out.mux(video.encode(av.VideoFrame.from_ndarray(picture, "yuv420p")))
            samples = np.resize(read_samples(clip), (1, 10 * RATE))
            sound = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            sound.sample_rate, sound.pts = RATE, index * 10 * RATE
            out.mux(audio.encode(sound))
        out.mux([*video.encode(), *audio.encode()])
    return path


def write_speech(data: Path, path: Path, seconds: int, skip: int) -> Path:
    """Write read speech with half a second between utterances, and return `path`."""
    rows = [
        row for row in read_csv(data / "sounds" / "clips.csv") if row["set"] == "librispeech_dev"
    ]
    parts = []
    for row in rows[skip:]:
        parts += [read_samples(data / "sounds" / row["file"]), np.zeros(RATE // 2, np.float32)]
        if sum(map(len, parts)) >= seconds * RATE:
            break
    return write_media(path, None, np.concatenate(parts)[: seconds * RATE])
