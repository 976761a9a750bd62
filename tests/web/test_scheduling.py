import threading

import pytest

from harken.progress import report_progress
from harken.web.jobs import Job, JobQueue, ResultEvent

LONG_JOB_SECONDS = 1000  # Tests age a job instead of waiting.


class ControlledJob(Job):
    """Reports progress until `release` is set."""

    def __init__(self, resource=None, text=None):
        super().__init__(self.report_steps, self.record_event, resource)
        self.text, self.release = text, threading.Event()
        self.run_count = self.step_count = self.result_count = 0

    def report_steps(self, emit_text):
        self.run_count += 1
        if self.text:
            emit_text(self.text)
        while not self.release.wait(0.005):
            report_progress("Listening", 0)
            self.step_count += 1

    def record_event(self, event):
        self.result_count += isinstance(event, ResultEvent)


@pytest.fixture
def job_queue():
    job_queue = JobQueue(LONG_JOB_SECONDS)
    (thread := threading.Thread(target=job_queue.process_jobs)).start()
    yield job_queue
    job_queue.close()
    thread.join()
    assert job_queue.running_jobs == job_queue.pending_jobs == []


@pytest.fixture
def start_job(job_queue, wait_until):
    def run_job(age_seconds=0, **options):
        job_queue.submit_job(job := ControlledJob(**options))
        wait_until(lambda: job.step_count)
        job.previous_seconds = age_seconds
        return job

    return run_job


def test_long_job_pauses_for_a_short_one_for_up_to_half_of_its_time(start_job, wait_until):
    long_job, short_job = start_job(2 * LONG_JOB_SECONDS), start_job()
    wait_until(lambda: long_job.paused_seconds)
    step_count, short_step_count = long_job.step_count, short_job.step_count
    wait_until(lambda: short_job.step_count > short_step_count + 10)
    assert long_job.step_count == step_count
    long_job.previous_seconds, long_job.paused_seconds = LONG_JOB_SECONDS, LONG_JOB_SECONDS
    wait_until(lambda: long_job.step_count > step_count)


def test_third_long_job_preempts_the_longest_which_resumes_later(job_queue, start_job, wait_until):
    streaming_job = start_job(9 * LONG_JOB_SECONDS, text="A sentence.")
    longest_job, newest_job = start_job(5 * LONG_JOB_SECONDS), start_job(LONG_JOB_SECONDS)
    wait_until(lambda: job_queue.pending_jobs == [longest_job])
    assert longest_job.last_progress.stage == "Waiting"
    (short_job := start_job()).release.set()
    wait_until(lambda: short_job.result_count)
    assert job_queue.pending_jobs == [longest_job]

    jobs = [streaming_job, longest_job, newest_job]
    for job in jobs:
        job.release.set()
    wait_until(lambda: all(job.result_count for job in jobs))
    assert [(job.run_count, job.result_count) for job in jobs] == [(1, 1), (2, 1), (1, 1)]


def test_pending_job_starts_when_a_running_one_becomes_long(job_queue, start_job, wait_until):
    first_job, _ = start_job(), start_job()
    job_queue.submit_job(third_job := ControlledJob())
    assert third_job.last_progress.stage == "Waiting"
    first_job.previous_seconds = LONG_JOB_SECONDS
    wait_until(lambda: third_job.step_count)


def test_jobs_on_one_resource_run_in_order_and_block_no_others(job_queue, start_job, wait_until):
    first_job = start_job(resource="film")
    job_queue.submit_job(second_job := ControlledJob("film"))
    start_job(resource="clip")
    assert job_queue.pending_jobs == [second_job]
    first_job.release.set()
    wait_until(lambda: second_job.step_count)
