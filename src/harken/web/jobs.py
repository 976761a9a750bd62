"""The scheduler of inference jobs, which keeps short jobs fast while long ones run.

Jobs run on worker threads, because one model call can last seconds and cannot be interrupted. A
job's length is not known in advance, so it counts as long once it has run for `long_job_seconds`.
"""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from harken.errors import HarkenError
from harken.progress import watching
from harken.web.errors import ApiError, convert_error

# All values are heuristic. The counts bound memory: a transcription can take 1 GB.
_MAX_SHORT_JOBS = _MAX_LONG_JOBS = 2
_LONG_JOB_SECONDS = 10.0
_POLL_INTERVAL_SECONDS = 0.5  # On Windows, Ctrl-C cannot interrupt an untimed wait.
_SHUTDOWN_TIMEOUT_SECONDS = 10

type TextCallback = Callable[[str], None]
type JobFunction = Callable[[TextCallback], Any]  # Streams text to the callback; returns a result.


@dataclass(frozen=True)
class ProgressEvent:
    """The current stage and, if known, its completed fraction. The field names are JSON keys."""

    stage: str
    share: float | None = None


@dataclass(frozen=True)
class TextEvent:
    """A chunk of a streamed answer."""

    text: str


@dataclass(frozen=True)
class ResultEvent:
    """The return value of a job's function."""

    value: Any


type JobEvent = ProgressEvent | TextEvent | ResultEvent | ApiError


class _JobInterruptedError(Exception):
    """Unwinds the function of a job that was cancelled or preempted."""


class Job:
    """One call of `function`, whose events are passed to `on_event`.

    Jobs with the same `resource` run one at a time. `function` is called again after a preemption,
    so it must cache its work. A job that has emitted text is never preempted.
    """

    def __init__(
        self,
        function: JobFunction,
        on_event: Callable[[JobEvent], None],
        resource: Hashable | None = None,
    ) -> None:
        self._function, self._on_event = function, on_event
        self.resource = self if resource is None else resource
        self.is_cancelled = self.has_emitted_text = False
        self.last_progress: ProgressEvent | None = None
        self.started_at: float | None = None  # None unless it is running.
        self.previous_seconds = self.paused_seconds = 0.0

    @property
    def elapsed_seconds(self) -> float:
        """The duration of all its runs, including pauses."""
        current_seconds = 0 if self.started_at is None else time.monotonic() - self.started_at
        return self.previous_seconds + current_seconds

    def run(self, on_progress: Callable[[Job], None]) -> bool:
        """Return False if interrupted. Otherwise, end with a ResultEvent or an ApiError."""

        def handle_progress(stage: str, fraction: float) -> None:
            self.emit_progress(stage, fraction)
            on_progress(self)

        try:
            self.emit_progress("Working", None)
            with watching(handle_progress):
                value = self._function(self._emit_text)
            self._on_event(ResultEvent(value))
        except _JobInterruptedError:
            return False
        except Exception as error:
            if not isinstance(error, HarkenError | ApiError):
                logging.getLogger("harken").exception("A request failed.")
            self._on_event(convert_error(error))
        return True

    def emit_progress(self, stage: str, fraction: float | None) -> None:
        """Emit a ProgressEvent if `stage` or the rounded `fraction` has changed."""
        self._raise_if_cancelled()
        progress = ProgressEvent(stage, fraction and round(fraction, 2))
        if progress != self.last_progress:
            self.last_progress = progress
            self._on_event(progress)

    def _emit_text(self, text: str) -> None:
        self._raise_if_cancelled()
        self.has_emitted_text = True
        self._on_event(TextEvent(text))

    def _raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise _JobInterruptedError


class JobQueue:
    """Starts jobs in order of arrival, with separate limits for short and long ones. Thread-safe.

    At each progress report, a long job pauses for the short ones, for up to half of its time. If
    too many jobs are long, the one that has run longest is preempted, and returns to the queue.
    """

    def __init__(self, long_job_seconds: float = _LONG_JOB_SECONDS) -> None:
        self.pending_jobs: list[Job] = []
        self.running_jobs: list[Job] = []
        self.long_job_seconds = long_job_seconds
        self._condition = threading.Condition()
        self._is_closed = False

    def submit_job(self, job: Job) -> None:
        """Append `job` to the queue."""
        with self._condition:
            if self.pending_jobs or not self._can_start(job):
                job.emit_progress("Waiting", None)
            self.pending_jobs.append(job)
            self._condition.notify_all()

    def cancel_job(self, job: Job) -> None:
        """Remove `job` if it is pending, or stop it at its next event if it is running."""
        with self._condition:
            job.is_cancelled = True
            if job in self.pending_jobs:
                self.pending_jobs.remove(job)
            self._condition.notify_all()

    def process_jobs(self) -> None:
        """Run jobs until `close` or a KeyboardInterrupt, and then cancel the remaining ones."""
        workers = [
            threading.Thread(target=self._run_worker, name=f"job-{index}", daemon=True)
            for index in range(_MAX_SHORT_JOBS + _MAX_LONG_JOBS)
        ]
        for worker in workers:
            worker.start()
        try:
            while not self._is_closed:
                with self._condition:
                    self._condition.wait(_POLL_INTERVAL_SECONDS)
                    if self.pending_jobs:  # A running job may have become long.
                        self._condition.notify_all()
        finally:
            self.close()
            with self._condition:  # A native library can crash if the process exits during a call.
                self._condition.wait_for(lambda: not self.running_jobs, _SHUTDOWN_TIMEOUT_SECONDS)

    def close(self) -> None:
        """Cancel all jobs, and make `process_jobs` return."""
        with self._condition:
            self._is_closed = True
            for job in [*self.pending_jobs, *self.running_jobs]:
                self.cancel_job(job)
            self._condition.notify_all()

    def _run_worker(self) -> None:
        while self._run_next_job():
            pass

    def _run_next_job(self) -> bool:
        """Wait for a job and run it. Return False if the queue is closed."""
        with self._condition:
            while not (job := next(filter(self._can_start, self.pending_jobs), None)):
                if self._is_closed:
                    return False
                self._condition.wait()
            self.pending_jobs.remove(job)
            self.running_jobs.append(job)
            job.started_at = time.monotonic()
        is_finished = job.run(self._yield_to_other_jobs)
        with self._condition:
            job.previous_seconds, job.started_at = job.elapsed_seconds, None
            self.running_jobs.remove(job)
            if not (is_finished or job.is_cancelled):
                self.submit_job(job)
            self._condition.notify_all()
        return True

    def _is_long(self, job: Job) -> bool:
        return job.elapsed_seconds >= self.long_job_seconds

    def _can_start(self, job: Job) -> bool:
        is_long = self._is_long(job)
        peer_count = sum(self._is_long(other) == is_long for other in self.running_jobs)
        is_resource_free = all(other.resource != job.resource for other in self.running_jobs)
        return is_resource_free and peer_count < (_MAX_LONG_JOBS if is_long else _MAX_SHORT_JOBS)

    def _yield_to_other_jobs(self, job: Job) -> None:
        """Pause `job` if it is long, or raise _JobInterruptedError to preempt it."""
        with self._condition:
            while self._is_long(job) and not job.is_cancelled:
                long_jobs = list(filter(self._is_long, self.running_jobs))
                long_jobs.sort(key=lambda peer: (not peer.has_emitted_text, peer.elapsed_seconds))
                if job in long_jobs[_MAX_LONG_JOBS:] and not job.has_emitted_text:
                    raise _JobInterruptedError
                has_short_job = len(long_jobs) < len(self.running_jobs)
                if not has_short_job or job.paused_seconds >= job.elapsed_seconds / 2:
                    return
                paused_at = time.monotonic()
                self._condition.wait(_POLL_INTERVAL_SECONDS)
                job.paused_seconds += time.monotonic() - paused_at
