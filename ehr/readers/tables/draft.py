"""A first mapping for a table that cannot be read unaided."""

import re
from itertools import islice
from typing import get_args

import orjson

from ehr.errors import NearcaseError
from ehr.readers.assemble import icd_readings
from ehr.readers.sheets import Sheet
from ehr.readers.tables.mapping import Role, Single, role_of

_PREFACE = """\
# A draft mapping. Check each column's role, save this as mapping.toml, and add --mapping mapping.toml.
# Roles: patient_id, encounter_id, start, sequence, age, birth_date, sex, diagnoses, procedures, medications,
#   has_diagnosis, has_procedure, has_medication, observation, category, outcome, tag, ignore.
# No outcome is ever guessed. Give that role to each column that tells how the patient did: left as an
#   observation, it would be matched on. Give each column that names a drug the role has_medication.
"""


class NeedsMapping(NearcaseError):
    """The detail ends with `draft`, a TOML file."""

    def __init__(self, sheet: Sheet) -> None:
        self.draft = _draft(sheet)
        self.cause = f"{sheet.place(sheet.header_line)}: This table needs a mapping, to say what its columns mean."
        super().__init__("needs_mapping", f"{self.cause}\n\n{self.draft}")


def _entry(role: Role, cells: set[str]) -> str:
    if role == "diagnoses" and not any(":" in cell for cell in cells):
        readings = [icd_readings(code) for cell in cells for code in re.split(r"[|;,\s]+", cell)]
        systems = {reading[0].partition(":")[0] for reading in readings if len(reading) == 1}
        if systems == {"icd9cm"} and any(re.fullmatch(r"\d\d?(\.\d+)?", cell) for cell in cells):
            return '{ role = "diagnoses", system = "icd9cm", pad = 3 }'
        if len(systems) < 2:
            return f'{{ role = "diagnoses", system = "{systems.pop() if systems else "local"}" }}'
    return f'"{role}"'


def _draft(sheet: Sheet) -> str:
    """It names columns and repeats no cell, so that it can be shared."""
    sample = [row for _, row in islice(sheet.rows(None), 2000)]
    lines: list[str] = []
    taken: set[str] = set()
    for place, name in enumerate(sheet.header):
        role, cells = role_of(name, sheet.header)[0], {row[place].strip() for row in sample} - {""}
        dated = cells and all(re.match(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}\b", cell) for cell in cells)
        if role in taken or (role == "observation" and dated):
            role = "ignore"
        taken |= {role} & set(get_args(Single))
        if name and name not in sheet.header[:place]:
            lines.append(f"{orjson.dumps(name).decode()} = {_entry(role, cells)}")
    needed = "" if "patient_id" in taken else "# One column must get the role patient_id.\n"
    if not any('"diagnoses"' in line for line in lines):
        needed += '# If all rows have one diagnosis, state it here, as in: diagnoses = ["icd10cm:N02.8"]\n'
    return f"{_PREFACE}{needed}\n[columns]\n" + "\n".join(lines) + "\n"
