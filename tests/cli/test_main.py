"""The entry point: exit statuses, closed or full standard streams, and Ctrl-C."""

import os
import resource
import signal
import subprocess
import sys
import tomllib
from subprocess import PIPE

import pytest
from typer.testing import CliRunner

from harken.cli import app
from harken.errors import UsageError


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["ask", "absent.mp4", "Why?"], 1),
        (["ask", "absent.mp4"], 2),
        (["ask", "--batch", "absent.jsonl"], 1),
        (["listen", "a.mp4", "b.mp4", "--format", "srt"], 2),
        (["listen", "x/a.mp4", "y/a.mp4", "--out", "z"], 2),
        (["find", "absent", "--query", " "], 2),
        (["find", "absent", "--query", "a dog", "--top", "0"], 2),
        (["listen", "absent.mp4", "--start", "soon"], 2),
        (["train", "gate", "--set", "train.epoch=1"], 2),
    ],
)
def test_errors_print_one_line(run_cli, arguments, status):
    actual_status, stdout, stderr = run_cli(*arguments)
    assert (actual_status, stdout) == (status, "")
    assert stderr.startswith("harken: ") and stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fix --out .", "is a directory"),
        ("listen CLIP --format srt --out clip.srt", "takes a directory"),
        ("listen CLIP --out CLIP/out", "not a writable directory"),
        ("caption CLIP --model .", "contains no captioner"),
    ],
)
def test_invalid_path_is_rejected_before_writing(
    arguments, message, example, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    argv = [argument.replace("CLIP", str(example)) for argument in arguments.split()]
    with pytest.raises(UsageError, match=message):
        CliRunner().invoke(app, argv, catch_exceptions=False)
    assert not any(tmp_path.iterdir())


def test_help_imports_no_heavy_library():
    code = """
import sys
from harken.cli import app
app(["--help"], standalone_mode=False)
sys.exit(" ".join({"av", "fastapi", "numpy", "torch"} & sys.modules.keys()) or None)
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "") and "listen" in process.stdout


def start_process(*arguments, **options):
    environment = {**os.environ, "PYTHONUNBUFFERED": ""}
    command = [sys.executable, "-Bm", "harken", *arguments]
    return subprocess.Popen(command, env=environment, stderr=PIPE, text=True, **options)


@pytest.mark.parametrize("command", ["cache", "fix"])
def test_closed_pipe_exits_without_a_message(command):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    process = start_process(command, stdin=PIPE, stdout=write_fd)
    os.close(write_fd)
    assert (process.communicate("a dog barks\n")[1], process.returncode) == ("", 1)


@pytest.mark.parametrize("command", ["cache", "fix"])
def test_full_disk_prints_one_line_and_fails(command, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5, 5))

    with (tmp_path / "out").open("w") as output_file:
        process = start_process(command, stdin=PIPE, stdout=output_file, preexec_fn=limit_file_size)
    (line,) = process.communicate("a dog barks\n")[1].splitlines()
    assert "File too large" in line and process.returncode == 1


def test_command_runs_with_closed_streams(tmp_path):
    (tmp_path / "in").write_text("a dog barks and a\n")
    options = {"cwd": tmp_path, "preexec_fn": lambda: os.closerange(0, 3)}
    with start_process("fix", "in", "--out", "out", **options) as process:
        assert process.wait() == 0
    assert (tmp_path / "out").read_text() == "a dog barks\n"


def test_ctrl_c_leaves_no_output_and_no_traceback(tmp_path):
    process = start_process("fix", "--out", tmp_path / "out", stdin=PIPE)
    process.stdin.write("a dog barks\n" * 30_000)  # Exceeds the pipe buffer, so fix has started.
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1].strip(), process.returncode) == ("", 130)
    assert not any(tmp_path.iterdir())


INTERRUPTING_IMPORT_HOOK = """
import signal, sys

class Finalizer:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def interrupt_extension():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise ImportError("initialization failed")

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            {statement}

sys.meta_path.insert(0, Finder())
sys.argv = ["harken", "fix"]
"""


@pytest.mark.parametrize(
    ("launcher", "module", "statement"),
    [
        ("module", "harken.records", "signal.raise_signal(signal.SIGINT)"),
        ("script", "typer", "signal.raise_signal(signal.SIGINT)"),
        ("script", "typer", "Finalizer()"),
        ("module", "numpy", "interrupt_extension()"),
    ],
)
def test_ctrl_c_during_start_up_prints_no_traceback(launcher, module, statement, pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    launch_code = {
        "module": "import runpy; runpy.run_module('harken', run_name='__main__')",
        "script": f"import pkgutil; pkgutil.resolve_name({project['scripts']['harken']!r})()",
    }[launcher]
    code = INTERRUPTING_IMPORT_HOOK.format(module=module, statement=statement) + launch_code
    process = subprocess.run([sys.executable, "-c", code], input="", capture_output=True, text=True)
    assert (process.stderr, process.returncode) == ("", 130)
