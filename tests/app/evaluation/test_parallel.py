import multiprocessing
import os
import signal
import time

import pytest

from app.evaluation.parallel import MIN_RECORDS, in_parallel
from model.training import silent


@pytest.mark.parametrize("records", [MIN_RECORDS - 1, MIN_RECORDS])
def test_only_large_work_gets_a_process(records):
    with in_parallel(lambda _: os.getpid(), records, silent) as result:
        assert (result() != os.getpid()) == (records == MIN_RECORDS)


def test_an_error_in_the_work_is_raised_to_the_caller():
    with in_parallel(lambda _: 1 / 0, MIN_RECORDS, silent) as result, pytest.raises(ZeroDivisionError):
        result()


def test_the_work_of_a_killed_process_is_done_again():
    parent = os.getpid()

    def work(_):
        return "done" if os.getpid() == parent else os.kill(os.getpid(), signal.SIGKILL)

    with in_parallel(work, MIN_RECORDS, silent) as result:
        assert result() == "done"


def test_the_process_ends_when_the_caller_fails():
    with pytest.raises(KeyError), in_parallel(lambda _: time.sleep(600), MIN_RECORDS, silent):
        raise KeyError
    assert not multiprocessing.active_children()
