"""Answers a batch's queries in chunks, by the functions that answer HTTP: in this process, or in several workers."""

import gc
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from multiprocessing import get_context, parent_process
from typing import Any, NamedTuple

from app.query.batch.output import Layout, encode
from app.query.batch.questions import ID_OF, Question, Task
from app.query.batch.rows import Row, diagnosis_rows, neighbor_rows
from app.service import Service
from app.settings import Settings
from app.store.audit import Event
from app.store.revisions import Stale
from ehr.errors import NearcaseError
from ehr.timeline.filing import pages

CHUNK = 100
WORKERS_FROM = 20  # chunks; fewer are answered sooner than workers start
MAX_WORKERS = 8  # unless more are asked for, since each holds the model
_SUBJECTS = ("encounter", "encounter_id", "history", "patient_id")


class Job(NamedTuple):
    task: Task
    options: dict[str, Any]  # the rest of each request
    layout: Layout


@dataclass
class Answered:
    """One chunk's answers. `event` names everyone in them, for the audit trail."""

    event: Event
    data: Any = b""
    count: int = 0
    empty: int = 0  # answers that make no row of a table
    warnings: Counter[str] = field(default_factory=Counter)
    refused: list[tuple[NearcaseError, str]] = field(default_factory=list)  # each with its place


class Answerer:
    def __init__(self, service: Service, job: Job) -> None:
        import torch  # these take seconds to import, which a process that only hands out chunks is spared

        from app.indexing.serving import Follower
        from app.query.predict import predict
        from app.query.retrieve import retrieve

        torch.set_num_threads(1)  # as in a server's worker, so that the last bits are the same too
        self.database, self.follower, self.job = service.database, Follower(service), job
        self.ask: Any = retrieve if job.task == "retrieve" else predict

    def __call__(self, questions: list[Question], entry: Event) -> Answered:
        answered, rows = Answered(replace(entry, patients=[], shown=[], small_cohort=[])), []
        self.serving = self.follower.serving()
        for question in questions:
            event = Event(self.job.task)
            try:
                answer = self._answer(question, event)
            except NearcaseError as error:
                if error.field not in _SUBJECTS:  # a fault of the options or of the store is not this row's
                    raise
                answered.refused.append((error, question.place))
            else:
                own = self._rows(question.id, answer)
                rows += own
                answered.count += 1
                answered.empty += not own
                answered.warnings.update({warning["code"] for warning in answer["warnings"]})
            answered.event.model = event.model
            answered.event.patients += event.patients
            answered.event.shown += event.shown
            answered.event.small_cohort += event.small_cohort
        answered.data = encode(rows, self.job.layout)
        return answered

    def _answer(self, question: Question, event: Event) -> Any:
        while True:
            try:
                return self.ask(self.database, self.serving, self.job.options | question.subject, event)
            except Stale:
                self.serving = self.follower.serving()

    def _rows(self, query_id: str, answer: Any) -> list[Row]:
        if self.job.layout.format == "jsonl":
            return [{ID_OF[self.job.task]: query_id, **answer}]
        return (neighbor_rows if self.job.task == "retrieve" else diagnosis_rows)(query_id, answer)


def answers(
    service: Service, job: Job, questions: Iterable[Question], workers: int | None, entry: Event
) -> Iterator[Answered]:
    """In the order of the questions, of which only a few chunks are held at once.

    Each chunk's event is a copy of `entry`.
    """
    chunks = pages(questions, CHUNK)
    if workers is None:
        first = list(islice(chunks, WORKERS_FROM))
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        workers, chunks = min(cores, MAX_WORKERS) if len(first) == WORKERS_FROM else 1, chain(first, chunks)
    if workers == 1:
        yield from map(Answerer(service, job), chunks, repeat(entry))
        return
    # Workers are spawned, not forked, so that none inherits an open database or a running thread pool.
    pool = ProcessPoolExecutor(workers, get_context("spawn"), _start_worker)
    pending: deque[Future[Answered]] = deque()
    try:
        for chunk in chunks:
            pending.append(pool.submit(_in_worker, service.settings, job, chunk, entry))
            if len(pending) > 3 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise NearcaseError("failed", "A worker was killed, perhaps for lack of memory. Try fewer --workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)


_answerer: Answerer | None = None  # a worker's own


def _start_worker() -> None:
    """The parent handles Ctrl-C, and a worker never outlives it."""

    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    gc.set_threshold(200_000)  # at the usual pace, the collector takes a fifth of the time of importing torch


def _in_worker(settings: Settings, job: Job, questions: list[Question], entry: Event) -> Answered:
    global _answerer
    _answerer = _answerer or Answerer(Service(settings), job)
    return _answerer(questions, entry)
