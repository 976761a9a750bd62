"""The cost of the largest usual files, and the time to refuse larger ones (Linux)."""

import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.common import BENCHMARK_DIRECTORY, HARKEN, read_samples, time_process
from harken.media import RATE

EXAMPLE = BENCHMARK_DIRECTORY.parent / "examples" / "kitchen.mp4"
RESOURCE_LIMITS = ["prlimit", f"--data={10**9}", "--cpu=5"]


def _write_8k_video(path: Path) -> None:
    with av.open(EXAMPLE) as source, av.open(path, "w") as out:
        video = out.add_stream("h264", 25, {"preset": "ultrafast"}, width=7680, height=4320)
        picture = next(source.decode(video=0)).to_ndarray(width=7680, height=4320, format="yuv420p")
        for _ in range(50):
            out.mux(video.encode(av.VideoFrame.from_ndarray(picture, "yuv420p")))
        out.mux(video.encode())


def _write_sparse_audio(path: Path, hours_apart: int, rate: int = RATE) -> None:
    with av.open(path, "w") as out:
        audio = out.add_stream("pcm_f32le", rate, layout="mono")
        for start in sorted({0, hours_apart * 3600 * rate}):
            frame = av.AudioFrame.from_ndarray(read_samples(EXAMPLE)[None], "flt", "mono")
            frame.sample_rate, frame.pts = rate, start
            out.mux(audio.encode(frame))


def _write_inputs(directory: Path) -> None:
    _write_8k_video(directory / "8K.mp4")
    _write_sparse_audio(directory / "6 hours.mkv", 6)
    _write_sparse_audio(directory / "25 hours.mkv", 25)
    _write_sparse_audio(directory / "1 MHz.wav", 0, 10**6)
    Image.fromarray(np.zeros((11000, 12000), bool)).save(directory / "132 megapixels.png")


def main() -> None:
    """Parse the arguments, run, and print the results."""
    with tempfile.TemporaryDirectory() as name:
        # A child's peak memory starts at its parent's, so the parent must stay small.
        with ProcessPoolExecutor(1) as executor:
            executor.submit(_write_inputs, directory := Path(name)).result()
        for file, question in (
            ("8K.mp4", "What colour is the house?"),
            ("6 hours.mkv", "When does the alarm go off?"),
        ):
            seconds, _, gigabytes, output = time_process(
                [HARKEN, "ask", directory / file, question]
            )
            print(f"{file}: {seconds:.1f} s, {gigabytes:.2f} GB: {output.splitlines()[0]}")
        oversized_inputs = [(directory / f, "What happens?") for f in ("25 hours.mkv", "1 MHz.wav")]
        oversized_inputs += [
            (directory / "132 megapixels.png", "What is it?"),
            (EXAMPLE, "Why? " * 4001),
        ]
        for arguments in oversized_inputs:
            start_time = time.perf_counter()
            run = subprocess.run([*RESOURCE_LIMITS, HARKEN, "ask", *arguments], capture_output=True)
            print(
                f"{time.perf_counter() - start_time:.2f} s, exit {run.returncode}: {run.stderr!r}"
            )


if __name__ == "__main__":
    main()
