import csv
import io
import json
import os
import shutil

import pytest
from PIL import ExifTags, Image

from harken.media import Media
from harken.media.properties import read_recording_date


@pytest.fixture
def library(example, tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_DATA_DIR", str(tmp_path / "data"))
    for name in ("kitchen.mp4", "@eaDir/kitchen.mp4", "drafts/kitchen.mp4"):
        (path := tmp_path / "library" / name).parent.mkdir(exist_ok=True)
        shutil.copy(example, path)
    return tmp_path / "library"


def test_index_counts_files_and_fails_for_a_broken_one(run_cli, library):
    status, stdout, stderr = run_cli("index", library, "--exclude", "drafts")
    assert (status, stdout) == (0, "1 indexed, 0 unchanged, 0 removed, 0 failed.\n")
    assert "excluded paths: 1" in stderr and "thumbnail directories: 1" in stderr
    (library / "broken.mp4").write_text("not a video")
    status, stdout, _ = run_cli("index", library, "--json")
    report = json.loads(stdout)
    assert (status, report["unchanged"], len(report["failures"])) == (1, 2, 1)


def test_find_exports_a_table_and_clips(run_cli, library, tmp_path):
    arguments = "find", library, "--query", "an alarm", "--format", "csv", "--export-clips"
    status, stdout, _ = run_cli(*arguments, tmp_path / "clips")
    [row], [clip] = csv.DictReader(io.StringIO(stdout)), (tmp_path / "clips").iterdir()
    assert (status, row["modality"], row["low_confidence"]) == (0, "sound", "False")
    assert Media(clip).duration == pytest.approx(float(row["end"]) - float(row["start"]) + 2, 0.05)
    assert run_cli(*arguments, library / "kitchen.mp4")[0] == 2
    assert run_cli(*arguments[:-1], "--json")[0] == 2


def test_find_names_the_picture_unless_it_is_left_out(run_cli, library):
    assert "seen: a red house" in run_cli("find", library, "-q", "a red house")[1]
    assert run_cli("find", library, "-q", "a red house", "--no-visual")[1] == ""


def test_describe_prints_a_catalogue_row(run_cli, library):
    os.utime(library / "kitchen.mp4", (0, 1_750_000_000))
    status, stdout, _ = run_cli("describe", library, "--exclude", "drafts", "--format", "csv")
    [row] = csv.DictReader(io.StringIO(stdout))
    assert (status, row["date"][:7], row["date_source"]) == (0, "2025-06", "modified")
    assert (round(float(row["duration"])), row["language"]) == (12, "en")
    assert "house" in row["description"] and "alarm" in row["tags"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("2019:07:04 18:30:05", "2019-07-04T18:30:05"), ("0000:00:00 00:00:00", None)],
)
def test_a_photographs_date_comes_from_exif(tmp_path, value, expected):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = value
    Image.new("RGB", (32, 32)).save(tmp_path / "a.jpg", exif=exif)
    assert read_recording_date(Media(tmp_path / "a.jpg")) == expected
