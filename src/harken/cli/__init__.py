"""The `harken` command.

Its modules only parse arguments and print results. Each command imports its implementation when
it runs, so that `harken --help` loads neither NumPy nor a model.
"""

import gc
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path

import typer

from harken.cli import (
    admin,
    ask,
    caption,
    describe,
    enroll,
    find,
    index,
    listen,
    mcp,
    research,
    text,
)
from harken.cli.console import configure_logging, print_error
from harken.errors import HarkenError, UsageError

# Heuristic. Imports allocate many objects but no garbage, so collections during them are wasted.
_GC_THRESHOLD = 100_000
_COMMANDS: dict[str, Callable[..., None]] = {
    "ask": ask.answer_questions,
    "chat": ask.run_chat,
    "listen": listen.analyze_audio,
    "find": find.find_moments,
    "index": index.index_files,
    "describe": describe.describe_files,
    "caption": caption.caption_files,
    "enroll": enroll.enroll_sound,
    "fix": text.fix_captions,
    "serve": admin.run_server,
    "mcp": mcp.run_mcp_server,
    "cache": admin.manage_cache,
    "score": text.score_hypotheses,
    "setup": text.set_up_metric,
    "extract": research.extract_features,
    "train": research.train_model,
    "generate": research.generate_answers,
    "grid": research.run_grid,
}

app = typer.Typer(
    help="Ask questions about a video by looking and listening.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name, _function in _COMMANDS.items():
    app.command(_name)(_function)


def run_app() -> None:
    """Run the command in `sys.argv`. Raise SystemExit: 2 for a usage error, 1 for other errors."""
    configure_logging()
    try:
        try:
            app()
        finally:
            _flush_stdout()
    except BrokenPipeError:
        sys.exit(1)
    except (HarkenError, OSError) as error:
        print_error(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _flush_stdout() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python would flush again at exit, and print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def main() -> None:
    """Configure the standard streams and the garbage collector, then call `run_app`."""
    gc.set_threshold(_GC_THRESHOLD)
    for stream_name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, stream_name) is None:  # The parent process closed it.
            setattr(sys, stream_name, Path(os.devnull).open(mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        run_app()
    except SystemExit as system_exit:
        if "RANK" in os.environ and isinstance(system_exit.code, int):
            # Under torchrun, gloo's threads can abort the process during interpreter shutdown.
            sys.stderr.flush()
            os._exit(system_exit.code)
        raise
    finally:
        # Freezing skips the collection at exit, which takes 0.5 s with models loaded. With Triton,
        # which torch imports, nanobind would report the frozen objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()
