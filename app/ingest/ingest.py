"""Adds, replaces and deletes encounters."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Literal, NamedTuple, NoReturn

import orjson

from app.indexing.encoding import encode
from app.service import Service
from app.store import revisions, statistics, writing
from app.store.revisions import Stale, State
from app.store.writing import BULK, TAKEN, Batch, Draft
from ehr.encounter import CODE_FIELDS, Record
from ehr.errors import NearcaseError, Notice
from ehr.history import histories_among
from ehr.terminology.codes import ICD, system_of

BATCH = 2_000


class Loaded(NamedTuple):
    added: int
    replaced: int


def _prepare(service: Service, base: State, records: Sequence[Record]) -> Batch:
    return Batch(
        records,
        [orjson.dumps(record).decode() for record in records],
        [b""] * len(records),
        encode(service.model(base.model_id).retriever, records, histories_among(records)) if base.model_id else [],
        statistics.count(records, service.terminology(base.terminology)),
    )


def store(service: Service, records: Sequence[Record], titles: Mapping[str, str]) -> State:
    """Stores all or none, durably, and gives the state in which they were encoded."""

    def refuse(position: int) -> NoReturn:
        raise NearcaseError("id_conflict", TAKEN, f"[{position}].encounter_id")

    database = service.database
    while True:
        base = revisions.current(database)
        batch, terminology = _prepare(service, base, records), service.terminology(base.terminology)
        with suppress(Stale), database.writing() as connection:
            now = revisions.locked(connection)
            draft = Draft(
                database, base._replace(revision=now.revision), terminology, revisions.begin_write(connection)
            )
            writing.stage(connection, draft, batch, refuse)
            writing.publish(connection, draft, titles)
            return base


def unrecognised(service: Service, records: Sequence[Record]) -> list[Notice]:
    """A warning of the ICD and ATC codes that their own trees lack, which are often slips."""
    terminology = service.current_terminology()
    codes = {code for record in records for field in CODE_FIELDS for code in record.get(field, ())}
    odd = sorted(code for code in codes if system_of(code) in (*ICD, "atc") and not terminology.known(code))
    detail = "These codes are not in their system's tree. They were stored, and count through their nearest ancestor"
    return [{"code": "unknown_codes", "detail": detail, "items": odd}] if odd else []


def delete(service: Service, column: Literal["encounter_id", "patient_id"], value: str) -> str:
    """Deletes an encounter or all of a patient's, and gives the patient's id."""
    while True:
        base = revisions.current(service.database)
        with suppress(Stale):
            patient_id = writing.erase(service.database, column, value, base, service.terminology(base.terminology))
            if patient_id is None:
                raise NearcaseError("not_found", f"No stored {column.removesuffix('_id')} has this id", column)
            return patient_id


def load(
    service: Service,
    placed: Iterable[tuple[Record, str]],
    titles: Mapping[str, str],
    staged: Callable[[Sequence[Record]], None],
    skip: Callable[[str], None] | None = None,
) -> Loaded:
    """Stores any number of records, each with its place in a file, in short invisible batches and one commit.

    `titles` is read once the records have been. `staged` hears of each batch. Where `skip` is given, it hears of
    each record whose id is another patient's, and the load goes on.
    """
    database = service.database
    with database.lock(BULK), ExitStack() as held:
        writing.discard_drafts(database)
        base = revisions.current(database)
        with database.writing() as connection:
            draft = Draft(database, base, service.terminology(base.terminology), revisions.begin_write(connection))
        try:
            for records, places in _batches(iter(placed)):
                _stage(service, draft, records, places, skip)
                staged(records)
            if base.model_id and draft.rows > service.settings.fold_after:
                from app.indexing import snapshots  # FAISS and Numba are slow to import, and only this needs them

                # Built before the commit, so that workers find the load indexed and no query waits for it.
                held.enter_context(snapshots.lock(service))
                held.callback(snapshots.prune, service)
                snapshots.build(service, base.model_id, revisions.current(database), draft.id)
            with database.writing() as connection:
                writing.publish(connection, draft, titles)
        except BaseException as error:
            with suppress(NearcaseError):  # the rows stay invisible, and the next load or re-index clears them
                writing.discard_drafts(database)
            if isinstance(error, Stale):
                raise NearcaseError("store_unavailable", "The load lost its lock and stored nothing") from None
            raise
    return Loaded(draft.rows - draft.replaced, draft.replaced + draft.repeated)


def _batches(placed: Iterator[tuple[Record, str]]) -> Iterator[tuple[list[Record], list[str]]]:
    while batch := list(islice(placed, BATCH)):
        yield [record for record, _ in batch], [place for _, place in batch]


def _stage(
    service: Service, draft: Draft, records: list[Record], places: list[str], skip: Callable[[str], None] | None
) -> None:
    def refuse(position: int) -> None:
        if not skip:
            raise NearcaseError("id_conflict", f"{places[position]}: {TAKEN}, as --id-prefix does")
        skip("rows whose encounter id belongs to another patient")

    batch = _prepare(service, draft.base, records)
    with service.database.writing() as connection:
        writing.stage(connection, draft, batch, refuse)
