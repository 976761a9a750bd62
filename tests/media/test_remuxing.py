import io
from fractions import Fraction

import av
import numpy as np
import pytest

from harken.media import Media
from harken.media.remuxing import get_remux_type, remux_segment

FRAME_RATE, FRAME_COUNT, GOP_SIZE = 5, 60, 15


def write_video(path, codec="libx264", offset=0, pixel_format="yuv420p", **options):
    """Write 12 s with a keyframe every 3 s. Frame i has the grey level 4i."""
    options = {"g": str(GOP_SIZE), "keyint_min": str(GOP_SIZE), **options}
    if codec == "libx264":
        options["sc_threshold"] = "0"
    with av.open(path, "w") as output:
        stream = output.add_stream(codec, FRAME_RATE, options, width=64, height=64)
        stream.codec_context.pix_fmt = pixel_format
        for index in range(FRAME_COUNT):
            frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), 4 * index, "u1"), "rgb24")
            frame.pts, frame.time_base = offset * FRAME_RATE + index, Fraction(1, FRAME_RATE)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return Media(path)


def decode_video(content):
    """Return the time from the first frame, and the pixels, of each frame."""
    with av.open(io.BytesIO(content)) as container:
        frames = list(container.decode(video=0))
    return [(round(f.time - frames[0].time, 3), f.to_ndarray().tobytes()) for f in frames]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("offset.mp4", "libx264", {"bf": "3", "b_strategy": "0"}),
        ("film.mkv", "libx264", {"bf": "3", "b_strategy": "0"}),
        ("camcorder.ts", "libx264", {"bf": "3", "b_strategy": "0"}),
        ("screen.webm", "libvpx-vp9", {}),
        ("hevc.mkv", "libx265", {"x265-params": "open-gop=0:scenecut=0:log-level=0"}),
    ],
)
def test_segment_has_the_original_frames_between_keyframes(tmp_path, name, codec, options):
    media = write_video(tmp_path / name, codec, offset=10, **options)
    expected_pixels = [pixels for _, pixels in decode_video((tmp_path / name).read_bytes())]
    for start, end, expected_span in [(0, 4, (0, 6)), (6, 9, (6, 9)), (7.5, 11, (6, 12))]:
        segment = remux_segment(media, start, end)
        assert (segment.start, segment.end) == pytest.approx(expected_span, abs=0.002)
        assert segment.mime_type == get_remux_type(media)
        first_index, last_index = (FRAME_RATE * time for time in expected_span)
        assert decode_video(segment.content) == [
            (index / FRAME_RATE, pixels)
            for index, pixels in enumerate(expected_pixels[first_index:last_index])
        ]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("old.mp4", {"codec": "mpeg4"}),
        ("unordered.avi", {}),
        ("chroma.mkv", {"pixel_format": "yuv444p"}),
        ("interlaced.mkv", {"flags": "+ildct"}),
    ],
)
def test_video_that_browsers_cannot_decode_is_not_remuxed(tmp_path, name, options):
    media = write_video(tmp_path / name, **options)
    assert (get_remux_type(media), remux_segment(media, 0, 4)) == (None, None)


def test_open_or_oversized_groups_are_not_remuxed(tmp_path, monkeypatch):
    options = {"bf": "3", "b_strategy": "0", "x264-params": "open-gop=1"}
    assert remux_segment(write_video(tmp_path / "open.mkv", **options), 4, 8) is None
    media = write_video(tmp_path / "closed.mkv")
    assert remux_segment(media, 4, 8)
    monkeypatch.setattr("harken.media.remuxing._MAX_SEGMENT_BYTES", 100)
    assert remux_segment(media, 4, 8) is None
