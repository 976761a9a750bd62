"""The analysis cache: content keys, invalidation, pruning and removal."""

import hashlib
import os
import shutil
import subprocess
import sys
import time

import pytest

from harken import files
from harken.analysis import file_cache
from harken.analysis.file_cache import FileCache, open_analysis_cache, prune_cache
from harken.errors import UsageError

TRANSCRIPT = {"text": "secret"}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARKEN_PERCEIVED_IN", str(tmp_path / "cache"))
    return open_analysis_cache()


@pytest.fixture
def cache_recording(cache, tmp_path):
    def create_recording(name, content=None):
        (path := tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content or name.encode())
        FileCache(path, cache).put(TRANSCRIPT, "speech")
        return path

    return create_recording


def is_cached(cache, content):
    """Look `content` up without recording a source for it."""
    entries = FileCache(content, cache)
    entries.compute_sha256 = hashlib.sha256(content).hexdigest
    return entries.get("speech") == TRANSCRIPT


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def test_deleted_recording_is_pruned_when_a_process_exits(cache, cache_recording):
    cache_recording("kept.wav")
    cache_recording("deleted.wav").unlink()
    (cache.directory / "0123456789abcdef.entry").write_bytes(b"an entry of format 1")
    run_python("-c", "import harken; harken.Harken().models.analysis_cache")
    assert not is_cached(cache, b"deleted.wav")
    assert is_cached(cache, b"kept.wav")
    assert len(list(cache.directory.iterdir())) == 2  # The source record and entry of kept.wav.


@pytest.mark.parametrize("destination", ["videos/b.wav", "videos/2026/a.wav", "archive/a.wav"])
def test_moved_recording_stays_cached_until_it_is_deleted(cache, cache_recording, destination):
    path = cache_recording("videos/a.wav", b"content")
    os.renames(path, moved := path.parent.parent / destination)
    prune_cache(cache)
    assert is_cached(cache, b"content")
    os.renames(moved, path.parent.parent / ".Trash" / "a.wav")
    prune_cache(cache)
    assert not list(cache.directory.iterdir())


def test_recording_stays_cached_while_a_copy_exists(cache, cache_recording):
    original, copy = (cache_recording(name, b"content") for name in ("a.wav", "b.wav"))
    original.unlink()
    prune_cache(cache)
    assert is_cached(cache, b"content")
    copy.write_bytes(b"another recording")
    prune_cache(cache)
    assert not is_cached(cache, b"content")


def test_unmounted_drive_is_not_a_deletion(cache, cache_recording, tmp_path, monkeypatch):
    with monkeypatch.context() as mounted:
        mounted.setattr(os.path, "ismount", lambda path: path == tmp_path / "home")
        path = cache_recording("videos/a.wav", b"content")
    shutil.rmtree(path.parent)
    prune_cache(cache)
    assert is_cached(cache, b"content")


def test_bytes_expire_a_day_after_their_last_use(cache, monkeypatch):
    FileCache(b"content", cache).put(TRANSCRIPT, "speech")
    prune_cache(cache)
    assert is_cached(cache, b"content")
    tomorrow = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    prune_cache(cache)
    assert not list(cache.directory.iterdir())


def test_remove_option_deletes_only_the_named_recordings(cache, cache_recording):
    names = ["a.wav", "gone.wav", "day/b.wav", "renamed.wav", "day2/c.wav"]
    existing, deleted, nested, renamed, _ = map(cache_recording, names)
    deleted.unlink()
    paths = [existing, deleted, nested.parent, renamed.rename(renamed.with_name("new.wav"))]
    result = run_python("-m", "harken", "cache", "--remove", *paths)
    assert result.stderr.splitlines() == [f"Recordings removed for {path}: 1." for path in paths]
    assert [name for name in names if is_cached(cache, name.encode())] == ["day2/c.wav"]


def test_copy_hits_cache_and_any_edit_invalidates_it(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "TIMESTAMP_RESOLUTION_SECONDS", -1)
    path = tmp_path / "a.mp4"
    path.write_bytes(b"first")
    FileCache(path, cache).put(TRANSCRIPT, "key")
    assert FileCache(b"first", cache).get("key")
    with monkeypatch.context() as patch:
        patch.setattr(file_cache, "compute_sha256", None)
        assert FileCache(path, cache).get("key")
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"other")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert FileCache(path, cache).get("key") is None


def test_recently_modified_file_is_hashed_despite_equal_signature(cache, tmp_path, monkeypatch):
    path = tmp_path / "a.mp4"
    path.write_bytes(b"first")
    signature = files.get_file_signature(path)
    monkeypatch.setattr(file_cache, "get_file_signature", lambda _: signature)
    monkeypatch.setattr(files, "TIMESTAMP_RESOLUTION_SECONDS", 3600)
    FileCache(path, cache).put(TRANSCRIPT, "key")
    path.write_bytes(b"other")
    assert FileCache(path, cache).get("key") is None


def test_result_computed_after_edit_is_not_cached_for_old_content(cache, tmp_path):
    path = tmp_path / "a.mp4"
    path.write_bytes(b"first")
    stale_entries = FileCache(path, cache)
    assert stale_entries.get("key") is None
    path.write_bytes(b"a longer one")
    stale_entries.put(TRANSCRIPT, "key")
    assert FileCache(b"first", cache).get("key") is None


@pytest.mark.parametrize("setting", ["lots", "-1", "inf", "nan"])
def test_invalid_size_limit_error_names_variable(monkeypatch, setting):
    monkeypatch.setenv("HARKEN_PERCEIVED_GB", setting)
    with pytest.raises(UsageError, match="HARKEN_PERCEIVED_GB"):
        open_analysis_cache()
