import errno
import os
from pathlib import Path

import pytest

from harken.errors import MediaError
from harken.media import Media, find_media_files, find_recordings, get_short_names


def test_directories_expand_sorted_without_hidden_files_or_documents(tmp_path):
    expected = ["a/deep/x.WAV", "b.mp4", "c/no_extension", "d.ts"]
    for name in [*reversed(expected), "._b.mp4", ".cache/y.mp4", "b.srt", "a/NOTES.TXT"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert find_media_files([tmp_path]) == [(tmp_path / name, Path(name)) for name in expected]


def test_explicit_paths_are_never_filtered():
    names = ["z/notes.txt", "a/.missing.mp4"]
    assert find_media_files(names) == [(Path(name), Path(Path(name).name)) for name in names]


@pytest.fixture
def deny_listing(monkeypatch):
    """File modes do not restrict root, so `os.scandir` is replaced."""
    scandir, denied = os.scandir, set()

    def scan_unless_denied(path):
        if Path(path) in denied:
            raise PermissionError(errno.EACCES, "Permission denied", os.fspath(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_denied)
    return denied.add


@pytest.mark.parametrize("name", ["private", "album.jpg", "."])
def test_an_unreadable_directory_is_an_input_that_fails(tmp_path, deny_listing, name):
    (tmp_path / name).mkdir(exist_ok=True)
    deny_listing(tmp_path / name)
    [(path, _)] = files = find_recordings([tmp_path])
    assert path == tmp_path / name and len(get_short_names(files)) == 1
    with pytest.raises(MediaError, match=r"cannot be read \(Permission denied\)"):
        Media(path)


def test_an_unreadable_system_directory_is_skipped(tmp_path, deny_listing):
    (tmp_path / "lost+found").mkdir()
    deny_listing(tmp_path / "lost+found")
    assert find_media_files([tmp_path]) == []


@pytest.mark.parametrize("name", ["clip.mp4", "drive"])
def test_a_dangling_link_is_an_input_that_fails(tmp_path, name):
    (tmp_path / name).symlink_to(tmp_path / "missing")
    [(path, _)] = find_recordings([tmp_path])
    with pytest.raises(MediaError, match="dangling symbolic link"):
        Media(path)


def test_an_empty_mount_point_among_other_inputs_fails(tmp_path, example):
    assert [path for path, _ in find_recordings([example, tmp_path])] == [example, tmp_path]
    with pytest.raises(MediaError, match="drive is mounted"):
        Media(tmp_path)


def test_listing_does_not_consume_a_pipe(write_media_file, make_tone):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "wb") as writer:
        writer.write(write_media_file("a.wav", {0: make_tone(0.1)}, audio="pcm_s16le").read_bytes())
    with os.fdopen(read_descriptor, "rb"):
        [(path, _)] = find_recordings([f"/dev/fd/{read_descriptor}"])
        assert Media(path).duration == pytest.approx(0.1)


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_recycle_bins_snapshots_thumbnails_and_proxies_are_counted(tmp_path, caplog):
    directories = ["$Recycle.Bin", "#recycle", ".Trash-1000", "#snapshot", "trip/@eaDir"]
    create_files(tmp_path, [f"{name}/a.mp4" for name in directories])
    create_files(tmp_path, ["GL010001.LRV", "DJI_0001.lrf", "recycled art/a.mp4"])
    with caplog.at_level("INFO", "harken"):
        assert [name for _, name in find_media_files([tmp_path])] == [Path("recycled art/a.mp4")]
    assert caplog.messages == [
        "Skipped camera proxies: 2; recycle bins, snapshots and thumbnail directories: 5."
    ]


@pytest.mark.parametrize(
    ("pattern", "expected_exclusions"),
    [
        ("*.mov", ["a.MOV", "raw/b.mov"]),
        ("raw", ["raw/b.mov", "trip/raw/c.mp4"]),
        ("./trip/raw/", ["trip/raw/c.mp4"]),
        ("**/raw/*.mp4", ["trip/raw/c.mp4"]),
        ("Cafe\u0301 [2026]", ["Café [2026]/d.mp4"]),
        ("*library*/x", []),
    ],
)
def test_exclude_matches_the_end_of_a_path(tmp_path, pattern, expected_exclusions):
    names = ["a.MOV", "raw/b.mov", "trip/raw/c.mp4", "Café [2026]/d.mp4", "straw/e.mp4"]
    create_files(tmp_path / "library", names)
    files = find_media_files([tmp_path / "library"], [pattern])
    assert {name.as_posix() for _, name in files} == set(names) - set(expected_exclusions)


def test_exclude_applies_to_inputs_that_a_shell_expanded():
    assert find_media_files(["a.mov", "b.mp4"], ["*.mov"]) == [(Path("b.mp4"), Path("b.mp4"))]
