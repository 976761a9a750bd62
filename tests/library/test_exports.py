import csv
import io
from pathlib import Path

import av
import numpy as np
import pycmx
import pytest
from PIL import Image

import harken
from harken.errors import UsageError
from harken.formats.edit_lists import Clip, format_edl
from harken.media import RATE, Media
from harken.records import Failure, Moment


@pytest.mark.parametrize(
    ("name", "audio", "audio_start"),
    [("a.mp4", "aac", 0), ("a.mkv", "flac", 3), ("a.ts", "aac", 0)],
)
def test_a_clip_holds_its_moment_in_sync(
    assistant, write_media_file, make_tone, tmp_path, name, audio, audio_start
):
    samples = np.r_[np.zeros((5 - audio_start) * RATE), make_tone(1), np.zeros(3 * RATE)]
    sound = {audio_start: samples.astype("f4")}
    source = Media(write_media_file(name, sound, np.arange(45) / 5, audio=audio, gop=40))
    moment = Moment(source.name, 5, 6, 0.9, "beep")
    [path] = assistant.export_clips([moment], tmp_path / "clips")
    clip = Media(path)
    assert path.name == "001-a-0m05s.mp4" and clip.duration == pytest.approx(3, abs=0.05)
    onsets = [np.argmax(np.concatenate(list(m.sound())) > 0.2) / RATE for m in (source, clip)]
    assert onsets[1] == pytest.approx(onsets[0] - 4, abs=0.01)
    for time in (0.1, 1.1, 2.9):  # Consecutive frames differ by 4 grey levels.
        levels = [np.mean(m.frames([t])[0].image) for m, t in ((source, time + 4), (clip, time))]
        assert levels[1] == pytest.approx(levels[0], abs=2)


def test_exports_never_overwrite_and_continue_after_a_failure(
    assistant, write_media_file, make_tone, tmp_path
):
    Image.new("RGB", (33, 33)).save(photo := tmp_path / "photo.jpg")
    recording = write_media_file("a.wav", {0: make_tone(2)}, audio="pcm_s16le")
    moments = [Moment(str(path), 0, 1, 0.9, "") for path in (tmp_path / "gone", photo, recording)]
    failure, *paths = assistant.export_clips(moments, tmp_path / "clips")
    paths += assistant.export_clips(moments, tmp_path / "clips")[1:]
    assert isinstance(failure, Failure) and paths[0].read_bytes() == photo.read_bytes()
    assert [path.name for path in paths] == [
        *("002-photo.jpg", "003-a-0m00s.m4a", "002-photo-2.jpg", "003-a-0m00s-2.m4a")
    ]


def test_text_stays_text_in_each_format(example, tmp_path):
    (path := tmp_path / "a\n#b.mp4").symlink_to(example)
    moments = [Moment(str(path), 6, 9.5, 0.8, "=1+1\n/etc/passwd", modality="ocr")]
    [row] = csv.DictReader(io.StringIO(harken.format_moments(moments, "csv")))
    assert (row["start"], row["modality"], row["text"][:2]) == ("6", "ocr", "'=")
    assert harken.format_moments(moments, "m3u").splitlines() == [
        *("#EXTM3U", "#EXTINF:6,=1+1 /etc/passwd"),
        *("#EXTVLCOPT:start-time=5.00", "#EXTVLCOPT:stop-time=10.50", path.as_uri()),
    ]
    assert len(harken.format_moments(moments, "edl").splitlines()) == 7
    with pytest.raises(UsageError, match="not csv, edl or m3u"):
        harken.format_moments(moments, "xml")


@pytest.mark.parametrize(
    ("frame_rate", "timecode", "expected"),
    [
        (25, None, ["00:01:00:00", "00:01:02:00", "01:00:02:00"]),
        (23.976, "10:00:00:00", ["10:00:59:23", "10:01:01:23", "01:00:02:00"]),
        (29.97, None, ["00:00:59:28", "00:01:01:28", "01:00:02:00"]),
        (29.97, "00:00:00;00", ["00:00:59;28", "00:01:02;00", "01:00:02;00"]),
        (25, "unknown", ["00:01:00:00", "00:01:02:00", "01:00:02:00"]),
    ],
)
def test_an_independent_parser_reads_the_edl(frame_rate, timecode, expected):
    clip = Clip(Path("/v/é 1.mov"), 60, 62, "bark", True, True, frame_rate, timecode)
    _, event = pycmx.parse_cmx3600(io.StringIO(format_edl([clip, clip]))).events
    [edit] = event.edits
    assert [edit.source_in, edit.source_out, edit.record_in] == expected
    assert edit.clip_name == "é 1.mov" and edit.channels.video and edit.channels.a2


def test_the_edl_counts_from_a_cameras_timecode(example, tmp_path):
    with av.open(example) as source, av.open(path := tmp_path / "a.mov", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        stream.metadata["timecode"] = "14:30:00:00"
        for packet in filter(lambda packet: packet.size, source.demux(video=0)):
            packet.stream = stream
            output.mux(packet)
    assert "14:30:05:00 14:30:08:00" in harken.format_moments(
        [Moment(str(path), 6, 7, 1, "")], "edl"
    )
