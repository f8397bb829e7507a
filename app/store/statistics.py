"""Running counts over all stored encounters: the `overall` figures, and the codes that the store holds."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from app.store.database import Database
from app.store.hashing import stable_key
from app.store.tables import statistics
from ehr.encounter import CODE_FIELDS, Encounter, plain_outcomes
from ehr.terminology.trees import Terminology

# (kind, name, form). An observation's form is "boolean", "text", "number", or "number " and its unit.
# An outcome is counted under "" wherever it is recorded, under "numeral" where it is not a truth value, under
# "number" where it is neither 0 nor 1, and under "negative" where it is below 0.
Key = tuple[str, str, str]
Counts = Counter[Key]
ENCOUNTERS: Key = ("encounters", "", "")
OUTCOME_SCALE = 10**12
_LONGEST_ANSWER = 60
_FORMS = {bool: "boolean", str: "text"}


class Entry(NamedTuple):
    key: Key
    amount: int
    title: str | None


@lru_cache(2)
def _treatment_keys(terminology: Terminology) -> Callable[[str], frozenset[Key]]:
    @lru_cache(1 << 16)
    def keys(code: str) -> frozenset[Key]:
        pairs = terminology.treatments(code)
        return frozenset(("treatments", kind, form) for kind, drug in pairs for form in ("", drug) if form != kind)

    return keys


def treatment_counts(encounters: Iterable[Encounter], terminology: Terminology) -> Counts:
    """How many of the encounters have a drug of each class, and, with its code as the form, each ingredient."""
    keys, none = _treatment_keys(terminology), frozenset[Key]()
    return Counter(chain(*[none.union(*map(keys, e["medications"])) for e in encounters if "medications" in e]))


def answers(encounter: Encounter) -> dict[str, str]:
    """The results that are short texts. Each is counted once for each patient who has given it."""
    return {
        name: text
        for name, given in encounter.get("observations", {}).items()
        if type(value := given["value"] if type(given) is dict else given) is str
        and 0 < len(text := value.strip()) <= _LONGEST_ANSWER
    }


def count(records: Sequence[Encounter], terminology: Terminology) -> Counts:
    counts: Counts = Counter({ENCOUNTERS: len(records)})

    def add(kind: str, by_name: Counter[str]) -> None:
        counts.update({(kind, name, ""): n for name, n in by_name.items()})

    for field in CODE_FIELDS:
        add(field, Counter(chain(*[record.get(field, ()) for record in records])))
    counts.update(treatment_counts(records, terminology))
    counts.update(
        ("observations", name, f"number {v.get('unit', '')}" if isinstance(v, dict) else _FORMS.get(type(v), "number"))
        for record in records
        for name, v in record.get("observations", {}).items()
    )
    outcomes = Counter((*pair, type(pair[1])) for record in records for pair in plain_outcomes(record).items())
    for (name, value, kind), n in outcomes.items():
        counts["outcomes", name, ""] += n
        counts["outcome_sums", name, ""] += n * round(Fraction(value) * OUTCOME_SCALE)
        counts["outcomes", name, "number"] += n * (value not in (0, 1))
        counts["outcomes", name, "numeral"] += n * (kind is not bool)
        counts["outcomes", name, "negative"] += n * (value < 0)
    return counts


def apply(database: Database, connection: Connection, change: Counts, titles: Mapping[str, str], revision: int) -> None:
    """Adds `change`, under the state's lock. A count that falls to 0 stays, so that workers see it fall."""
    touched = {stable_key("\0".join(key)): key for key, amount in change.items() if amount or key[1] in titles}
    taken = delete(statistics).where(database.among(statistics.c.key, "keys"))
    found = connection.execute(
        taken.returning(statistics.c.key, statistics.c.amount, statistics.c.title),
        {"keys": database.listed(list(touched))},
    )
    before = {row.key: (int(row.amount), row.title) for row in found}
    rows = []
    for number, key in touched.items():
        amount, title = before.get(number, (0, None))
        rows.append((number, *key, str(amount + change[key]), titles.get(key[1], title), revision))
    database.insert(connection, statistics, rows)


def since(connection: Connection, revision: int) -> list[Entry]:
    rows = connection.execute(select(statistics).where(statistics.c.revision > revision))
    return [Entry((row.kind, row.name, row.form), int(row.amount), row.title) for row in rows]


def drop_zeros(connection: Connection) -> None:
    """Forgets the codes that only deleted encounters had."""
    connection.execute(delete(statistics).where(statistics.c.amount == "0"))
