import io
import os

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from harken.media import Media, container, video


def get_frame_index(frame):
    return round(np.mean(frame.image) / 4)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.avi", "mpeg4")],
)
def test_frames_returns_the_frame_displayed_at_each_time(write_media_file, name, codec):
    starts = np.cumsum([0, *np.random.default_rng(0).choice([1, 5, 25, 50], 49)]) / 25
    media = Media(write_media_file(name, times=starts, video=codec))

    @settings(max_examples=20)
    @given(st.lists(st.integers(-50, 1200).map(lambda tick: tick / 25), max_size=5))
    def check_times(times):
        expected = sorted({max(0, np.searchsorted(starts, t, "right") - 1) for t in times})
        frames = media.frames(times)
        assert [get_frame_index(frame) for frame in frames] == expected
        assert [frame.time for frame in frames] == pytest.approx(starts[expected], abs=0.002)

    check_times()


@pytest.mark.parametrize(("gop", "max_frame_count"), [(5, 20), (250, 60)])
def test_seeking_bounds_the_decoded_frame_count(
    write_media_file, monkeypatch, gop, max_frame_count
):
    decode_frames, decoded_times = video.decode_frames, []

    def record_frames(*arguments):
        for frame in decode_frames(*arguments):
            decoded_times.append(frame.time)
            yield frame

    monkeypatch.setattr(video, "decode_frames", record_frames)
    frames = Media(write_media_file("a.mp4", times=range(60), gop=gop)).frames([20, 40, 59])
    assert [get_frame_index(frame) for frame in frames] == [20, 40, 59]
    assert 3 <= len(decoded_times) <= max_frame_count


def test_concatenated_recordings_have_continuous_timestamps(write_media_file, make_tone):
    part = write_media_file("a.ts", {0: make_tone(2.4)}, np.arange(60) / 25).read_bytes()
    media = Media(part * 3)
    assert media.duration == pytest.approx(7.3, abs=0.25)
    assert sum(map(len, media.sound())) / 16000 == pytest.approx(media.duration, abs=0.1)
    assert get_frame_index(media.frames([6])[0]) == pytest.approx(30, abs=4)


def test_a_stream_without_timestamps_uses_its_frame_rate(write_media_file):
    media = Media(write_media_file("a.h264", times=np.arange(60) / 25))
    assert media.duration == pytest.approx(2.4, abs=0.05)
    assert [get_frame_index(frame) for frame in media.frames([2.2])] == [55]


def test_concatenated_jpegs_are_a_video():
    file = io.BytesIO()
    for index in range(25):
        Image.new("L", (8, 8), 4 * index).save(file, "JPEG")
    content = file.getvalue()
    assert [get_frame_index(frame) for frame in Media(content).frames([0, 0.9])] == [0, 22]


def test_undecodable_video_is_reported_once(write_media_file, caplog):
    content = write_media_file("a.mp4", times=range(40)).read_bytes()
    middle = (content.index(b"x264") + 700 + len(content)) // 2
    media = Media(content[:middle].ljust(len(content), b"\0"))  # A preallocated download.
    [last_frame] = media.frames([38, 39])
    media.frames([38, 39])
    assert "padded with zeros" in caplog.messages[0]
    assert caplog.messages[1:] == [
        f"<bytes>: The video is damaged: it stops at {last_frame.time:.1f} s."
    ]


def test_a_wrong_keyframe_index_does_not_corrupt_frames(tmp_path):
    texture = np.random.default_rng(0).integers(0, 255, (32, 32, 3), "u1")
    with av.open(tmp_path / "a.mp4", "w") as output:
        stream = output.add_stream("mpeg4", 5, {"g": "20"}, width=32, height=32)
        for _ in range(50):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(texture, "rgb24")))
        output.mux(stream.encode(None))
    content = (tmp_path / "a.mp4").read_bytes()
    assert b"stss" in content
    # Without the sync sample box, the index marks every frame as a keyframe.
    [frame], [expected] = (
        Media(c).frames([7.6]) for c in (content.replace(b"stss", b"free"), content)
    )
    assert frame.time == expected.time == pytest.approx(7.6)
    np.testing.assert_array_equal(frame.image, expected.image)


@pytest.mark.parametrize(
    ("cpu_count", "quotas", "expected"), [(64, [], 4), (64, [8, 2], 2), (3, [], 3)]
)
def test_decoder_threads_respect_the_cpu_quota(monkeypatch, cpu_count, quotas, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: cpu_count)
    monkeypatch.setattr(container, "read_cpu_quotas", lambda: quotas)
    monkeypatch.setattr(
        container, "_count_decoder_threads", container._count_decoder_threads.__wrapped__
    )
    container.configure_video_decoder(decoder := av.CodecContext.create("h264", "r"))
    assert decoder.thread_count == expected
