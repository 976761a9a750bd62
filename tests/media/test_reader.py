import csv
import gc
import io
import os
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import GeneratorType, SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from harken.errors import MediaError
from harken.media import RATE, Media, sources

EXAMPLE = Path(__file__).parents[2] / "examples/kitchen.mp4"


def read_content(media):
    frames = [frame.image.tobytes() for frame in media.frames([0, 0.5], 16)]
    return media.duration, b"".join(block.tobytes() for block in media.sound()), frames


def test_real_files_have_their_measured_sizes_and_durations(data_directory, caplog):
    with (data_directory / "awkward/awkward.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert len(rows) == 30
    # The table counts decoded samples, which these two files spread over a longer time.
    audio_seconds_overrides = {"old_phone.3gp": 15.2, "surround_5_1_eac3.mp4": 1.7}
    for row in rows:
        name = row["file"]
        media = Media(data_directory / "awkward" / name)
        audio = audio_seconds_overrides.get(name, float(row["audio_seconds"] or 0))
        video = float(row["video_seconds"] or 0)
        assert (media.has_audio, media.has_video) == (audio > 0, video > 0), name
        assert media.duration == pytest.approx(max(audio, video), abs=0.1), name
        assert sum(map(len, media.sound())) / RATE == pytest.approx(audio, abs=0.1), name
        sizes = [f"{f.image.width}x{f.image.height}" for f in media.frames([media.duration / 2])]
        assert sizes == row["square_pixel_size"].split(), name
    assert not caplog.messages


@pytest.mark.parametrize(
    ("name", "audio", "video", "start"),
    [
        ("a.MOV", "aac", "libx264", 0),
        ("a.mp4", "aac", "mpeg4", 10),
        ("a.mkv", "flac", "libx264", 0),
        ("opus.mkv", "libopus", "mpeg4", 0),
        ("a.avi", "pcm_s16le", "mpeg4", 0),
        ("a.ts", "mp2", "mpeg2video", 10),
    ],
)
def test_duration_is_that_of_the_longest_stream(
    write_media_file, make_tone, name, audio, video, start
):
    media = Media(
        write_media_file(
            name, {start: make_tone(1)}, start + np.arange(50) / 25, audio=audio, video=video
        )
    )
    assert media.duration == pytest.approx(2, abs=0.1)
    assert sum(map(len, media.sound())) / RATE == pytest.approx(1, abs=0.15)
    assert [frame.image.size for frame in media.frames([1])] == [(32, 32)]
    assert media.warnings == []


def test_anamorphic_frames_have_square_pixels(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as output:
        stream = output.add_stream("mpeg4", 25, {"aspect": "3/2"}, width=32, height=32)
        frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), "u1"), "rgb24")
        output.mux([*stream.encode(frame), *stream.encode(None)])
    assert Media(tmp_path / "a.mp4").frames([0])[0].image.size == (48, 32)


def test_the_example_has_audio_and_video():
    media = Media(EXAMPLE)
    assert (media.has_audio, media.has_video, round(media.duration)) == (True, True, 12)


@pytest.mark.parametrize("name", ["10:30.mp4", "b%d.png", "é #1.mp4", "concat:a", "-", "a.txt"])
def test_a_file_name_is_not_parsed_as_a_url_or_pattern(
    write_media_file, make_tone, tmp_path, monkeypatch, name
):
    write_media_file("a.mp4", {0: make_tone(1)}).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    media = Media(name)
    monkeypatch.undo()
    assert (media.name, round(media.duration)) == (name, 1)


def test_every_source_type_gives_the_same_content_across_threads(
    write_media_file, make_tone, tmp_path
):
    path = write_media_file("a.mp4", {0: make_tone(1)}, [0, 0.4])
    content = path.read_bytes()
    with path.open("rb") as file, io.BytesIO(content) as buffer:
        buffer.read(10)
        unseekable = SimpleNamespace(read=io.BytesIO(content).read)
        medias = [Media(source) for source in (str(path), content, file, buffer, unseekable)]
    assert [media.name for media in medias] == [str(path), "<bytes>", str(path), "<file>", "<file>"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_content, medias * 3)) == [read_content(Media(path))] * 15


def test_a_copied_stream_is_deleted_with_its_media(write_media_file, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    media = Media(io.BytesIO(write_media_file("a.mp4", times=[0]).read_bytes()))
    [copy] = tmp_path.glob("harken-*")
    del media
    assert not copy.exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.mp4", b"", "is empty"),
        ("text.mp4", b"Just some words.\n" * 99, "not a video or audio"),
        ("text.txt", b"Just some words.\n" * 99, "not a video or audio"),
        ("cues.srt", b"1\n00:00:01,000 --> 00:00:02,000\nHello\n", "not a video or audio"),
        ("list.mp4", b"ffconcat version 1.0\nfile real.ts\n", "not a video or audio"),
        ("a.m3u8", b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n", "not a video or"),
    ],
)
def test_non_media_content_is_rejected(
    write_media_file, make_tone, tmp_path, monkeypatch, name, content, cause
):
    monkeypatch.chdir(write_media_file("real.ts", {0: make_tone(1)}).parent)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(MediaError, match=f"^{name} .*{cause}"):
        Media(name)


def test_an_mp4_without_its_index_is_rejected_with_the_cause():
    with pytest.raises(MediaError, match="index is missing"):
        Media(EXAMPLE.read_bytes().replace(b"moov", b"junk"))


def test_a_non_file_source_is_rejected_in_one_line(tmp_path):
    causes = {
        EXAMPLE.parent: "is a directory",
        tmp_path: "is an empty directory",
        tmp_path / "two\nlines.mp4": "does not exist",
        "nul\0.mp4": "cannot be read",
        "file:///missing.mp4": "is a URL",
        os.devnull: "is a device",
        io.StringIO("text"): "mode 'rb'",
    }
    for source, cause in causes.items():
        with pytest.raises(MediaError, match=cause) as error_info:
            Media(source)
        assert "\n" not in str(error_info.value)


def test_inputs_over_the_limits_are_rejected(write_media_file, make_tone, tmp_path, monkeypatch):
    with pytest.raises(MediaError, match="24 hours"):
        Media(
            write_media_file(
                "long.mkv", {0: make_tone(1), 25 * 3600: make_tone(1)}, audio="pcm_s16le"
            )
        )
    with pytest.raises(MediaError, match="768000 Hz"):
        Media(write_media_file("fast.wav", {0: make_tone(0.1)}, rate=1_000_000, audio="pcm_s16le"))
    Image.new("1", (12000, 11000)).save(tmp_path / "huge.png")
    with pytest.raises(MediaError, match="128 megapixels"):
        Media(tmp_path / "huge.png")
    monkeypatch.setattr(sources, "MAX_STREAMED_GB", 0.002)
    with pytest.raises(MediaError, match="is a stream of over"):
        Media(SimpleNamespace(read=bytes))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_corruption_gives_bounded_samples_or_a_media_error(write_media_file, make_tone, name):
    original = write_media_file(name, {0: make_tone(0.5)}, [0, 0.2, 0.4]).read_bytes()
    offsets = st.integers(0, len(original) - 1)

    @settings(max_examples=40)
    @given(st.dictionaries(offsets, st.integers(0, 255), max_size=20), offsets)
    def check_corruption(changes, removed_count):
        content = bytes(
            changes.get(offset, byte)
            for offset, byte in enumerate(original[: len(original) - removed_count])
        )
        with suppress(MediaError):
            media = Media(content)
            assert all(frame.image.mode == "RGB" for frame in media.frames([0, 0.3, 9]))
            assert all(np.abs(block).max() <= 1 for block in media.sound())

    check_corruption()


def test_non_utf8_tags_do_not_affect_decoding():
    original = EXAMPLE.read_bytes()
    # The encoder's name is a tag of the file, and the handler's of a track.
    tagged = original.replace(b"Lavf", b"Caf\xe9").replace(b"SoundHandler", b"\xffoundHandler")
    assert b"Caf\xe9" in tagged and b"\xffound" in tagged
    assert read_content(Media(tagged)) == read_content(Media(original))


def test_reading_creates_no_reference_cycle_with_a_decoder():
    gc.collect()
    gc.disable()
    try:
        before = Counter(map(type, gc.get_objects()))
        media = Media(EXAMPLE)
        assert len(media.frames([0, 2, 8])) == 3
        assert len(next(media.sound())) and len(list(media.sound(5 * RATE)))
        remaining = Counter(map(type, gc.get_objects())) - before
    finally:
        gc.enable()
    assert not [
        kind for kind in remaining if kind is GeneratorType or kind.__module__.startswith("av.")
    ]


def decode_duration(media):
    return sum(map(len, media.sound())) / RATE


@pytest.fixture
def wav_path(write_media_file, make_tone):
    return write_media_file("a.wav", {0: make_tone(20)}, audio="pcm_s16le")


@pytest.mark.parametrize("log_warnings", [True, False])
def test_warnings_are_unique_and_omit_the_file_name(example, tmp_path, caplog, log_warnings):
    content, path = example.read_bytes(), tmp_path / "partial.mp4"
    path.write_bytes(content[: len(content) * 45 // 100])
    media = Media(path, log_warnings=log_warnings)
    assert decode_duration(media) == decode_duration(media)
    [warning] = media.warnings
    assert warning.startswith("The file is truncated") and "partial" not in warning
    assert caplog.messages == ([f"{path}: {warning}"] if log_warnings else [])


def test_truncation_during_a_read_raises(wav_path):
    blocks = Media(wav_path).sound()
    next(blocks)
    os.truncate(wav_path, wav_path.stat().st_size // 2)
    with pytest.raises(MediaError, match="has changed since it was opened"):
        list(blocks)


def test_a_growing_file_gives_its_original_part_and_a_warning(
    write_media_file, make_tone, wav_path
):
    media = Media(wav_path)
    assert not media.has_grown()
    # A recorder appends samples and rewrites the header's size fields.
    wav_path.write_bytes(
        write_media_file("b.wav", {0: make_tone(30)}, audio="pcm_s16le").read_bytes()
    )
    assert media.has_grown()
    assert decode_duration(media) == pytest.approx(20) == media.duration
    assert "grew after it was opened" in media.warnings[0]


@pytest.mark.parametrize("appended_bytes", [0, 1000])
def test_an_edit_raises_even_if_the_file_also_grew(wav_path, appended_bytes):
    media, content = Media(wav_path), wav_path.read_bytes()
    wav_path.write_bytes(content[:200_000].ljust(len(content) + appended_bytes, b"\0"))
    os.utime(wav_path, (1, 1))
    with pytest.raises(MediaError, match="has changed since it was opened"):
        media.check_unchanged()


def test_a_permission_change_is_not_an_edit(wav_path):
    media = Media(wav_path)
    wav_path.chmod(0o400)
    assert (decode_duration(media), media.warnings) == (20, [])
