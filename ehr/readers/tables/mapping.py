"""What the columns of a table mean: from the user's TOML file, or from the header where that is conventional."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from ehr.encounter import Code, Whole, validate
from ehr.errors import NearcaseError
from ehr.readers.files import open_text
from ehr.readers.reading import Placed
from ehr.readers.sheets import column_key

Single = Literal["patient_id", "encounter_id", "start", "sequence", "age", "birth_date", "sex", "diagnoses_ranked"]
Coded = Literal["diagnoses", "procedures", "medications"]
Flag = Literal["has_diagnosis", "has_procedure", "has_medication"]
OfRow = Literal["rank", "time", "result_name", "result_value", "result_unit"]
Role = Literal[Single, Coded, Flag, OfRow, "observation", "category", "outcome", "tag", "ignore"]
Value = bool | Whole | float | str
_ONCE = (*get_args(Single), *get_args(OfRow))


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Column(Strict):
    role: Role
    name: str | None = None
    unit: str | None = None
    system: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_.-]*$")] | None = None
    code: Code | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None
    pad: Annotated[int, Field(ge=0, le=100)] = 0
    values: dict[str, Value] | None = None
    otherwise: Value | None = None
    order: list[str] | None = None
    banded: bool = False
    missing: list[str] = []

    @model_validator(mode="after")
    def _flags_have_codes(self) -> "Column":
        if self.role in ("has_diagnosis", "has_procedure") and not self.code:
            raise ValueError(f"The role {self.role} needs a code")
        return self


def _as_list(roles: Any) -> list[Any]:
    return [{"role": role} if isinstance(role, str) else role for role in (roles if type(roles) is list else [roles])]


class Layout(Strict):
    """One kind of table. `file` is a pattern for the name of its file or sheet."""

    file: str | None = None
    columns: dict[str, Annotated[list[Column], BeforeValidator(_as_list)]] = {}

    def roles(self) -> list[Role]:
        return [column.role for columns in self.columns.values() for column in columns]

    @model_validator(mode="after")
    def _roles_fit(self) -> "Layout":
        roles = self.roles()
        if twice := [role for role in _ONCE if roles.count(role) > 1]:
            raise ValueError(f"Two columns have the role {twice[0]}")
        if ("result_name" in roles) != ("result_value" in roles):
            raise ValueError("The roles result_name and result_value go together")
        return self


class Mapping(Layout):
    missing: list[str] = []
    present: list[str] = []
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None
    diagnoses: list[Code] = []
    diagnoses_ranked: bool = True
    tags: dict[str, str] = {}
    long: list[Layout] = []

    @model_validator(mode="after")
    def _tables_join(self) -> "Mapping":
        if self.columns and "patient_id" not in self.roles():
            raise ValueError("No column has the role patient_id")
        if any("encounter_id" not in layout.roles() for layout in self.long):
            raise ValueError("A long table needs a column with the role encounter_id")
        return self


def load_mapping(path: Path) -> Mapping:
    with open_text(path) as text:
        try:
            return validate(TypeAdapter(Mapping), tomllib.loads(text.read()))
        except tomllib.TOMLDecodeError as error:
            raise NearcaseError("invalid_input", f"{path}: Not valid TOML: {error}") from None
        except NearcaseError as error:
            raise Placed(error, str(path)) from None


_CONVENTIONAL: dict[str, Role] = {role: role for role in (*get_args(Single), *get_args(Coded))}
_CONVENTIONAL |= {"gender": "sex", "dob": "birth_date", "date_of_birth": "birth_date", "birthdate": "birth_date"}
_SINGULAR: dict[str, Role] = {"diagnosis": "diagnoses", "procedure": "procedures", "medication": "medications"}
_SINGULAR |= {"drug": "medications", "observation": "result_name"}
_IN_LONG: dict[str, Role] = {"rank": "rank", "time": "time", "value": "result_value", "unit": "result_unit"}
_IDENTIFYING = (
    r"(patient_|first_?|last_?|full_|family_|given_|middle_|sur)?name|initials|(home_|street_|e_?mail_)?address"
    r"|(tele)?phone(_number)?|mobile|e_?mail|ssn|mrn|nhs_n(o|umber)|zip(_?code)?|post(al)?_?code"
)
# Headers that are probably not observations, for a person to confirm. An outcome is never guessed.
_GUESSES: dict[Role, str] = {
    "patient_id": r"(patient|pat|pt|subject|person|participant|record|registry|study)_?(id|nbr|no\.?|num|number)?|id",
    "encounter_id": r"(encounter|enc|visit|admission|hadm|stay|episode|case)_?(id|nbr|no\.?|num|number)|encounter",
    "start": r"((visit|admission|admit|encounter|start|biopsy|baseline|index)_?)?date(time)?|admittime|admitted",
    "age": r"age_(\(?(in_)?(years|yrs|y)\)?|at_\w+)",
    "diagnoses": r"((primary|principal|secondary|main)_)?(diag(nos[ie]s)?|dx|icd_?(9|10)?(_?cm)?)(_?codes?)?_?\d*",
    "procedures": r"proc(edures?)?(_?codes?)?_?\d*",
    "medications": r"(drugs?|meds?|medications?|atc)(_?codes?)?_?\d*",
    "ignore": rf"{_IDENTIFYING}|(\w+_)?date(_\w+)?",
}
KNOWN_HEADERS = {*_CONVENTIONAL, *_SINGULAR}


def is_long(header: list[str]) -> bool:
    """Whether a conventional table may give an encounter several rows."""
    keys = set(map(column_key, header))
    return "patient_id" not in keys or bool(keys & _SINGULAR.keys())


def role_of(name: str, header: list[str]) -> tuple[Role, bool]:
    """A column's role by its header, and whether that is certain."""
    key, keys = column_key(name), set(map(column_key, header))
    prefix = key.partition(":")[0].strip("_") if ":" in key else None
    if prefix in ("outcome", "tag"):
        return "outcome" if prefix == "outcome" else "tag", True
    known = _CONVENTIONAL | _SINGULAR | (_IN_LONG if is_long(header) else {})
    if not {"observation", "value"} <= keys:
        known = {key: role for key, role in known.items() if not role.startswith("result_")}
    if key in known:
        return known[key], True
    guess = next((role for role, pattern in _GUESSES.items() if re.fullmatch(pattern, key)), None)
    if guess in get_args(Single) and guess in map(known.get, keys):
        guess = None if guess == "age" else "ignore"
    return (guess, guess == "ignore") if guess else ("observation" if key else "ignore", True)


def conventional(header: list[str]) -> Layout | None:
    """The layout of a table that needs no mapping, if this is one."""
    roles = {name: role_of(name, header) for name in header}
    found = [role for role, _ in roles.values()]
    if not all(certain for _, certain in roles.values()) or "encounter_id" not in found:
        return None
    if any(found.count(role) > 1 for role in _ONCE):
        return None
    return Layout(columns={name: [Column(role=role)] for name, (role, _) in roles.items()})
