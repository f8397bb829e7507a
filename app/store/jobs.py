"""The record of each re-index."""

import secrets
from typing import Literal

from sqlalchemy import insert, select, update
from typing_extensions import TypedDict

from app.store.database import Database
from app.store.tables import jobs
from ehr.errors import NearcaseError


class Job(TypedDict):
    id: str
    model: str
    state: Literal["running", "done", "failed"]
    progress: float
    error: str | None


def create(database: Database, model_id: str) -> str:
    job_id = f"j-{secrets.token_hex(6)}"
    with database.writing() as connection:
        connection.execute(insert(jobs).values(id=job_id, model=model_id, state="running", progress=0))
    return job_id


def read(database: Database, job_id: str) -> Job:
    with database.connected() as connection:
        if row := connection.execute(select(jobs).where(jobs.c.id == job_id)).first():
            return Job(id=row.id, model=row.model, state=row.state, progress=row.progress, error=row.error)
    raise NearcaseError("not_found", "No job has this id")


def update_running(database: Database, **changes: object) -> None:
    """Jobs run one at a time, and the caller holds their lock."""
    with database.writing() as connection:
        connection.execute(update(jobs).where(jobs.c.state == "running").values(**changes))
