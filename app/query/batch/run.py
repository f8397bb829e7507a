"""A whole batch: its options checked, its queries answered, and each chunk audited before it is written."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from app.query.batch.answering import Job, answers
from app.query.batch.output import Layout, format_of, writing
from app.query.batch.questions import Question, Task
from app.query.batch.rows import DIAGNOSIS_COLUMNS, neighbor_columns
from app.query.schemas import PredictQuery, RetrieveQuery
from app.service import Service
from app.store import audit, statistics
from app.store.audit import Event
from ehr.encounter import validate
from ehr.errors import NearcaseError


class Totals(NamedTuple):
    answered: int
    empty: int  # answers that made no row of a table
    warnings: Counter[str]  # how many answers had each


def job_for(service: Service, task: Task, options: dict[str, Any], output: Path) -> Job:
    """`options` are those of the HTTP request, with None for any that was not given."""
    shape: TypeAdapter[Any] = TypeAdapter(RetrieveQuery if task == "retrieve" else PredictQuery)
    checked = validate(shape, {name: value for name, value in options.items() if value is not None})
    format = format_of(output)
    service.named_or_active(None)
    if format == "jsonl" or task == "predict":
        return Job(task, checked, Layout(format, DIAGNOSIS_COLUMNS))
    with service.database.reading() as connection:
        columns = neighbor_columns(entry.key for entry in statistics.since(connection, 0) if entry.amount)
    return Job(task, {"cohort": 0} | checked, Layout(format, columns))  # a table has no place for the cohort


def run(
    service: Service,
    event: Event,
    job: Job,
    questions: Iterable[Question],
    output: Path,
    workers: int | None,
    reject: Callable[[NearcaseError, str], None],
    progress: Callable[[int], None],
) -> Totals:
    """`reject` is called with each query that cannot be answered, and may stop the batch by raising."""
    answered = empty = 0
    warnings: Counter[str] = Counter()
    last_refusal = ""
    with writing(output, job.layout) as write:
        for chunk in answers(service, job, questions, workers, replace(event, outcome="batch")):
            for error, place in chunk.refused:
                reject(error, place)
                last_refusal = f" The last was refused at {place}: {error}"
            event.model = chunk.event.model
            audit.record(service.store.audit, chunk.event)
            write(chunk.data)
            answered, empty = answered + chunk.count, empty + chunk.empty
            warnings += chunk.warnings
            progress(answered)
        if not answered:
            raise NearcaseError("no_encounters", f"There was no query to answer.{last_refusal}")
    return Totals(answered, empty, warnings)
