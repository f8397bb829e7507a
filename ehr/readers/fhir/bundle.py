"""A FHIR Bundle that came over HTTP: as facts to store, or as one patient to ask about."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ehr.encounter import Encounter
from ehr.errors import NearcaseError, Notice
from ehr.readers.fhir.units import Resources
from ehr.readers.reading import Placed, Reading, ReadOptions, Summary
from ehr.terminology.trees import Terminology
from ehr.timeline.facts import Fact, Item, Person, Unit, Visit
from ehr.timeline.query import history

_DEFAULTS = ReadOptions()
_MOST_NAMES, _LONGEST_NAME = 12, 80


def _path(place: str) -> str:
    return re.sub(r", (entry\[\d+\])", r".\1.resource", place)


def _at(path: str, error: NearcaseError) -> NearcaseError:
    """An observation's name came from the Bundle, so it is not repeated."""
    field = re.sub(r"(?s)^observations.*", "observations", error.field or "")
    return NearcaseError(error.code, error.detail, f"{path}.{field}".removesuffix("."))


@contextmanager
def field_errors() -> Iterator[None]:
    """Gives an error the path of the entry at fault, as the API's other errors have one."""
    try:
        yield
    except Placed as placed:
        raise _at(_path(placed.place), placed.error) from None
    except NearcaseError as error:
        raise _at("bundle", error) from None


def _units(bundle: object, resources: Resources) -> list[Unit]:
    if not isinstance(bundle, dict) or bundle.get("resourceType") != "Bundle":
        raise NearcaseError("invalid_input", 'Expected a FHIR Bundle, with "resourceType": "Bundle"')
    units = list(resources.units(bundle, "bundle"))
    resources.finish()
    return units


def notices(summary: Summary) -> list[Notice]:
    """Each cause for which something was left out, with its count and the first names."""
    items = []
    for cause, count in summary.left_out.most_common():
        names = [" ".join(name.split())[:_LONGEST_NAME] for name in summary.examples.get(cause, ())]
        shown = "; ".join(names[:_MOST_NAMES] + ["\u2026"] * (len(names) > _MOST_NAMES))
        items.append(f"{cause}: {count}" + (f" ({shown})" if shown else ""))
    found = [Notice(code="partial_bundle", detail=warning, items=[]) for warning in summary.warnings]
    return found + [Notice(code="left_out", detail="Parts of the Bundle were not used.", items=items)] * bool(items)


def bundle_units(
    bundle: object, terminology: Terminology, options: ReadOptions = _DEFAULTS
) -> tuple[list[Unit], Reading]:
    """The Bundle's units, for any number of patients. The reading's summary has its titles and what was left out."""
    reading = Reading(options, Summary(), terminology)
    with field_errors():
        return [unit._replace(place=_path(unit.place)) for unit in _units(bundle, Resources(reading))], reading


def _as_one_patient(units: list[Unit], links: list[tuple[str, str]]) -> list[Unit]:
    """A server may add the Patients that are linked to the one who was asked for. They are the same person."""
    if not links:
        return units
    subjects = {unit.patient for unit in units if not unit.key.startswith("Patient/")}
    linked = list(dict.fromkeys(name for link in links for name in link))
    targets = {target for _, target in links}
    main = min(linked, key=lambda name: (name not in subjects, name not in targets))
    others = (name for name in linked if name != main)
    return [*units, *(Unit(f"Patient/{name}/link", name, [Person(merged_into=main)]) for name in others)]


def _filed(units: list[Unit]) -> list[Unit]:
    """A condition with no status or category is its visit's. If the Bundle lacks that visit, it is taken to stand."""
    visits = {name for unit in units for it in unit.items if isinstance(it, Visit) for name in (it.id, *it.aliases)}

    def filed(item: Item) -> Item:
        if isinstance(item, Fact) and item.role == "unfiled" and item.visit:
            return item._replace(role="event") if item.visit in visits else item._replace(visit=None)
        return item

    return [
        unit._replace(items=list(map(filed, unit.items))) if unit.key[:10] == "Condition/" else unit for unit in units
    ]


def bundle_history(
    bundle: object, terminology: Terminology, options: ReadOptions = _DEFAULTS, encounter_id: str | None = None
) -> tuple[list[Encounter], list[Notice]]:
    """One patient's encounters, oldest first. The last is the query, and the others are its history.

    They have the patient's id, so that a stored patient is not their own neighbour.

    `encounter_id` names the Encounter to ask about. Without it, that is the stay in progress or the latest visit.
    """
    reading = Reading(options, Summary(), terminology)
    resources = Resources(reading, query=True)
    with field_errors():
        units = _filed(_units(bundle, resources))
        encounters, others = history(_as_one_patient(units, resources.links), reading, encounter_id)
    return encounters, notices(reading.summary) + others
