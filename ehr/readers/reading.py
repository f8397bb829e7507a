"""What every reader is given: the user's options, and the summary in which it accounts for each row."""

import re
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ehr.encounter import CODE_FIELDS, MAX_TEXT, Record, to_record
from ehr.errors import NearcaseError
from ehr.terminology.codes import system_of
from ehr.terminology.drugs import treatment
from ehr.terminology.trees import Terminology

_MAX_CAUSES = 200
_MAX_EXAMPLES = 20


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    mapping: Path | None = None
    id_prefix: str = ""
    skip_invalid: bool = False
    window_hours: float | None = 24  # None is the whole stay
    identifier_system: str | None = None
    schema: str | None = None  # of an OMOP database
    as_of: str | None = None  # the day up to which the source's encounters are complete


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Summary:
    """What a load read, and what it left out and why."""

    def __init__(self) -> None:
        self.terminology = Terminology()
        self.encounters = 0
        self.codes: Counter[str] = Counter()
        self.left_out: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = {}  # some of the codes or titles that each cause left out
        self.warnings: list[str] = []
        self.titles: dict[str, str] = {}
        self._observations = 0
        self._patients = array("q")  # hashes, at 8 bytes an encounter

    def count(self, record: Record) -> None:
        self.encounters += 1
        self._patients.append(hash(record["patient_id"]))
        self._observations += len(record.get("observations", ()))
        self.codes.update([code for field in CODE_FIELDS for code in record.get(field, ())])

    def leave_out(self, cause: str, count: int = 1, name: str | None = None) -> None:
        if not count:
            return
        if cause not in self.left_out and len(self.left_out) >= _MAX_CAUSES:
            cause = "rows with other causes"
        self.left_out[cause] += count
        if name and name not in (names := self.examples.setdefault(cause, [])) and len(names) < _MAX_EXAMPLES:
            names.append(name)

    def warn(self, text: str) -> None:
        if text not in self.warnings and len(self.warnings) < _MAX_EXAMPLES:
            self.warnings.append(text)

    def lines(self) -> list[str]:
        systems: Counter[str] = Counter()
        known: Counter[str] = Counter()
        for code, count in self.codes.items():
            systems[system_of(code)] += count
            known[system_of(code)] += count * self.terminology.known(code)
        patients = len(np.unique(np.array(self._patients)))
        lines = [f"Read {_counted(self.encounters, 'encounter')} of {_counted(patients, 'patient')}."]
        if systems:
            lines.append(f"Codes: {systems.total():,}, {known.total() / systems.total():.1%} recognised")
            lines += [f"  {name}: {n:,}, {known[name] / n:.1%} recognised" for name, n in systems.most_common()]
        if self._observations:
            lines.append(f"Observations: {self._observations:,}")
        lines.append("Left out:" if self.left_out else "Left out: nothing")
        lines += [f"  {cause}: {count:,}" for cause, count in self.left_out.most_common()]
        return lines + [f"Warning: {text}" for text in self.warnings]


class BadValue(NearcaseError):
    """A bad value in a file. The message quotes it. The summary counts by `cause`, so it holds no patient data."""

    def __init__(self, value: object, cause: str, field: str | None = None) -> None:
        super().__init__("invalid_input", f"{str(value)[:60]!r} {cause}", field)
        self.cause = f"a value {cause}"


class Placed(NearcaseError):
    """An error, with where in the input it arose."""

    def __init__(self, error: NearcaseError, place: str) -> None:
        super().__init__(error.code, f"{place}: {error}")
        self.error, self.place = error, place


@dataclass(frozen=True)
class Reading:
    options: ReadOptions
    summary: Summary
    terminology: Terminology
    named: frozenset[Path] = frozenset()  # the paths that the user gave. Other files were only found in a folder.

    def reject(self, error: NearcaseError, place: str) -> None:
        """Stops at a bad row, or counts it if the user asked to skip those."""
        if not self.options.skip_invalid:
            raise Placed(error, place) from None
        cause = error.cause if isinstance(error, BadValue) else re.sub(r" at character \d+.*", "", error.detail)
        field = re.sub(r"\[\d+\]", "", f"{error.field}: " if error.field else "")
        self.summary.leave_out(f"invalid rows ({field}{cause})")

    def accept(self, record: Record) -> Record:
        if prefix := self.options.id_prefix:
            record = to_record(record | {name: prefix + record[name] for name in ("patient_id", "encounter_id")})
        self.summary.count(record)
        return record

    def keep_title(self, code: str, title: str | None) -> None:
        if title and code not in self.summary.titles and not self.terminology.title(code):
            self.summary.titles[code] = " ".join(title.replace("\0", " ").split())[:MAX_TEXT]

    def drug(self, codes: Sequence[str | None], name: str | None) -> str | None:
        code = treatment(codes, name, self.terminology)
        if code and code.startswith("drug:"):
            self.keep_title(code, code.removeprefix("drug:").replace("-", " ").capitalize())
        elif code and code in codes:
            self.keep_title(code, name)
        return code
