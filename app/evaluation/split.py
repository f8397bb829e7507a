"""Splits patients into training, validation and test parts. The split can be made again without storing any id."""

import math
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from itertools import chain
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ehr.encounter import Record, timestamp
from model.prediction.history import Patient, by_patient

HELD_OUT_ONE_IN = 10
VALIDATION_ONE_IN = 9  # of the rest


class Split(NamedTuple):
    train: list[Patient]
    validation: list[Patient]
    held_out: list[Patient]


class HoldOut(NamedTuple):
    """The patients with an encounter after the date, or, with no date, a tenth of them by a hash of their id."""

    seed: int
    after: date | None

    def draw(self, patient: Patient) -> int:
        return xxh3_64_intdigest(f"{self.seed} {patient[0]['patient_id']}".encode())

    def asks(self, record: Record) -> bool:
        """Whether this encounter of a held-out patient is a test case."""
        if self.after is None:
            return True
        day_over = timestamp(self.after.isoformat()) + timedelta(1).total_seconds()
        return "start" in record and timestamp(record["start"]) >= day_over

    def holds(self, patient: Patient) -> bool:
        return any(map(self.asks, patient)) if self.after else self.draw(patient) % HELD_OUT_ONE_IN == 0


def flat(patients: Iterable[Patient]) -> list[Record]:
    return list(chain.from_iterable(patients))


def size(patients: Sequence[Patient]) -> dict[str, int]:
    return {"patients": len(patients), "encounters": sum(map(len, patients))}


def split(records: Iterable[Record], rule: HoldOut) -> Split:
    """The parts are in the order of the hash, so they do not depend on the order in which patients were stored."""
    held_out: list[Patient] = []
    rest: list[Patient] = []
    for patient in sorted(by_patient(records), key=rule.draw):
        (held_out if rule.holds(patient) else rest).append(patient)
    validating = math.ceil(len(rest) / VALIDATION_ONE_IN)
    return Split(rest[validating:], rest[:validating], held_out)


def fingerprints(records: Iterable[Record]) -> NDArray[np.int64]:
    """A hash of each record. It includes clinical facts, since a hash of an id alone can be reversed by guessing."""
    fields = ("patient_id", "encounter_id", "start", "age", "sex", "diagnoses", "procedures")
    hashes = [xxh3_64_intdigest(orjson.dumps([record.get(field) for field in fields])) for record in records]
    return np.array(hashes, np.uint64).view(np.int64)


def patients_among(records: Sequence[Record], seen: NDArray[np.int64]) -> set[str]:
    """The ids of the patients who have a record with one of these fingerprints."""
    return {records[row]["patient_id"] for row in np.flatnonzero(np.isin(fingerprints(records), seen)).tolist()}
