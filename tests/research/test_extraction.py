import hashlib
import os
import threading

import av
import numpy as np
import pytest

import harken
from harken.errors import FormatError
from harken.formats.features import FeatureDirectory, read_origin
from harken.hear.feature_extractor import EXTRACTED_FEATURE_KIND


def test_names_keep_suffix_on_collision_and_changed_track_is_extracted(
    tmp_path, write_media_file, make_tone
):
    (tmp_path / "in").mkdir()
    write_media_file("in/song.wav", {0: make_tone(2)}, audio="pcm_s16le")
    with av.open(tmp_path / "in/song.mkv", "w") as output:
        tracks = [output.add_stream("pcm_f32le", 16000, layout="mono") for _ in range(2)]
        for track, samples in zip(tracks, (make_tone(1), make_tone(2, 8000)), strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate, frame.pts = 16000, 0
            output.mux(track.encode(frame))
    assert harken.extract(tmp_path / "in", tmp_path / "out").written == 2
    directory = FeatureDirectory(tmp_path / "out")
    assert directory.validate_clips(["song.mkv", "in/song.wav"]) == {
        "song.mkv": 1,
        "in/song.wav": 2,
    }

    first = np.array(directory.load_clip("song.mkv")[0])
    second = harken.extract(tmp_path / "in", tmp_path / "out", track=2)
    assert second.written == 1 and "has no audio track 2" in second.failures[0].error
    assert not np.array_equal(directory.load_clip("song.mkv")[0], first)
    assert harken.extract(tmp_path / "in", tmp_path / "out", track=2).kept == 1


def test_extraction_aligns_streams_resumes_and_skips_invalid_file(
    tmp_path, write_media_file, make_tone
):
    (tmp_path / "in" / "sub").mkdir(parents=True)
    samples = np.concatenate([np.zeros(30720, "f4"), make_tone(0.96)])
    # PyAV 19's AAC encoder never returns from a tone after perfect silence.
    write_media_file("in/sub/late.mp4", {0: samples}, times=[0, 1, 2.8], audio="flac")
    write_media_file("in/mute.mp4", times=[0, 0.9])
    (tmp_path / "in" / "broken.mp4").write_text("no video")
    result = harken.extract(tmp_path / "in", tmp_path / "out")
    assert (result.written, [failure.media[-10:] for failure in result.failures]) == (
        2,
        ["broken.mp4"],
    )
    directory = FeatureDirectory(tmp_path / "out")
    assert (directory.kind, directory.validate_clips(["sub/late", "mute"])) == (
        EXTRACTED_FEATURE_KIND,
        {"sub/late": 3, "mute": 1},
    )
    audio, video = (np.array(part, "f4") for part in directory.load_clip("sub/late"))
    assert np.linalg.norm(audio[2] - audio[1]) > np.linalg.norm(audio[1] - audio[0])
    assert (video[1] == video[2]).all()
    assert (video[0] != video[1]).any()

    write_media_file("in/mute.mp4", times=[0, 1.9])
    rerun = harken.extract(tmp_path / "in", tmp_path / "out")
    assert (rerun.written, rerun.kept, directory.validate_clips(["mute"])) == (1, 1, {"mute": 2})

    # Another file of the same name neither replaces nor resolves to them. A moved file does.
    (tmp_path / "other").mkdir()
    duplicate = write_media_file("other/mute.mp4", times=[0])
    assert (
        "would replace" in harken.extract(duplicate.parent, directory.directory).failures[0].error
    )
    assert directory.validate_clips(["in/mute.mp4", "../in/mute.mp4"]) == {
        "in/mute.mp4": 2,
        "../in/mute.mp4": 2,
    }
    with pytest.raises(FormatError, match=r"other/mute\.mp4\.npy is missing"):
        directory.validate_clips(["other/mute.mp4"])
    moved = (tmp_path / "in").rename(tmp_path / "moved")
    assert harken.extract(moved, directory.directory).kept == 2
    assert directory.validate_clips([str(moved / "mute.mp4")])


def test_named_pipe_is_read_once_per_extraction(tmp_path, write_media_file, make_tone):
    os.mkfifo(pipe := tmp_path / "stream.wav")
    for seconds in (1, 2):
        content = write_media_file(
            "tone.wav", {0: make_tone(seconds)}, audio="pcm_s16le"
        ).read_bytes()
        threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
        assert harken.extract(pipe, tmp_path / "out").written == 1
        assert FeatureDirectory(tmp_path / "out").validate_clips(["stream"]) == {"stream": seconds}
        assert read_origin(tmp_path / "out", "stream").sha256 == hashlib.sha256(content).hexdigest()


def test_overlong_name_fails_without_ending_batch(tmp_path, write_media_file):
    (tmp_path / "in").mkdir()
    paths = [write_media_file(f"in/{name}.mp4", times=[0]) for name in ("a" * 251, "b" * 250)]
    result = harken.extract(tmp_path / "in", tmp_path / "out")
    assert (result.written, [failure.media for failure in result.failures]) == (1, [str(paths[0])])
    assert "Shorten" in result.failures[0].error
    assert not list((tmp_path / "out").rglob("aaa*"))


def test_names_that_differ_only_in_case_are_rejected(tmp_path, write_media_file):
    for name in ("first/Clip.mp4", "first/clip.mkv", "first/door.mp4", "second/Door.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_media_file(name, times=[0, 1] if "second" in name else [0])
    first = harken.extract(tmp_path / "first", tmp_path / "out")
    assert first.written == 1
    assert ["ignoring case" in failure.error for failure in first.failures] == [True, True]
    second = harken.extract(tmp_path / "second", tmp_path / "out")
    assert second.written == 0 and "door" in second.failures[0].error
