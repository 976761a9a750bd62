import hashlib
import os
import stat
import subprocess
import sys
import threading

import pytest

from harken.errors import UsageError
from harken.files import (
    check_output_file,
    compute_sha256,
    get_file_signature,
    write_atomically,
)

WRITER_SCRIPT = """
import sys, tempfile
from pathlib import Path
from harken.files import write_atomically, make_temporary_prefix
with write_atomically(Path(sys.argv[1])) as temporary_path:
    tempfile.mkstemp(prefix=make_temporary_prefix())
    temporary_path.write_text("new")
    print("writing", flush=True)
    sys.stdin.read()
"""


def start_writer(target):
    command, pipe = [sys.executable, "-c", WRITER_SCRIPT, target], subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe)
    assert process.stdout.readline()
    return process


def test_only_killed_writers_temporary_files_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (target := tmp_path / "out.txt").write_text("old")
    running_writer = start_writer(tmp_path / "other.txt")
    for _ in range(3):
        with start_writer(target) as killed_writer:
            killed_writer.kill()
        assert target.read_text() == "old"
        assert len(list(tmp_path.iterdir())) == 5  # The target, and two for each writer.
    running_writer.communicate()
    assert (tmp_path / "other.txt").read_text() == "new"


def test_atomic_write_follows_symlink_and_keeps_permissions(tmp_path):
    (target := tmp_path / "target.txt").touch(0o600)
    (link := tmp_path / "link.txt").symlink_to(target)
    with write_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert link.is_symlink() and target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_atomic_write_does_not_replace_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    contents = []
    reader = threading.Thread(target=lambda: contents.append(pipe.read_text()), daemon=True)
    reader.start()
    with write_atomically(pipe) as temporary_path:
        temporary_path.write_text("words")
    assert pipe.is_fifo()
    reader.join()
    assert contents == ["words"]


def test_first_finished_directory_is_kept(tmp_path):
    with (
        write_atomically(tmp_path / "output") as slow,
        write_atomically(tmp_path / "output") as quick,
    ):
        for temporary_path, name in ((slow, "slow"), (quick, "quick")):
            temporary_path.mkdir()
            (temporary_path / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["output", "quick"]


@pytest.mark.parametrize(
    "write",
    [
        "temporary_path.write_bytes(bytes(6000))",
        "from safetensors.numpy import save_file; "
        "save_file({'a': numpy.zeros(750)}, temporary_path)",
        "from harken.formats.features import write_clip; "
        "write_clip(target.parent, 'out', [numpy.zeros(750)] * 2)",
    ],
)
def test_full_disk_error_names_file_and_keeps_old_content(tmp_path, write):
    code = f"""
import numpy, resource, sys
from pathlib import Path
from harken.files import write_atomically
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
try:
    with write_atomically(target := Path("out")) as temporary_path:
        {write}
except OSError as error:
    print(error)
"""
    (tmp_path / "out").write_text("old")
    stdout = subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path, text=True)
    assert stdout == "out could not be written (File too large).\n"
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["old"]


def test_existing_or_unwritable_output_is_refused(tmp_path):
    (tmp_path / "full").write_text("work")
    (tmp_path / "empty").touch()
    (tmp_path / "link").symlink_to("full")
    expected_messages = {
        "full": "already",
        "link": "already",
        ".": "is a directory",
        "full/a/b": "writable",
    }
    expected_messages["new/../full"] = "already"
    for name, message in expected_messages.items():
        with pytest.raises(UsageError, match=message):
            check_output_file(tmp_path / name, overwrite=False)
    for name in ("empty", "new/deeper/file"):
        check_output_file(tmp_path / name, overwrite=False)
    check_output_file(tmp_path / "full", overwrite=True)


def test_signature_detects_edit_that_restores_mtime(tmp_path):
    (path := tmp_path / "file").write_text("old")
    signature = get_file_signature(path)
    while path.stat().st_ctime_ns == signature.ctime_ns:
        path.write_text("new")
        os.utime(path, ns=(0, signature.mtime_ns))
    assert get_file_signature(path)[:3] == signature[:3]
    assert get_file_signature(path) != signature
    ctime = signature.ctime_ns / 1e9
    assert signature.is_settled(ctime + 3) and not signature.is_settled(ctime + 1)


def test_only_regular_files_have_signature(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ("pipe", "missing", ".", "null\0byte"):
        assert get_file_signature(tmp_path / name) is None


def test_file_and_bytes_have_same_sha256(tmp_path, monkeypatch):
    monkeypatch.setattr("harken.files.HASH_BLOCK_BYTES", 4)
    (path := tmp_path / "file").write_bytes(content := b"0123456789")
    byte_counts, expected = [], hashlib.sha256(content).hexdigest()
    assert compute_sha256(path, byte_counts.append) == compute_sha256(content) == expected
    assert byte_counts == [4, 8, 10]
