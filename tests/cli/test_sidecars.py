"""`listen --sidecar`, `--no-sound-cues`, `--format txt` and the summary of a directory."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from harken.records import Speech


@pytest.fixture(autouse=True)
def videos(tmp_path, example, write_media_file, monkeypatch):
    """videos/a.b.mp4 has speech and sounds, and videos/mute.mp4 has no soundtrack."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HARKEN_DATA_DIR", str(tmp_path / "data"))
    Path("videos").mkdir()
    shutil.copy(example, "videos/a.b.mp4")
    write_media_file("videos/mute.mp4", times=[0, 1])


def list_sidecars(suffix="srt"):
    return sorted(path.name for path in Path("videos").glob(f"*.{suffix}"))


def test_sidecars_are_named_by_language_and_never_empty(run_cli):
    Path("videos/broken.mp4").write_text("not a video")
    status, stdout, stderr = run_cli("listen", "videos", "--sidecar")
    assert (status, stdout, list_sidecars()) == (1, "", ["a.b.en.srt"])
    assert stderr.endswith("\n3 files: 1 written, 1 with nothing to subtitle, 1 failed.\n")
    assert "kitchen table" in Path("videos/a.b.en.srt").read_text()


def test_a_current_sidecar_is_kept_without_analysis(run_cli, assistant, monkeypatch):
    Path("videos/a.b.de.srt").write_text("The user's translation.")
    run_cli("listen", "videos/a.b.mp4", "--sidecar")
    monkeypatch.setattr(assistant, "listen", None)
    status, _, stderr = run_cli("listen", "videos/a.b.mp4", "--sidecar")
    assert (status, stderr) == (0, "Keeping videos/a.b.en.srt, which is up to date.\n")


def test_the_users_sidecar_is_replaced_only_with_overwrite(run_cli):
    (sidecar := Path("videos/a.b.en.srt")).write_text("Mine.")
    status, _, stderr = run_cli("listen", "videos", "--sidecar")
    assert status == 1 and "--overwrite" in stderr and sidecar.read_text() == "Mine."
    assert run_cli("listen", "videos", "--sidecar", "--overwrite")[0] == 0
    assert "kitchen table" in sidecar.read_text()


@pytest.mark.parametrize(("options", "expected"), [([], "de"), (["--translate"], "en")])
def test_the_name_has_the_language_of_the_text(run_cli, assistant, monkeypatch, options, expected):
    hearing = replace(assistant.listen("videos/a.b.mp4"), language="de")
    monkeypatch.setattr(assistant, "listen", lambda *_, **__: hearing)
    run_cli("listen", "videos/a.b.mp4", "--sidecar", "--format", "vtt", *options)
    assert list_sidecars("vtt") == [f"a.b.{expected}.vtt"]


def test_inputs_with_one_stem_keep_their_extensions(run_cli):
    shutil.copy("videos/a.b.mp4", "videos/a.b.mov")
    assert run_cli("listen", "videos", "--sidecar")[0] == 0
    assert list_sidecars() == ["a.b.mov.en.srt", "a.b.mp4.en.srt"]


def test_no_sound_cues_rewrites_the_sidecar_with_words_only(run_cli):
    for options, has_sound_cues in (([], True), (["--no-sound-cues"], False)):
        run_cli("listen", "videos", "--sidecar", *options)
        text = Path("videos/a.b.en.srt").read_text()
        assert "kitchen table" in text and ("[" in text) == has_sound_cues


def test_txt_is_a_transcript(run_cli):
    status, stdout, _ = run_cli("listen", "videos/a.b.mp4", "--format", "txt", "--no-sound-cues")
    assert status == 0 and stdout.startswith("0:01  I left the keys") and "[" not in stdout


def test_a_stream_has_no_sidecar(run_cli):
    os.mkfifo("pipe")
    status, _, stderr = run_cli("listen", "pipe", "missing.mp4", "--sidecar")
    first, second = stderr.splitlines()
    assert status == 1 and "is a stream" in first and "stream" not in second


@pytest.mark.parametrize(
    "options", ["--sidecar --json", "--sidecar --out subs", "--no-speech --no-sound-cues"]
)
def test_conflicting_options_are_refused(run_cli, options):
    status, _, stderr = run_cli("listen", "videos", *options.split())
    assert status == 2 and "not both" in stderr


@pytest.mark.parametrize("option", ["--end=2", "--start=2", "--track=1", "--translate"])
def test_a_partial_sidecar_is_searched_with_the_transcript(run_cli, assistant, monkeypatch, option):
    hearing = replace(assistant.listen("videos/a.b.mp4"), speech=[Speech(1, 2, "Xylograph.")])
    monkeypatch.setattr(assistant, "listen", lambda *_, **__: hearing)
    assert run_cli("listen", "videos/a.b.mp4", "--sidecar", option)[0] == 0
    for word in ("Xylograph", "keys"):
        assert word in assistant.find("videos", f'"{word}"', visual=False)[0].text


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_sidecar_of_replaced_content_is_searched_only_if_edited(run_cli, assistant, is_edited):
    run_cli("listen", "videos", "--sidecar")
    if is_edited:
        sidecar = Path("videos/a.b.en.srt")
        sidecar.write_text(sidecar.read_text().replace("table", "counter"))
    shutil.copy("videos/mute.mp4", "videos/a.b.mp4")
    assert bool(assistant.find("videos/a.b.mp4", '"keys"', visual=False)) == is_edited


@pytest.mark.parametrize(
    ("options", "edit", "expected"),
    [
        ([], "", ["a.b.en.srt"]),
        ([], "A correction.", ["a.b.de.srt", "a.b.en.srt"]),
        (["--track=1"], "", ["a.b.de.srt", "a.b.en.srt"]),
        (["--no-speech"], "", ["a.b.de.srt", "a.b.en.srt"]),
    ],
)
def test_a_sidecar_in_the_wrong_language_is_archived(
    run_cli, assistant, monkeypatch, options, edit, expected
):
    hearing = assistant.listen("videos/a.b.mp4")
    monkeypatch.setattr(assistant, "listen", lambda *_, **__: replace(hearing, language="de"))
    run_cli("listen", "videos/a.b.mp4", "--sidecar", "--no-sound-cues")
    with Path("videos/a.b.de.srt").open("a") as file:
        file.write(edit)
    monkeypatch.setattr(assistant, "listen", lambda *_, **__: hearing)
    assert run_cli("listen", "videos/a.b.mp4", "--sidecar", *options)[0] == 0
    assert list_sidecars() == expected
    assert len(list(Path("videos/.harken").glob("*.bak"))) == 2 - len(expected)
