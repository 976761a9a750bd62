import io
import wave
from fractions import Fraction
from functools import cache

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harken.errors import MediaError
from harken.media import RATE, Media, sources

DURATION = 6
# Name: muxer, audio encoder, video encoder, muxer options.
COMPRESSED_FORMATS = {
    "mp4": ("mp4", "aac", "libx264", {"movflags": "faststart"}),
    "fragmented_mp4": ("mp4", "aac", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
    "ts": ("mpegts", "aac", "libx264", {}),
    "m2ts": ("mpegts", "ac3", "libx264", {"mpegts_m2ts_mode": "1"}),
    "mpeg1_ps": ("mpeg", "mp2", "mpeg1video", {}),
    "vob": ("vob", "mp2", "mpeg2video", {}),
    "ogg": ("ogg", "libopus", None, {}),
    "wmv": ("asf", "wmav2", "wmv2", {}),
    "gif": ("gif", None, "gif", {}),
    "mkv": ("matroska", "aac", "libx264", {}),
    "live_mkv": ("matroska", "aac", "libx264", {"live": "1"}),
    "video_only_mkv": ("matroska", None, "libx264", {}),
    "flv": ("flv", "aac", "flv", {}),
    "avi": ("avi", "mp3", "mpeg4", {}),
    "flac": ("flac", "flac", None, {}),
    "mp3": ("mp3", "mp3", None, {}),
    "headerless_mp3": ("mp3", "mp3", None, {"write_xing": "0"}),
    "aac": ("adts", "aac", None, {}),
    "ac3": ("ac3", "ac3", None, {}),
}
FORMATS = COMPRESSED_FORMATS | {
    "wav": ("wav", "pcm_s16le", None, {}),
    "rf64": ("wav", "pcm_s16le", None, {"rf64": "always"}),
    "w64": ("w64", "pcm_s16le", None, {}),
    "aiff": ("aiff", "pcm_s16be", None, {}),
    "caf": ("caf", "pcm_s16le", None, {}),
    "au": ("au", "pcm_s16be", None, {}),
}


@pytest.fixture(scope="module")
def encode_noise(tmp_path_factory):
    @cache
    def encode_file(name, rate=48000, amplitude=0.3):
        muxer, audio_codec, video_codec, options = FORMATS[name]
        path, rng = tmp_path_factory.mktemp("noise") / name, np.random.default_rng(0)
        with av.open(path, "w", muxer, options=options) as output:
            if video_codec:
                pixel_format = "rgb8" if video_codec == "gif" else "yuv420p"
                video = output.add_stream(
                    video_codec, 25, {"g": "12"}, width=32, height=32, pix_fmt=pixel_format
                )
            if audio_codec:
                audio = output.add_stream(audio_codec, rate, layout="mono", bit_rate=64000)
            for index in range(DURATION * 25):
                if video_codec:
                    pixels = rng.integers(0, 1 + int(800 * amplitude), (32, 32, 3), "u1")
                    frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
                    frame.pts, frame.time_base = index, Fraction(1, 25)
                    output.mux(video.encode(frame))
                if audio_codec:
                    samples = rng.uniform(-amplitude, amplitude, (1, rate // 25)).astype("f4")
                    frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
                    frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                    frame.pts = index * rate // 25
                    output.mux(audio.encode(frame))
            for stream in output.streams:
                output.mux(stream.encode(None))
        return path.read_bytes()

    return encode_file


def collect_warnings(content):
    media = Media(content)
    list(media.sound())
    media.frames(np.linspace(0, media.duration, 6))
    return media.warnings


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("amplitude", [0, 0.3])
def test_an_intact_file_has_no_warning(encode_noise, name, amplitude):
    assert collect_warnings(encode_noise(name, amplitude=amplitude)) == []


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("percent", [45, 97])
def test_truncation_is_reported_with_the_duration(encode_noise, caplog, name, percent):
    content = encode_noise(name)
    assert Media(content[: len(content) * percent // 100 | 1]).duration < DURATION + 0.2
    assert "truncated" in caplog.text


@pytest.mark.parametrize("name", COMPRESSED_FORMATS)
def test_zero_padding_is_reported_with_the_duration(encode_noise, caplog, name):
    content = encode_noise(name)
    media = Media(content[: len(content) * 45 // 100].ljust(len(content), b"\0"))
    assert media.duration < 0.65 * DURATION
    assert "truncated" in caplog.text


@pytest.mark.parametrize("name", COMPRESSED_FORMATS)
def test_a_zero_filled_hole_is_reported(encode_noise, name):
    content = encode_noise(name)
    start, stop = len(content) * 40 // 100, len(content) * 70 // 100
    assert collect_warnings(content[:start] + bytes(stop - start) + content[stop:])


def test_the_padded_example_matches_the_truncated_one(example):
    content = example.read_bytes()
    prefix = content[: len(content) * 45 // 100]
    padded = Media(prefix.ljust(len(content), b"\0"))
    assert padded.duration == pytest.approx(Media(prefix).duration, abs=0.1)
    assert "padded with zeros" in padded.warnings[0]


def test_an_ogg_file_without_its_last_page_is_reported(encode_noise):
    content = encode_noise("ogg")
    assert "truncated" in collect_warnings(content[: content.rindex(b"OggS")])[0]


@pytest.mark.parametrize("name", ["mp4", "mkv", "ogg", "wav", "flac", "mp3", "aac", "wmv"])
def test_an_appended_tag_is_not_reported(encode_noise, name):
    assert collect_warnings(encode_noise(name) + b"TAGtitle".ljust(128, b"\0")) == []


@pytest.mark.parametrize("name", ["ts", "ogg", "mp3", "aac", "vob"])
def test_concatenated_files_are_not_reported(encode_noise, name):
    assert collect_warnings(encode_noise(name) * 2) == []


@pytest.mark.parametrize("name", FORMATS)
def test_any_prefix_gives_a_duration_or_a_media_error(encode_noise, name):
    content = encode_noise(name)

    @settings(max_examples=15)
    @given(st.integers(1, len(content)), st.sampled_from([b"", b"\0" * 5000, b"\xff" * 9]))
    def check_prefix(size, suffix):
        try:
            assert Media(content[:size] + suffix).duration >= 0
        except MediaError as error:
            assert "\n" not in str(error)

    check_prefix()


def test_a_wav_file_is_read_past_a_stale_header(write_media_file, make_tone):
    short, long = (
        write_media_file(f"{n}.wav", {0: make_tone(n)}, audio="pcm_s16le").read_bytes()
        for n in (1, 5)
    )
    media = Media(short + long[len(short) :])
    assert media.duration == sum(map(len, media.sound())) / RATE == 5


def test_an_io_error_is_not_the_end_of_the_file(encode_noise, monkeypatch):
    class FailingFile(io.BytesIO):
        def read(self, size):
            if 200_000 < self.tell() < 300_000:
                raise OSError(5, "Input/output error")
            return super().read(size)

    media = Media(encode_noise("wav"))
    monkeypatch.setattr(
        sources.ReopenableSource, "_open_content", lambda self: FailingFile(self.content)
    )
    with pytest.raises(MediaError, match="Input/output error"):
        list(media.sound())


@pytest.mark.parametrize("name", ["aac", "flac", "mp3"])
def test_a_large_id3_tag_makes_no_difference(encode_noise, name):
    size = 2 << 20
    tag = b"ID3\3\0\0" + bytes(size >> shift & 127 for shift in (21, 14, 7, 0)) + bytes(size)
    tagged, plain = Media(tag + encode_noise(name)), Media(encode_noise(name))
    assert tagged.duration == plain.duration
    np.testing.assert_array_equal(*(np.concatenate(list(m.sound())) for m in (tagged, plain)))


@pytest.mark.parametrize("rates", [(48000, 16000), (16000, 48000)])
def test_the_duration_of_aac_follows_a_rate_change(encode_noise, rates):
    media = Media(b"".join(encode_noise("aac", rate) for rate in rates))
    assert media.duration == pytest.approx(2 * DURATION, abs=0.2)
    assert media.duration == pytest.approx(sum(map(len, media.sound())) / RATE, abs=0.01)


def encode_wav(samples):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def test_a_zero_padded_wav_file_is_reported(example_sound):
    content = encode_wav(example_sound)
    padded = content[: len(content) * 45 // 100].ljust(len(content), b"\0")
    assert collect_warnings(content) == []
    (warning,) = collect_warnings(padded)
    assert "unfinished download" in warning and "6.6 s are all zeros" in warning


@pytest.mark.parametrize(("gain", "silent_seconds"), [(0, 9), (1, 4), ("fade", 9)])
def test_digital_silence_in_a_wav_file_is_not_reported(make_tone, gain, silent_seconds):
    sound = make_tone(2) * (np.geomspace(1, 1e-6, 2 * RATE) if gain == "fade" else gain)
    assert collect_warnings(encode_wav(np.pad(sound, (0, silent_seconds * RATE)))) == []


@pytest.mark.parametrize(
    ("size", "is_reported"),
    [(3 * 10**9, True), (0x7FFF0000, False), (0x80000024, False), (0xFFFFFFFF, False)],
)
def test_only_a_placeholder_size_excuses_missing_data(make_tone, size, is_reported):
    content = bytearray(encode_wav(make_tone(2)))
    content[4:8], content[40:44] = size.to_bytes(4, "little"), (size - 36).to_bytes(4, "little")
    assert bool(collect_warnings(bytes(content))) == is_reported
