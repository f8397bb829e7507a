"""The parts of a wide table's row. A later export replaces only the parts that it has columns for."""

from collections.abc import Sequence
from functools import partial

from ehr.readers.sheets import column_key
from ehr.readers.tables.columns import FLAGS, Bound
from ehr.timeline.facts import Fact, Item, Person, Unit, Visit

VISIT = "visit"  # the part with the dates and demographics
_PARTS = {"observation": "observations", "result_name": "observations", "outcome": "outcomes", "tag": "outcomes"}
_PARTS |= {"event": "outcomes", "time_to_event": "outcomes"} | FLAGS | {name: name for name in FLAGS.values()}
_OF_VISIT = {"start", "end", "kind", "sequence", "age", "sex", "birth_date", "death", "followed_until"}


def _stated(part: str, unit: Unit) -> set[str]:
    """The names of the columns that gave a stored unit its values."""
    if part == VISIT:
        return set(unit.key.partition(":")[2].partition("/")[0].split("+"))
    if part == "outcomes":
        fields = (item.fields or {} for item in unit.items if not isinstance(item, Fact))
        return {name for some in fields for values in some.values() for name in values or ()}
    return {item.code or "" for item in unit.items if isinstance(item, Fact)}


def _restates(part: str, names: frozenset[str], visit: str | None, old: Unit) -> bool:
    if not old.items or not old.key.startswith(f"{part}:"):
        return False
    first = old.items[0]
    about = None if isinstance(first, Person) else first.id if isinstance(first, Visit) else first.visit
    return about == visit and _stated(part, old) <= names


class Parts:
    """A part's key has its first column, so that two tables with different results do not replace each other.

    Columns may be added or moved between exports. So a part also replaces any other whose columns it has.
    """

    def __init__(self, bound: Sequence[Bound], header: Sequence[str]) -> None:
        roles = frozenset(it.role for it in bound) & _OF_VISIT
        self.keys, self._names = {VISIT: f"{VISIT}:{'+'.join(sorted(roles))}"}, {VISIT: roles}
        for it in bound:
            if part := _PARTS.get(it.role):
                self.keys.setdefault(part, f"{part}:{column_key(header[it.place])}")
                self._names[part] = self._names.get(part, frozenset()) | {it.name}

    def empty(self) -> dict[str, list[Item]]:
        return {part: [] for part in self.keys}

    def unit(self, part: str, patient: str | None, visit: str | None, items: Sequence[Item], place: str) -> Unit:
        """With no `visit`, the part is of a row in a table of patients."""
        restates = partial(_restates, part, self._names[part], visit)
        return Unit(f"{self.keys[part]}/{visit or ''}", patient, items, place, restates=restates)
