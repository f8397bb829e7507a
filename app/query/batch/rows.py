"""Answers as tables: one row for each neighbour, or for each predicted diagnosis."""

from collections.abc import Iterable, Mapping
from typing import Any

from app.query.schemas import Weights
from app.store.statistics import Key
from ehr.encounter import CODE_FIELDS
from ehr.follow_up import EVENTS, parse_form

Columns = dict[str, type]
Row = dict[str, Any]

MAX_OUTCOMES = 200
_ENDING: Columns = {"warnings": str, "model": str}
DIAGNOSIS_COLUMNS: Columns = {
    "patient_id": str, "level": str, "rank": int, "code": str, "title": str, "parent": str,
    "degree": float, "probability": float, "in_history": bool, **_ENDING,
}  # fmt: skip


def neighbor_columns(counted: Iterable[Key]) -> Columns:
    """The keys of the store's statistics name its outcomes, each of which has a column, or two if it is a time."""
    outcomes: Columns = {}
    for kind, name, form in counted:
        if kind == "outcomes":
            outcomes[f"outcome_{name}"] = float
        elif kind == EVENTS and parse_form(form)[1] is None:
            outcomes |= {f"outcome_{name}_event": bool, f"outcome_{name}_days": float}
    return {
        "query_encounter_id": str, "rank": int, "patient_id": str, "encounter_id": str,
        "similarity": float, "distance": int, "comparable": bool,
        **{f"part_{name}": float for name in Weights.__annotations__},
        "shared": str, "start": str, "age": float, "sex": str,
        **dict.fromkeys(CODE_FIELDS, str),
        **dict(sorted(outcomes.items())[:MAX_OUTCOMES]),
        **_ENDING,
    }  # fmt: skip


def _ending(answer: Mapping[str, Any]) -> Row:
    return {"warnings": _listed(warning["code"] for warning in answer["warnings"]), "model": answer["model"]}


def _listed(codes: Iterable[str]) -> str | None:
    return "; ".join(codes) or None


def neighbor_rows(query_id: str, answer: Mapping[str, Any]) -> list[Row]:
    rows, ending = [], _ending(answer)
    for rank, neighbor in enumerate(answer["neighbors"], 1):
        record = neighbor["encounter"]
        row = {**record, **neighbor, **ending, "query_encounter_id": query_id, "rank": rank}
        row["shared"] = _listed(shared["code"] for shared in neighbor["shared"])
        for field in CODE_FIELDS:
            row[field] = _listed(record.get(field, ()))
        for name, part in neighbor.get("parts", {}).items():
            row[f"part_{name}"] = part
        for name, value in record.get("outcomes", {}).items():
            if isinstance(value, dict):
                row[f"outcome_{name}_event"], row[f"outcome_{name}_days"] = value["event"], value["days"]
            else:
                row[f"outcome_{name}"] = int(value) if isinstance(value, bool) else value
        rows.append(row)
    return rows


def diagnosis_rows(patient_id: str, answer: Mapping[str, Any]) -> list[Row]:
    ending = _ending(answer)
    return [
        {"patient_id": patient_id, "level": level, "rank": rank, **diagnosis, **ending}
        for level, diagnoses in answer["levels"].items()
        for rank, diagnosis in enumerate(diagnoses, 1)
    ]
