"""Runs one part of training or evaluation on another core. Most of that work is Python, which threads cannot share."""

import multiprocessing
import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import TypeVar

import torch

from model.training import Progress, silent

MIN_RECORDS = 5_000  # with fewer, the work is too short to gain from a process

T = TypeVar("T")
Work = Callable[[Progress], T]


@contextmanager
def in_parallel(work: Work[T], records: int, progress: Progress) -> Iterator[Callable[[], T]]:
    """Starts `work` in a forked process, which shares this one's records. Yields a function that waits for its result.

    `work` must not use the database. If the process fails, the work is done again here, which raises any error.
    """
    if records < MIN_RECORDS or torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        yield partial(work, progress)
        return
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_send_result, args=(work, receiver, sender))
    child.start()
    sender.close()

    def result() -> T:
        try:
            return pickle.loads(receiver.recv_bytes())  # type: ignore[no-any-return]
        except (EOFError, OSError):
            return work(progress)

    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads - 1))
    try:
        yield result
    finally:
        torch.set_num_threads(threads)
        child.kill()
        child.join()
        receiver.close()


def _send_result(work: Work[T], receiver: Connection, sender: Connection) -> None:
    receiver.close()  # so that sending fails, and does not wait for ever, if the parent has been killed
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    with suppress(Exception):
        sender.send_bytes(pickle.dumps(work(silent)))  # `send` would put tensors into shared memory
