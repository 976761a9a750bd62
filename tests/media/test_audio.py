import tracemalloc

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harken.errors import MediaError
from harken.media import RATE, Media, windows


def decode_samples(source):
    return np.concatenate(list(Media(source).sound()))


def find_signal_edges(samples):
    is_active = np.abs(samples[: len(samples) // 160 * 160]).reshape(-1, 160).max(axis=1) > 0.1
    return np.flatnonzero(np.diff(is_active, prepend=False, append=False)) / 100


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 96000])
def test_any_rate_gives_the_same_samples(write_media_file, make_tone, rate):
    samples = decode_samples(
        write_media_file("a.wav", {0: make_tone(5, rate)}, rate=rate, audio="pcm_s16le")
    )
    assert samples.dtype == np.float32
    assert len(samples) == 5 * RATE
    np.testing.assert_allclose(samples[50:-50], make_tone(5)[50:-50], atol=0.01)


def test_a_late_start_and_a_gap_become_silence(write_media_file, make_tone):
    path = write_media_file(
        "a.mkv", {1: make_tone(1), 6: make_tone(1)}, range(8), audio="pcm_s16le"
    )
    assert find_signal_edges(decode_samples(path)) == pytest.approx([1, 2, 6, 7], abs=0.02)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_audio_stays_aligned_with_video_at_any_start_time(write_media_file, make_tone, name):
    media = Media(write_media_file(name, {32: make_tone(1)}, range(30, 35)))
    assert find_signal_edges(np.concatenate(list(media.sound())))[0] == pytest.approx(2, abs=0.08)
    assert media.frames([2.5])[0].time == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("gains", [(1, 1), (1, -1), (2, 0), (0, 0, 2**0.5, 0, 0, 0)])
def test_downmixing_preserves_the_signal(write_media_file, make_tone, gains):
    channels = np.outer(gains, make_tone(1)).astype("f4")
    samples = decode_samples(write_media_file("a.wav", {0: channels}, audio="pcm_f32le"))
    np.testing.assert_allclose(samples, make_tone(1), atol=0.01)


def test_the_lfe_channel_is_kept(write_media_file, make_tone):
    channels = np.outer((0, 0, 0, 1, 0, 0), make_tone(1)).astype("f4")
    samples = decode_samples(write_media_file("a.wav", {0: channels}, audio="pcm_f32le"))
    np.testing.assert_allclose(samples, 0.0707 * make_tone(1), atol=0.001)


def test_opposite_phase_does_not_cancel_in_an_unspecified_layout(write_media_file, make_tone):
    channels = np.outer((0, 1, -1, 0, 1, -1), make_tone(5)).astype("f4")
    samples = decode_samples(
        write_media_file("a.mkv", {0: channels}, audio="pcm_f32le")
    )  # Matroska stores no layout.
    np.testing.assert_allclose(samples, 4 / 6 * make_tone(5), atol=0.01)


@pytest.mark.parametrize("gain", [1e-4, 10, 32767])
def test_float_samples_are_not_clipped(write_media_file, make_tone, gain):
    samples = decode_samples(write_media_file("a.wav", {0: gain * make_tone(1)}, audio="pcm_f32le"))
    np.testing.assert_allclose(samples / gain, make_tone(1), atol=1e-4)


@pytest.mark.parametrize("rate", [16000, 48000])
def test_non_finite_samples_are_replaced(write_media_file, make_tone, rate):
    non_finite = make_tone(1, rate)
    non_finite[[100, 2000, 4000, 6000]] = np.nan, np.inf, -np.inf, 1e30
    samples = decode_samples(
        write_media_file("a.wav", {0: non_finite}, rate=rate, audio="pcm_f32le")
    )
    assert np.abs(samples).max() <= 1
    assert samples.std() == pytest.approx(make_tone(1).std(), rel=0.05)


def test_the_sample_format_can_change_mid_stream(write_media_file, make_tone):
    first = write_media_file("a.aac", {0: make_tone(2, 48000)}, rate=48000).read_bytes()
    second = write_media_file("b.aac", {0: [make_tone(2, 22050)] * 2}, rate=22050).read_bytes()
    assert len(decode_samples(first + second)) / RATE == pytest.approx(4, abs=0.2)


def test_the_default_track_is_selected(tmp_path, make_tone):
    with av.open(tmp_path / "a.mkv", "w") as output:
        tracks = [output.add_stream("pcm_s16le", RATE, layout="mono") for _ in range(2)]
        tracks[1].disposition = av.stream.Disposition.default
        for gain, track in enumerate(tracks):
            frame = av.AudioFrame.from_ndarray(gain * make_tone(1)[None], "fltp", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            output.mux(track.encode(frame))
    assert decode_samples(tmp_path / "a.mkv").max() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("name", "audio", "seconds"),
    [
        ("a.mp4", "aac", 14),
        ("a.mkv", "aac", 14),
        ("a.mp3", "mp3", 14),
        ("a.wav", "pcm_s16le", 14),
        ("a.avi", "pcm_s16le", 14),
        ("a.mkv", "pcm_s16le", 1.5),
    ],
)
def test_a_truncated_file_gives_its_readable_prefix(
    write_media_file, make_tone, caplog, name, audio, seconds
):
    content = write_media_file(name, {0: make_tone(seconds)}, audio=audio).read_bytes()
    assert len(decode_samples(content)) / RATE == pytest.approx(seconds, abs=0.2)
    assert not caplog.messages
    media = Media(content[: len(content) // 2])
    assert sum(map(len, media.sound())) / RATE == pytest.approx(media.duration, abs=0.2)
    assert media.duration == pytest.approx(seconds / 2, rel=0.15)
    [warning] = caplog.messages
    assert f"truncated: only the first {media.duration:.1f} s" in warning


def test_a_piped_wav_file_is_not_reported_as_truncated(write_media_file, make_tone, caplog):
    content = bytearray(
        write_media_file("a.wav", {0: make_tone(2)}, audio="pcm_s16le").read_bytes()
    )
    content[4:8] = (0x7FFFF024).to_bytes(4, "little")  # As SoX writes it.
    assert (Media(content).duration, caplog.messages) == (2, [])


def test_a_stream_added_mid_file_is_ignored(write_media_file, make_tone):
    audio = write_media_file("a.flv", {0: make_tone(20)}).read_bytes()
    video = write_media_file("b.flv", times=[0], video="flv").read_bytes()
    assert len(decode_samples(audio + video[13:])) / RATE == pytest.approx(20, abs=0.2)


def test_corrupt_packets_do_not_shift_later_samples(write_media_file, make_tone, caplog):
    content = bytearray(write_media_file("a.mp4", {0: make_tone(6)}).read_bytes())
    middle = len(content) // 2
    content[middle : middle + 4000] = b"\xff" * 4000
    edges = find_signal_edges(decode_samples(bytes(content)))
    assert len(edges) > 2
    assert edges[-1] == pytest.approx(6, abs=0.05)
    assert "audio is damaged" in caplog.text


def test_six_hours_stream_in_bounded_memory(write_media_file, make_tone):
    media = Media(
        write_media_file("a.mkv", {0: make_tone(1), 6 * 3600: make_tone(1)}, audio="pcm_s16le")
    )
    tracemalloc.start()
    total = sum(map(len, media.sound()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == (6 * 3600 + 1) * RATE
    assert peak < 5e6


def test_a_file_without_audio_yields_no_blocks(write_media_file):
    media = Media(write_media_file("a.mp4", times=[0]))
    assert list(media.sound()) == []
    assert (media.audio_track_count, media.selected_track) == (0, None)


@pytest.mark.parametrize(
    ("name", "audio"),
    [
        ("a.mp4", "aac"),
        ("a.mkv", "flac"),
        ("a.wav", "pcm_s16le"),
        ("a.wav", "adpcm_ms"),
        ("a.mp3", "libmp3lame"),
    ],
)
def test_start_sample_gives_a_suffix_of_the_samples(write_media_file, name, audio):
    time = np.arange(12 * RATE) / RATE
    sweep = (0.5 * np.sin(2 * np.pi * 10 * time**2)).astype("f4")
    media, start_sample = Media(write_media_file(name, {0: sweep}, audio=audio)), 7 * RATE + 5
    all_samples, suffix = (np.concatenate(list(media.sound(start))) for start in (0, start_sample))
    assert suffix == pytest.approx(all_samples[start_sample:], abs=0.02)


def test_track_selects_an_audio_track(tmp_path, make_tone):
    with av.open(tmp_path / "a.mkv", "w") as output:
        tracks = [output.add_stream("pcm_f32le", RATE, layout="mono") for _ in range(2)]
        for track, gain in zip(tracks, (1, 0.5), strict=True):
            frame = av.AudioFrame.from_ndarray(gain * make_tone(1)[None], "flt", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            output.mux(track.encode(frame))
    medias = [Media(tmp_path / "a.mkv", track) for track in (None, 1, 2)]
    assert [(m.audio_track_count, m.selected_track) for m in medias] == [(2, 1), (2, 1), (2, 2)]
    peaks = [next(media.sound()).max() for media in medias]
    assert peaks == pytest.approx([0.5, 0.5, 0.25])
    with pytest.raises(MediaError, match="no audio track 3: it has 2"):
        Media(tmp_path / "a.mkv", 3)


@given(st.lists(st.integers(0, 30), max_size=8), st.integers(1, 12), st.integers(0, 12))
def test_windows_cover_every_sample_and_none_is_redundant(sizes, hop, overlap):
    samples, length = np.arange(sum(sizes), dtype="f4"), hop + overlap
    covered_count = 0
    for index, (start, window) in enumerate(
        windows(np.split(samples, np.cumsum(sizes, dtype=int)), length, hop)
    ):
        assert start == index * hop <= covered_count < start + len(window)
        np.testing.assert_array_equal(window, samples[start : start + length])
        covered_count = start + len(window)
        window[:] = -1  # This must not affect the next window.
    assert covered_count == len(samples)


@pytest.mark.parametrize("hop", [0, 5])
def test_an_out_of_range_hop_is_rejected(hop):
    with pytest.raises(ValueError, match="hop"):
        list(windows([np.zeros(9)], 4, hop))
