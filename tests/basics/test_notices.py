"""Notices reach whoever asked for the work, from any thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from tonearm import notices
from tonearm.runtime.job import Job
from tonearm.runtime.scheduler import Scheduler


def test_a_notice_is_logged_only_when_nobody_collects_it(caplog):
    with notices.collected() as found:
        for message in ("One.", "Two at 100%.", "One."):
            notices.tell(message)
    notices.tell("Three at 100%.")
    assert (found, caplog.messages) == (["One.", "Two at 100%."], ["Three at 100%."])


def test_a_copy_does_not_keep_a_notice_from_the_caller(caplog):
    with notices.copied() as outer:
        notices.tell("Printed.")
        with notices.collected() as caller, notices.copied() as inner:
            notices.tell("Collected.")
    assert outer == caplog.messages == ["Printed."]
    assert inner == caller == ["Collected."]


def test_a_notice_that_was_taken_can_be_told_again():
    with notices.collected():
        for _ in range(2):
            notices.tell("Again.")
            assert (notices.take(), notices.take()) == (["Again."], [])


def test_threads_tell_their_own_caller():
    together = threading.Barrier(3)

    def work(message):
        together.wait(30)
        notices.tell(message)

    with ThreadPoolExecutor(3) as threads:
        with notices.collected() as first:
            told = threads.map(notices.carried(work), ["A.", "B."])
        with notices.collected() as second:
            threads.submit(notices.carried(work), "C.").result()
        list(told)
    assert (sorted(first), second) == (["A.", "B."], ["C."])


def test_a_schedulers_job_tells_whoever_submitted_it():
    def steps():
        notices.tell("From the job.")
        yield None

    scheduler = Scheduler(nullcontext, 1)
    with notices.collected() as found:
        scheduler.submit([(Job(lambda: None), steps())])
    scheduler.drain()
    scheduler.stop()
    assert found == ["From the job."]
