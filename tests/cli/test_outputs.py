"""`listen --out` keeps, replaces or refuses each file according to its provenance."""

import json
import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def run_listen(run_cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run_command(arguments, output_format="--format srt"):
        status, _, stderr = run_cli(*f"listen {arguments} {output_format} --out subs".split(" "))
        return status, stderr

    return run_command


@pytest.fixture(autouse=True)
def memory_cards(tmp_path, example, write_media_file):
    """mon/clip.mp4 has speech. tue/clip.mp4 and tue/other.mp4 have no soundtrack."""
    for name in ("mon", "tue"):
        (tmp_path / name).mkdir()
    shutil.copy(example, tmp_path / "mon/clip.mp4")
    write_media_file("tue/clip.mp4", times=[0, 1])
    write_media_file("tue/other.mp4", times=[0, 2])


def has_speech(path="subs/clip.srt"):
    return "kitchen table" in Path(path).read_text()


def test_output_of_another_input_is_refused_and_batch_continues(run_listen):
    assert run_listen("mon")[0] == 0
    status, stderr = run_listen("tue")
    assert status == 1 and stderr.count("\n") == 2 and "mon/clip.mp4" in stderr
    assert stderr.endswith("\n2 files: 1 written, 1 failed.\n")
    assert has_speech() and Path("subs/other.srt").exists()
    assert run_listen("tue --overwrite")[0] == 0 and not has_speech()


@pytest.mark.parametrize("options", ["--no-speech", "--start 5", "--end 0.5"])
def test_changed_options_regenerate_output(run_listen, options):
    assert run_listen(f"mon {options}")[0] == 0 and not has_speech()
    assert run_listen("mon")[0] == 0 and has_speech()


def test_changed_track_is_not_served_from_existing_output(run_listen):
    run_listen("mon")
    status, stderr = run_listen("mon --track 2")
    assert status == 1 and "track 2" in stderr and has_speech()


def test_changed_model_regenerates_output(run_listen, assistant, monkeypatch):
    run_listen("tue")
    assert run_listen("tue")[1].count("Keeping") == 2
    monkeypatch.setitem(
        vars(assistant.models.analysers.sound_classifier), "fingerprint", "retrained"
    )
    assert run_listen("tue") == (0, "2 files: 2 written.\n")


def test_changed_content_regenerates_output_and_keeps_backup(run_listen):
    run_listen("mon")
    shutil.copy2("tue/clip.mp4", "mon/clip.mp4")
    status, stderr = run_listen("mon")
    assert status == 0 and not has_speech()
    (backup_path,) = Path("subs").rglob("*.bak")
    assert has_speech(backup_path) and str(backup_path) in stderr


@pytest.mark.parametrize(("has_record", "reason"), [(True, "was edited"), (False, "no record")])
def test_user_file_is_replaced_only_with_overwrite(run_listen, has_record, reason):
    Path("subs").mkdir()
    if has_record:
        run_listen("mon --no-speech")
    Path("subs/clip.srt").write_text("edited")
    status, stderr = run_listen("mon")
    assert status == 1 and reason in stderr and Path("subs/clip.srt").read_text() == "edited"
    assert run_listen("mon --overwrite")[0] == 0 and has_speech()


def test_file_created_during_analysis_is_not_replaced(run_listen, assistant, monkeypatch):
    def listen_and_create_file(*arguments, listen=assistant.listen, **options):
        Path("subs/clip.srt").write_text("concurrent")
        return listen(*arguments, **options)

    Path("subs").mkdir()
    monkeypatch.setattr(assistant, "listen", listen_and_create_file)
    assert run_listen("tue/clip.mp4")[0] == 1
    assert Path("subs/clip.srt").read_text() == "concurrent"


def test_resume_reads_no_unchanged_input(run_listen, assistant, monkeypatch):
    monkeypatch.setattr("harken.files.TIMESTAMP_RESOLUTION_SECONDS", -1)
    run_listen("tue")
    Path("tue").rename("moved")
    monkeypatch.setattr(assistant, "listen", None)
    assert run_listen("moved")[1].count("Keeping") == 2
    monkeypatch.setattr("harken.analysis.file_cache.FileCache.compute_sha256", None)
    status, stderr = run_listen("moved")
    assert status == 0 and stderr.count("Keeping") == 2


@pytest.mark.parametrize("failing_suffix", [".srt", ".provenance"])
def test_interrupted_replacement_resumes(run_listen, monkeypatch, failing_suffix):
    def replace_or_interrupt(path, target, replace=Path.replace):
        if target.suffix == failing_suffix:
            raise KeyboardInterrupt
        return replace(path, target)

    run_listen("mon --no-speech")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_interrupt)
        assert run_listen("mon")[0] == 130
    assert run_listen("mon")[0] == 0 and has_speech()


def test_two_names_for_one_output_file_are_refused_even_with_overwrite(run_listen):
    """The link makes two names one file, as a case-insensitive file system does."""
    Path("subs").mkdir()
    Path("subs/other.srt").symlink_to("clip.srt")
    status, stderr = run_listen("mon/clip.mp4 tue/other.mp4 --overwrite")
    assert status == 1 and "would both be written" in stderr and has_speech()


def test_255_byte_names_get_distinct_outputs(run_listen):
    names = {f"tue/{'é' * 125}{digit}.mp4" for digit in "12"}
    for name in names:
        shutil.copy("tue/clip.mp4", name)
    assert run_listen("tue", "--json") == (0, "4 files: 4 written.\n")
    assert names < {json.loads(path.read_text())["media"] for path in Path("subs").glob("*.json")}
    assert run_listen("tue", "--json")[1].count("Keeping") == 4


def test_unwritable_output_does_not_end_batch(run_listen):
    Path("tue/a").mkdir()
    shutil.copy("tue/clip.mp4", "tue/a")
    Path("subs").mkdir()
    Path("subs/a").touch()
    status, stderr = run_listen("tue")
    assert status == 1 and "subs/a/clip.srt could not be written" in stderr
    assert Path("subs/other.srt").exists()


def test_messages_escape_control_characters(run_listen):
    Path("tue/other.mp4").rename("tue/\x1b[2J.mp4")
    run_listen("tue")
    stderr = run_listen("tue")[1]
    assert "\x1b" not in stderr and "\\x1b[2J.srt" in stderr


def test_record_of_unknown_format_does_not_authorize_replacement(run_listen):
    run_listen("mon --no-speech")
    (record_path,) = Path("subs/.harken").iterdir()
    record_path.write_text(json.dumps(json.loads(record_path.read_text()) | {"format": 2}))
    os.utime("mon/clip.mp4")
    assert run_listen("mon")[0] == 1 and not has_speech()


def test_kept_output_repeats_its_warnings(run_listen):
    content = Path("mon/clip.mp4").read_bytes()
    Path("mon/clip.mp4").write_bytes(content[: len(content) * 45 // 100])
    run_listen("mon --no-speech")
    stderr = run_listen("mon --no-speech")[1]
    assert "Keeping" in stderr and "truncated" in stderr


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read every file")
def test_unreadable_named_input_does_not_end_batch(run_listen):
    Path("tue/clip.mp4").chmod(0)
    status, stderr = run_listen("tue/clip.mp4 tue/other.mp4")
    assert status == 1 and "cannot be read" in stderr and Path("subs/other.srt").exists()
