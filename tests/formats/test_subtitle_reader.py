import av
import pytest

from harken.errors import FormatError
from harken.formats.subtitle_reader import convert_events, find_sidecars, read_subtitle_file
from harken.media import Media
from harken.media.subtitle_streams import read_subtitle_streams
from harken.records import Speech

TEXT = "Le café est déjà fermé, mais la crêperie près de la rivière reste ouverte."
SUBRIP = (
    f"1\n00:00:01,000 --> 00:00:03,500\n<i>{TEXT}</i>\n\n2\n00:00:04,000 --> 00:00:05,000\n[rain]\n"
)
EXPECTED = [Speech(1, 3.5, TEXT)]


@pytest.mark.parametrize(
    "content",
    [
        SUBRIP.encode(),
        SUBRIP.replace("\n", "\r\n").encode("utf-8-sig"),
        SUBRIP.replace("\n", "\r").encode("utf-16"),
        SUBRIP.encode("cp1252"),
        SUBRIP.replace("</i>", "</i>\0").encode(),
        SUBRIP.replace(", mais ", ",\nmais ").rstrip().encode(),
        f"WEBVTT\n\nintro\n00:01.000 --> 00:03.500 line:0\n<v Ann>{TEXT}\n\nNOTE fix\n\n"
        "outro\n00:04.000 --> 00:05.000\n[rain]\n".encode(),
    ],
    ids=["utf-8", "windows", "utf-16", "cp1252", "nul", "wrapped", "webvtt"],
)
def test_saved_variants_give_the_same_speech(tmp_path, content):
    (path := tmp_path / "a.srt").write_bytes(content)
    assert read_subtitle_file(path) == EXPECTED


@pytest.mark.parametrize(
    "content", [b"Dear diary", b"1\nsoon --> later\nHello\n", bytes(range(256))]
)
def test_other_files_are_refused_by_name(tmp_path, content):
    (path := tmp_path / "a.srt").write_bytes(content)
    with pytest.raises(FormatError, match=r"^a\.srt is not"):
        read_subtitle_file(path)


def test_sidecars_belong_to_the_recording_with_the_longest_name(tmp_path):
    expected = {
        "talk.mp4": ["Talk.pt-BR.sdh.VTT", "talk.mp4.srt", "talk.srt"],
        "talk.extra.mp4": ["talk.extra.en.srt"],
    }
    ignored = ["talk.2.srt", "talk.en.forced.srt", "talks.srt"]
    for name in (*expected, *ignored, *(name for names in expected.values() for name in names)):
        (tmp_path / name).touch()
    (tmp_path / "talk.de.srt").symlink_to(tmp_path / "talks.srt")
    assert find_sidecars(str(tmp_path)) == {
        name: [str(tmp_path / sidecar) for sidecar in names] for name, names in expected.items()
    }


def test_embedded_subtitles_are_read(tmp_path, example):
    (tmp_path / "a.srt").write_text(SUBRIP, encoding="utf-8")
    with (
        av.open(example) as video,
        av.open(tmp_path / "a.srt") as subtitles,
        av.open(tmp_path / "a.mkv", "w") as output,
    ):
        inputs = video.streams.video[0], subtitles.streams[0]
        for source, stream in [(s, output.add_stream_from_template(s)) for s in inputs]:
            for packet in filter(lambda packet: packet.size, source.container.demux(source)):
                packet.stream = stream
                output.mux(packet)
    assert convert_events(read_subtitle_streams(Media(tmp_path / "a.mkv"))) == EXPECTED
