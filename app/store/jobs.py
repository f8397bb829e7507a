"""The record of each re-index."""

import secrets
import time
from typing import Literal

from sqlalchemy import RowMapping, func, insert, select, update
from typing_extensions import TypedDict

from app.store.database import Database
from app.store.job_tables import jobs
from app.store.paging import Page, iso_time, page
from ehr.errors import NearcaseError


class Job(TypedDict):
    id: str
    model: str
    state: Literal["running", "done", "failed"]
    progress: float
    error: str | None
    started: str | None


def _job(row: RowMapping) -> Job:
    started = None if row["started"] is None else iso_time(row["started"])
    return Job(
        id=row["id"],
        model=row["model"],
        state=row["state"],
        progress=row["progress"],
        error=row["error"],
        started=started,
    )


def create(database: Database, model_id: str) -> str:
    job_id = f"j-{secrets.token_hex(6)}"
    with database.writing() as connection:
        number = (connection.scalar(select(func.max(jobs.c.number))) or 0) + 1
        new = {"id": job_id, "model": model_id, "state": "running", "progress": 0}
        connection.execute(insert(jobs).values(**new, number=number, started=time.time()))
    return job_id


def read(database: Database, job_id: str) -> Job:
    with database.connected() as connection:
        if row := connection.execute(select(jobs).where(jobs.c.id == job_id)).mappings().first():
            return _job(row)
    raise NearcaseError("not_found", "No job has this id")


def listing(database: Database, limit: int, cursor: str | None = None) -> Page[Job]:
    return page(database, select(jobs), jobs.c.number, limit, cursor, _job)


def update_running(database: Database, **changes: object) -> None:
    """Jobs run one at a time, and the caller holds their lock."""
    with database.writing() as connection:
        connection.execute(update(jobs).where(jobs.c.state == "running").values(**changes))
