import os
import signal
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A run in the background ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Each pytest-xdist worker has one core, and extra threads would only spin.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def isolate_user_directories(tmp_path_factory):
    """Keep tests out of the user's analysis cache and data. Converted models are still reused."""
    os.environ["HARKEN_DATA_DIR"] = str(tmp_path_factory.mktemp("data"))
    os.environ["HARKEN_PERCEIVED_IN"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("HARKEN_PERCEIVED_GB", None)


@pytest.fixture
def empty_cache(assistant, tmp_path, monkeypatch):
    """A cache and a data directory for this test alone, for `assistant` and new processes."""
    from harken.analysis.file_cache import open_analysis_cache

    monkeypatch.setenv("HARKEN_PERCEIVED_IN", str(tmp_path / "cache"))
    monkeypatch.setenv("HARKEN_DATA_DIR", str(tmp_path / ".data"))
    monkeypatch.setitem(vars(assistant.models), "analysis_cache", open_analysis_cache())
    return assistant.models.analysis_cache


@pytest.fixture(scope="session")
def data_directory():
    """The public data sets, which are not samples of the project."""
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def format_1():
    """Tiny models, a run directory and a feature directory that release 0.1.0 wrote."""
    return ROOT / "tests" / "fixtures" / "format_1"


@pytest.fixture(scope="session")
def example():
    """A red house; "I left the keys on the kitchen table" at 1 s; an alarm from 6 s to 9.5 s."""
    return ROOT / "examples" / "kitchen.mp4"


@pytest.fixture
def truncated_example(example, tmp_path):
    """The first 45% of the example's bytes, which have the speech but not the alarm."""
    (path := tmp_path / "downloads" / "truncated.mp4").parent.mkdir()
    path.write_bytes(example.read_bytes()[: example.stat().st_size * 45 // 100])
    return path


@pytest.fixture(scope="session")
def example_sound(example):
    from harken.media import Media

    return np.concatenate(list(Media(example).sound()))


@pytest.fixture(scope="session")
def assistant():
    import harken

    return harken.Harken(model="256m")


@pytest.fixture
def make_tone():
    def make_samples(seconds, rate=16000):
        return (0.5 * np.sin(2 * np.pi * 440 * np.arange(int(seconds * rate)) / rate)).astype("f4")

    return make_samples


@pytest.fixture
def write_media_file(tmp_path):
    """Write a file. `sound` maps start times to [channels, samples]; frame i is grey level 4i."""

    def write_file(name, sound=None, times=(), *, rate=16000, audio="aac", video="libx264", gop=8):
        path = tmp_path / name
        muxer_options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
        with path.open("wb") as file, av.open(file, "w", options=muxer_options) as output:
            sound = {start: np.atleast_2d(samples) for start, samples in (sound or {}).items()}
            if len(times):
                options = {"g": str(gop), "qmin": "1", "qmax": "1"}
                video_stream = output.add_stream(video, 25, options, width=32, height=32)
            if sound:
                layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(next(iter(sound.values())))]
                audio_stream = output.add_stream(audio, rate, layout=layout)
            packets = []
            for index, time in enumerate(times):
                frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 4 * index, "u1"), "rgb24")
                frame.pts, frame.time_base = round(time * 25), Fraction(1, 25)
                packets += video_stream.encode(frame)
            packets += video_stream.encode(None) if len(times) else []
            for start, samples in sound.items():
                for offset in range(0, samples.shape[1], 800):
                    frame = av.AudioFrame.from_ndarray(
                        samples[:, offset : offset + 800].copy(), "fltp", layout
                    )
                    frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                    frame.pts = round(start * rate) + offset
                    packets += audio_stream.encode(frame)
            packets += audio_stream.encode(None) if sound else []
            output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
        return path

    return write_file
