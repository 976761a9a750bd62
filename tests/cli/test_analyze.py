import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pytest

import harken
from harken.errors import MediaError


def test_directory_subtitles_resume_and_skip_a_corrupt_file(run_cli, example, tmp_path):
    input_directory, output_directory = tmp_path / "in", tmp_path / "out"
    (input_directory / "trip").mkdir(parents=True)
    (input_directory / "corrupt.mp4").write_text("not a video")
    shutil.copy(example, input_directory / "trip" / "a.mp4")
    status, _, stderr = run_cli(
        "listen", input_directory, "--format", "srt", "--out", output_directory
    )
    assert status == 1 and "corrupt.mp4" in stderr
    (subtitle_path,) = output_directory.rglob("*.srt")
    assert subtitle_path == output_directory / "trip" / "a.srt"
    assert "kitchen table" in subtitle_path.read_text() and "[alarm" in subtitle_path.read_text()
    subtitle_path.write_text("edited")
    run_cli("listen", input_directory, "--format", "srt", "--out", output_directory)
    assert subtitle_path.read_text() == "edited"


def test_listen_without_speech(run_cli, example):
    hearing = json.loads(run_cli("listen", example, "--json", "--no-speech")[1])
    assert hearing["has_audio"] and hearing["sounds"] and hearing["speech"] == []
    assert hearing["duration"] == pytest.approx(12, abs=0.1) and len(hearing["scores"]) >= 150


@pytest.fixture
def library(example, tmp_path, write_media_file):
    directory = tmp_path / "library"
    (directory / "trip").mkdir(parents=True)
    shutil.copy(example, directory / "trip" / "é 1.mp4")
    write_media_file("library/mute.mp4", times=[0, 1])
    for name in ("document.txt", "photo.jpg", "data.xyz", "LICENSE"):
        (directory / name).write_text("not media")
    return directory


def test_find_ranks_moments_and_lists_corrupt_files_last(run_cli, library):
    (library / "corrupt.mp4").write_text("not a video")
    status, stdout, stderr = run_cli("find", library, "--query", "an alarm going off", "--json")
    *moments, failure = map(json.loads, stdout.splitlines())
    assert status == 1 and list(moments[0]) == [
        *("media", "start", "end", "score", "text", "modality", "low_confidence")
    ]
    assert moments[0]["media"].endswith("é 1.mp4") and moments[0]["start"] == pytest.approx(
        6, abs=1
    )
    assert failure["media"].endswith("corrupt.mp4")
    assert stderr.count("harken: ") == 1 and "corrupt.mp4" in stderr.splitlines()[-1]


def test_find_reports_no_match(run_cli, library):
    for arguments in (["--query", "a cow mooing"], ["--query", "an alarm", "--end", "0:04"]):
        status, stdout, stderr = run_cli("find", library, *arguments)
        assert (status, stdout) == (0, "") and "No good match" in stderr


def test_find_prints_only_the_cause_for_a_missing_path(run_cli, tmp_path, caplog):
    caplog.set_level("INFO", "harken")
    status, stdout, stderr = run_cli("find", tmp_path / "nope", "--query", "a dog")
    assert (status, stdout, caplog.messages) == (1, "", [])
    assert stderr == f"harken: {tmp_path / 'nope'} does not exist. Check the path.\n"


def test_cached_files_are_searched_and_listed_without_torch(run_cli, library, tmp_path):
    commands = [
        ["find", str(library), "--query", "someone mentions the keys"],
        ["listen", str(library), "--format", "srt", "--out", str(tmp_path / "out")],
    ]
    expected = run_cli(*commands[0])[1]
    assert "-0:03  I left the keys" in expected
    code = f"""
import sys
from harken.cli import app
for command in {commands!r}:
    app(command, standalone_mode=False)
sys.exit("torch" in sys.modules)
"""
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert process.stdout == expected
    assert sorted(path.name for path in tmp_path.rglob("*.srt")) == ["mute.srt", "é 1.srt"]


@pytest.fixture
def caption_directory(tmp_path, example):
    (tmp_path / "a corrupt.wav").write_text("not a sound")
    shutil.copy(example, tmp_path / "é, 1.mp4")
    return tmp_path


def test_caption_of_a_single_file_omits_its_path(run_cli, assistant, example):
    assert run_cli("caption", example) == (0, f"{assistant.caption(example).caption}\n", "")


def test_caption_continues_after_a_corrupt_file(run_cli, caption_directory):
    status, stdout, stderr = run_cli("caption", caption_directory, "--json")
    failure, caption = map(json.loads, stdout.splitlines())
    assert status == 1 and "a corrupt.wav" in stderr and len(stderr.splitlines()) == 1
    assert list(failure) == ["media", "error"] and list(caption) == [
        "media",
        "caption",
        "timed",
        "warnings",
    ]


def test_caption_csv_is_in_dcase_format(run_cli, caption_directory, assistant, example):
    _, stdout, _ = run_cli("caption", caption_directory, "--format", "csv")
    rows = [["file_name", "caption_predicted"], ["é, 1.mp4", assistant.caption(example).caption]]
    assert list(csv.reader(io.StringIO(stdout))) == rows


def test_caption_csv_keeps_paths_of_duplicate_filenames(run_cli, tmp_path, example):
    copy_path = shutil.copy(example, tmp_path)
    _, *rows = csv.reader(io.StringIO(run_cli("caption", example, copy_path, "--format", "csv")[1]))
    assert [name for name, _ in rows] == [str(example), str(copy_path)]


def test_caption_rejects_json_with_format(run_cli, example):
    assert run_cli("caption", example, "--json", "--format", "csv")[0] == 2


def test_caption_csv_escapes_names_and_score_pairs_them(run_cli, write_media_file, tmp_path):
    source = write_media_file("source.mp4", times=[0, 1])
    (directory := tmp_path / "clips").mkdir()
    cells = {
        "=1+1.mp4": "'=1+1.mp4",
        "@SUM(1).mp4": "'@SUM(1).mp4",
        "caf\udce9.mp4": "caf\\xe9.mp4",
        os.fsdecode(b"caf\xe8.mp4"): "caf\\xe8.mp4",
        "th\udce9.mp4": "th\\xe9.mp4",
        "\x1b[2J.mp4": "\\x1b[2J.mp4",
    }
    for name in cells:
        shutil.copy(source, directory / name)
    table = run_cli("caption", directory, "--format", "csv")[1]
    _, *rows = csv.reader(io.StringIO(table))
    assert {name for name, _ in rows} == set(cells.values())
    (table_path := tmp_path / "captions.csv").write_text(table)
    for prefix in ("", "clips/"):
        references = {f"{prefix}{name}": "Silence." for name in cells}
        assert harken.score(table_path, references, metrics="rouge").count == len(cells)
    assert harken.score(references, table_path, metrics="rouge").count == len(cells)


def test_file_truncated_in_its_header_raises_media_error(assistant, write_media_file, make_tone):
    content = write_media_file("whole.mp4", {0: make_tone(5)}, range(5)).read_bytes()
    truncated_content = content[: content.rindex(b"trak") - 4]
    for method in (assistant.caption, assistant.listen):
        with pytest.raises(MediaError):
            method(truncated_content)
