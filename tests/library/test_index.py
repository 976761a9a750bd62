import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from harken.analysis.recording import FileAnalysis
from harken.analysis.sound.soundtrack import Soundtrack
from harken.errors import StorageError
from harken.library import index as index_module
from harken.library.store import IndexStore
from harken.progress import watching


def count_files(report):
    return report.indexed, report.unchanged, report.removed, len(report.failures)


def read_index_bytes(index_path):
    return b"".join(path.read_bytes() for path in index_path.parent.iterdir()).lower()


def test_one_ranking_covers_four_modalities(assistant, library, draw_slide):
    draw_slide("Invoice 48213").save(library / "scan.png")
    for query, name, modality, start in [
        ("an alarm going off", "kitchen.mp4", "sound", 6),
        ("kitchen table", "kitchen.mp4", "speech", 2.5),
        ("a red house", "kitchen.mp4", "visual", 0),
        ("48213", "scan.png", "ocr", 0),
    ]:
        moment = assistant.find(library, query)[0]
        assert (moment.media, moment.modality) == (str(library / name), modality)
        assert moment.start == pytest.approx(start, abs=0.5) and not moment.low_confidence
    assert all(moment.low_confidence for moment in assistant.find(library, "a giraffe"))
    assert not assistant.find(library, "48213", visual=False)
    assert not assistant.find(library, "48213", exclude=["*.PNG"])


def test_the_strongest_event_of_a_faint_label_is_indexed(assistant, library, monkeypatch):
    labels = assistant.models.analysers.sound_classifier.vocabulary.labels
    step_scores, column = np.zeros((40, len(labels)), np.float32), labels.index("piano")
    step_scores[2:6, column], step_scores[25:35, column] = 0.04, 0.06
    soundtrack = Soundtrack(labels, np.zeros(len(labels)), step_scores, 9.6, 1)
    monkeypatch.setattr(FileAnalysis, "detect_sounds", lambda *_: soundtrack)
    [moment] = assistant.find(library, "a piano playing", speech=False, visual=False)
    assert (moment.text, moment.start, moment.low_confidence) == ("piano", 6, True)


def test_only_stale_modalities_are_analysed(assistant, library, built_modalities, monkeypatch):
    assert count_files(assistant.index(library, speech=False, visual=False)) == (1, 0, 0, 0)
    assistant.index(library)
    assert built_modalities == ["sound", "speech", "visual", "ocr"]
    monkeypatch.setitem(vars(assistant.models.analysers.ocr_engine), "fingerprint", "newer")
    assistant.index(library)
    monkeypatch.setattr(index_module, "Media", None)  # An unchanged file is not opened.
    assert count_files(assistant.index(library)) == (0, 1, 0, 0)
    assert assistant.find(library, "an alarm", start=5) and built_modalities[4:] == ["ocr"]


def test_a_search_can_leave_out_files_that_are_not_indexed(assistant, library, draw_slide):
    assistant.index(library)
    draw_slide("The keys").save(library / "scan.png")
    warnings = []
    [moment] = assistant.find(library, '"keys"', index=False, on_warning=warnings.append)
    assert moment.modality == "speech" and warnings == ["Files that are not fully indexed: 1."]


def test_prune_removes_the_parts_of_other_options(assistant, library, index_path):
    for prune, expected_count in [(False, 2), (True, 1)]:
        assistant.index(library, speech=False, visual=False, track=1)
        assistant.index(library, speech=False, visual=False, prune=prune)
        with closing(sqlite3.connect(index_path)) as connection:
            assert connection.execute("SELECT count(*) FROM parts").fetchone() == (expected_count,)


def test_moved_files_and_copies_are_recognised(assistant, library, built_modalities):
    assistant.index(library)
    moved = library.rename(library.with_name("moved"))
    shutil.copy((moved / "kitchen.mp4").rename(moved / "a.mp4"), moved / "b.mp4")
    assert count_files(assistant.index(moved)) == (0, 2, 0, 0) and len(built_modalities) == 4
    assert [moment.media for moment in assistant.find(moved, "an alarm")] == [str(moved / "a.mp4")]


def test_subtitles_replace_the_transcript(assistant, library, write_subtitles, index_path):
    path = write_subtitles(library / "kitchen.en.srt", "[alarm]", "I left the <i>quiche</i> there.")
    [moment] = assistant.find(library, '"quiche"')
    assert moment.text == "I left the quiche there." and 4.5 < moment.start < 6
    assert b"kitchen table" not in read_index_bytes(index_path)
    write_subtitles(path, "I left the skis there.")
    assert assistant.find(library, '"skis"') and b"quich" not in read_index_bytes(index_path)
    path.write_text("Dear diary")
    warnings = []
    assert assistant.find(library, '"keys"', on_warning=warnings.append)
    assert len(warnings) == 1 and "kitchen.en.srt is not a SubRip" in warnings[0]


def test_the_copy_with_the_newest_subtitles_is_searched(assistant, library, write_subtitles):
    shutil.copy(library / "kitchen.mp4", library / "backup.mp4")
    os.utime(write_subtitles(library / "backup.srt", "I left the keys."), (0, 0))
    write_subtitles(library / "kitchen.srt", "I left the quiche.")
    [moment] = assistant.find(library, '"quiche"', visual=False)
    assert moment.media == str(library / "kitchen.mp4")


@pytest.mark.parametrize("method", ["delete", "replace", "remove_from_cache"])
def test_the_text_of_a_removed_file_is_erased(
    assistant, library, write_subtitles, write_media_file, index_path, method
):
    write_media_file("library/secret.mp4", times=[0, 1])
    write_subtitles(library / "secret.srt", "The password is xylograph.")
    assistant.index(library, visual=False)
    with IndexStore(index_path):  # Another connection keeps the write-ahead log in existence.
        assert b"xylograph" in read_index_bytes(index_path)
        (library / "secret.srt").unlink()
        (library / "secret.mp4").unlink()
        if method == "remove_from_cache":
            assert assistant.remove_from_cache(library / "secret.mp4") == 1
        else:
            if method == "replace":
                write_media_file("library/secret.mp4", times=[0, 2])
            assert assistant.index(library, visual=False).removed == (method == "delete")
        assert b"lograph" not in read_index_bytes(index_path)


@pytest.mark.parametrize("searches_parent", [False, True])
def test_an_unplugged_drive_is_reported_and_kept(
    assistant, library, built_modalities, monkeypatch, searches_parent
):
    (drive := library / "drive").mkdir()
    (library / "kitchen.mp4").rename(drive / "kitchen.mp4")
    root = library if searches_parent else drive
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "ismount", lambda path: os.fsdecode(path) == str(drive))
        assistant.index(root)
    hidden = drive.rename(library / ".unplugged")
    drive.mkdir()
    report = assistant.index(root)
    assert report.removed == 0 and "indexed files (1) were kept" in report.warnings[0]
    hidden.replace(drive)
    assert count_files(assistant.index(root)) == (0, 1, 0, 0) and len(built_modalities) == 4


def test_broken_files_are_reported_without_being_opened_again(assistant, library, monkeypatch):
    for name in ("broken.mp4", "photo.cr3", "unknown.xyz"):
        (library / name).write_text(f"Not media: {name}")
    report = assistant.index(library)
    assert [failure.media for failure in report.failures] == [str(library / "broken.mp4")]
    assert report.warnings == ["Skipped images that do not decode: 1."]
    monkeypatch.setattr(index_module, "Media", None)
    assert assistant.index(library).failures == report.failures


def test_a_file_that_changes_during_indexing_does_not_corrupt_its_copy(assistant, library, example):
    def replace_file(stage, fraction):
        if stage == "Looking" and (library / "kitchen.mp4").stat().st_size > 1000:
            Image.new("RGB", (40, 40)).save(library / "kitchen.mp4", "PNG")

    with watching(replace_file):
        assistant.index(library)
    assert not assistant.find(library, "an alarm") and assistant.find(example, "a red house")


def test_a_pipe_is_searched_but_not_retained(assistant, example, index_path):
    with subprocess.Popen(["cat", example], stdout=subprocess.PIPE) as process:
        name = f"/dev/fd/{process.stdout.fileno()}"
        assert assistant.find(name, '"keys"', visual=False)[0].media == name
    assert b"kitchen table" not in read_index_bytes(index_path)


def test_a_full_disk_stops_index_but_not_find(
    assistant, library, write_subtitles, write_media_file, monkeypatch
):
    assistant.index(library, visual=False)
    write_media_file("library/talk.mp4", times=[0, 1])
    write_subtitles(library / "talk.srt", *[f"The keys of room {n}. " * 99 for n in range(14)])
    connect, warnings = sqlite3.connect, []

    def connect_without_space(path, *arguments, **keywords):
        connection = connect(path, *arguments, **keywords)
        if path != ":memory:":
            connection.execute("PRAGMA max_page_count = 1")  # It is raised to the current size.
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_without_space)
        with pytest.raises(StorageError, match="disk is full"):
            assistant.index(library, visual=False)
        moments = assistant.find(library, '"keys"', 30, visual=False, on_warning=warnings.append)
    assert len({moment.media for moment in moments}) == 2 and "disk is full" in warnings[0]
    assert count_files(assistant.index(library, visual=False)) == (1, 1, 0, 0)


def test_a_writer_neither_blocks_searches_nor_corrupts_when_killed(assistant, library, index_path):
    expected = assistant.find(library, '"keys"')
    code = f"""
import sqlite3, sys
connection = sqlite3.connect({str(index_path)!r})
connection.executescript("PRAGMA cache_size = 1; BEGIN; DELETE FROM entries; DELETE FROM parts;")
print(flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as writer:
        writer.stdout.readline()
        assert assistant.find(library, '"keys"') == expected
        writer.kill()
    assert count_files(assistant.index(library)) == (0, 1, 0, 0) and expected


def test_a_newer_or_damaged_index_is_refused_and_left_intact(assistant, library, index_path):
    with IndexStore(index_path), closing(sqlite3.connect(index_path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(StorageError, match="has format 99"):
        assistant.index(library)
    index_path.write_bytes(b"x" * 4096)
    with pytest.raises(StorageError, match="is damaged"):
        assistant.index(library)
    assert index_path.read_bytes() == b"x" * 4096


def test_launched_processes_divide_the_files(assistant, write_media_file, tmp_path, monkeypatch):
    for number in range(5):
        write_media_file(f"{number}.mp4", times=range(number + 2))
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, expected_count in enumerate([3, 2]):
        monkeypatch.setenv("RANK", str(rank))
        assert assistant.index(tmp_path, visual=False).indexed == expected_count
    monkeypatch.delenv("RANK")
    assert count_files(assistant.index(tmp_path, visual=False)) == (0, 5, 0, 0)
