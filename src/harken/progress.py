"""Progress reporting and cancellation for long operations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

type ProgressCallback = Callable[[str, float], None]
_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def watching(callback: ProgressCallback) -> Iterator[None]:
    """Report this thread's long operations to `callback(stage, fraction)` within the block.

    `stage` is a word such as "Listening", and `fraction` runs from 0 to 1. An exception from the
    callback cancels the operation, which can be retried.
    """
    with _callback.set(callback):
        yield


def report_progress(stage: str, completed: float, total: float = 1) -> None:
    """Pass `completed / total`, clamped to [0, 1], to the current callback, which may raise."""
    if callback := _callback.get():
        callback(stage, min(max(completed / total, 0.0), 1.0) if total > 0 else 1.0)
