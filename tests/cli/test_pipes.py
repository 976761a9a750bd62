"""`listen` and `caption` read standard input and named pipes, in real processes."""

import json
import os
import subprocess
import sys
import threading

import pytest

TIMEOUT_SECONDS = 300  # Only turns a deadlock into a failure.


def run_harken(*arguments, stdin=b""):
    command = [sys.executable, "-m", "harken", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, timeout=TIMEOUT_SECONDS)


@pytest.fixture
def alarm_wav(write_media_file, example_sound):
    return write_media_file(
        "alarm.wav", {0: example_sound[6 * 16000 : 9 * 16000]}, audio="pcm_s16le"
    )


@pytest.mark.parametrize("command", ["listen", "caption"])
@pytest.mark.parametrize("is_named", [False, True])
def test_pipe_gives_the_result_of_its_file(command, is_named, alarm_wav, assistant, tmp_path):
    path, content = "/dev/stdin", alarm_wav.read_bytes()
    if is_named:
        os.mkfifo(path := tmp_path / "pipe")
        threading.Thread(target=path.write_bytes, args=[content], daemon=True).start()
    process = run_harken(command, path, "--json", stdin=b"" if is_named else content)
    assert process.returncode == 0, process.stderr
    record, expected = json.loads(process.stdout), getattr(assistant, command)(alarm_wav)
    if command == "listen":
        assert expected.sounds and record["sounds"] == list(map(vars, expected.sounds))
    else:
        assert record["caption"] == expected.caption


def test_output_of_one_pipe_is_not_kept_for_another(alarm_wav, tmp_path):
    arguments = "listen", "/dev/stdin", "--no-speech", "--format", "srt", "--out", tmp_path / "subs"
    assert run_harken(*arguments, stdin=alarm_wav.read_bytes()).returncode == 0
    process = run_harken(*arguments, stdin=b"another recording")
    assert process.returncode == 1 and b"another input" in process.stderr
    assert "alarm" in (tmp_path / "subs/stdin.srt").read_text()
