import errno
import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from harken.cache import DiskCache


@pytest.fixture
def cache(tmp_path):
    return DiskCache(tmp_path / "perceived", 10**6)


def make_noise_entry(kilobytes):
    return {"noise": np.random.default_rng(0).integers(256, size=1000 * kilobytes, dtype="u1")}


def test_entry_round_trips_and_is_private(cache):
    cache.put({"words": ["é", 1.5], "grid": np.eye(3, dtype="f2")[:, :2]}, "key", 1)
    entry = cache.get("key", 1)
    assert entry["words"] == ["é", 1.5] and entry["grid"].tolist() == [[1, 0], [0, 1], [0, 0]]
    assert cache.get("key", 2) is None
    modes = [
        stat.S_IMODE(path.stat().st_mode) for path in (cache.directory, *cache.directory.iterdir())
    ]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize(
    "corrupt", [lambda b: b"", lambda b: b[:-1], lambda b: b[:500] + bytes(9) + b[509:]]
)
def test_corrupt_entry_is_recomputed(cache, corrupt):
    cache.put(make_noise_entry(1), "key")
    (path,) = cache.directory.iterdir()
    path.write_bytes(corrupt(path.read_bytes()))
    assert cache.get_or_compute(lambda: {"new": True}, "key") == cache.get("key") == {"new": True}


def test_full_disk_leaves_no_file_and_raises_nothing(cache, monkeypatch):
    def write_until_disk_full(path, content, write=Path.write_bytes):
        write(path, content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_until_disk_full)
    assert cache.get_or_compute(lambda: {"made": 1}, "key") == {"made": 1}
    assert not list(cache.directory.iterdir())


def test_least_recently_used_entry_is_evicted_first(cache):
    cache.directory.mkdir()
    unrelated_file = cache.directory / "other.txt"
    for index in range(30):
        cache.put(make_noise_entry(100), index)
        for path in cache.directory.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 200))
        if not index:
            unrelated_file.touch()
        assert cache.get(0) and cache.get_size() <= cache.max_bytes
    assert cache.get(29) and not cache.get(1)
    cache.clear()
    assert list(cache.directory.iterdir()) == [unrelated_file]


def test_processes_use_one_cache_concurrently(cache):
    code = f"""
from pathlib import Path
from harken.cache import DiskCache
cache = DiskCache(Path({str(cache.directory)!r}), 50_000)
for n in range(300):
    assert cache.get_or_compute(lambda: {{"n": n % 20}}, n % 20) == {{"n": n % 20}}
"""
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]


def test_version_is_part_of_key(cache):
    cache.put({"value": 1}, "key")
    assert DiskCache(cache.directory, cache.max_bytes).get("key") == {"value": 1}
    assert DiskCache(cache.directory, cache.max_bytes, version=2).get("key") is None


def test_least_recently_used_directory_is_evicted_first(cache):
    created_keys = []
    for key in "abacab":

        def create(directory, key=key):
            created_keys.append(key)
            (directory / "data").write_bytes(bytes(400_000))

        cache.get_or_create_directory(create, key)
        for path in cache.directory.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 200))
    assert created_keys == ["a", "b", "c", "b"]
    assert len(list(cache.directory.iterdir())) == 2
    cache.clear()
    assert not list(cache.directory.iterdir())


def test_new_directory_is_kept_even_if_over_limit(cache):
    cache.put({"value": 1}, "old")
    directory = cache.get_or_create_directory(
        lambda directory: (directory / "data").write_bytes(bytes(2 * cache.max_bytes)), "new"
    )
    assert list(cache.directory.iterdir()) == [directory]


def test_directory_creation_is_locked_per_key(cache):
    barrier, calls = threading.Barrier(2, timeout=60), []

    def create(directory):
        calls.append(directory)
        barrier.wait()  # Passes only if the two keys are created concurrently.

    with ThreadPoolExecutor(6) as pool:
        directories = set(
            pool.map(lambda key: cache.get_or_create_directory(create, key), "aaabbb")
        )
    assert len(calls) == len(directories) == 2
