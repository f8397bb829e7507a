"""The user's TOML file, which says what the columns of each table mean."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from ehr.encounter import Code, Kind, Whole, validate
from ehr.errors import NearcaseError
from ehr.readers.files import open_text
from ehr.readers.reading import Placed

Single = Literal[
    "patient_id", "encounter_id", "start", "end", "kind", "sequence", "age", "birth_date", "sex", "death",
    "followed_until", "diagnoses_ranked",
]  # fmt: skip
Coded = Literal["diagnoses", "procedures", "medications"]
Flag = Literal["has_diagnosis", "has_procedure", "has_medication"]
OfRow = Literal["rank", "time", "until", "result_name", "result_value", "result_unit"]
Named = Literal["observation", "category", "outcome", "event", "time_to_event", "tag"]
Role = Literal[Single, Coded, Flag, OfRow, Named, "visit", "cancelled", "ignore"]
Value = bool | Whole | float | str
ONCE = (*get_args(Single), *get_args(OfRow))
# These roles hold a date or, if the column has a `unit`, a time from the encounter's start.
TIMES = ("end", "death", "followed_until", "time", "time_to_event")
SECONDS = {"minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800, "months": 2_629_800, "years": 31_557_600}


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
    def _options_fit(self) -> "Column":
        if self.role in ("has_diagnosis", "has_procedure") and not self.code:
            raise ValueError(f"The role {self.role} needs a code")
        if self.role in (*TIMES, "age") and self.unit and self.unit not in SECONDS:
            raise ValueError(f"The unit of a time is one of {', '.join(SECONDS)}")
        if self.role in ("start", "birth_date", "until") and self.unit:
            raise ValueError(f"The role {self.role} holds dates. A number that orders encounters is a sequence.")
        return self


def _as_list(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def _as_columns(roles: Any) -> list[Any]:
    return [{"role": role} if isinstance(role, str) else role for role in _as_list(roles)]


class Layout(Strict):
    """One kind of table. `file` is a pattern for the name of its file or sheet."""

    file: str | None = None
    kind: Kind | None = None
    number_rows: bool = False
    columns: dict[str, Annotated[list[Column], BeforeValidator(_as_columns)]] = {}

    def roles(self) -> list[Role]:
        return [column.role for columns in self.columns.values() for column in columns]

    @model_validator(mode="after")
    def _roles_fit(self) -> "Layout":
        roles = self.roles()
        if twice := [role for role in ONCE if roles.count(role) > 1]:
            raise ValueError(f"Two columns have the role {twice[0]}")
        if ("result_name" in roles) != ("result_value" in roles):
            raise ValueError("The roles result_name and result_value go together")
        events, times = (
            [column.name for columns in self.columns.values() for column in columns if column.role == role]
            for role in ("event", "time_to_event")
        )
        if max(len(events), len(times)) > 1 and (None in (*events, *times) or len(set(times)) < len(times)):
            raise ValueError("Give each event and its time_to_event one `name`, to tell the events apart")
        return self


Layouts = Annotated[list[Layout], BeforeValidator(_as_list)]


class Mapping(Layout):
    """Its own `columns` describe a table of encounters, as each of `encounters` does."""

    missing: list[str] = []
    present: list[str] = []
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    zones: dict[str, Annotated[str, Field(pattern=r"^[+-][01]\d:[0-5]\d$")]] = {}
    decimal: Literal[".", ","] | None = None
    diagnoses: list[Code] = []
    diagnoses_ranked: bool = True
    tags: dict[str, str] = {}
    encounters: Layouts = []
    patients: Layouts = []
    long: Layouts = []
    classes: dict[str, Kind] = {}  # for FHIR: the kind of each of a site's own encounter classes

    @model_validator(mode="after")
    def _tables_join(self) -> "Mapping":
        for layout in (self, *self.encounters):
            if layout.columns and "patient_id" not in layout.roles() and not layout.number_rows:
                raise ValueError("No column has the role patient_id. If each row is a patient, set number_rows = true.")
        if any("patient_id" not in layout.roles() for layout in self.patients):
            raise ValueError("A table of patients needs a column with the role patient_id")
        if any(not {"encounter_id", "patient_id"} & set(layout.roles()) for layout in self.long):
            raise ValueError("A long table needs a column with the role encounter_id or patient_id")
        return self


def load_mapping(path: Path | None) -> Mapping:
    if path is None:
        return Mapping()
    with open_text(path) as text:
        try:
            return validate(TypeAdapter(Mapping), tomllib.loads(text.read()))
        except tomllib.TOMLDecodeError as error:
            raise NearcaseError("invalid_input", f"{path}: Not valid TOML: {error}") from None
        except NearcaseError as error:
            raise Placed(error, str(path)) from None
