"""Words for a code, an observation or an outcome, so that a person is not shown a bare code."""

import re
from collections.abc import Sequence

_OUTCOMES = {
    "died": "Died",
    "length_of_stay_days": "Length of stay, days",
    "readmitted_30d": "Readmitted within 30 days",
}
_MEMBERS_NAMED = 3


def spelt_out(name: str) -> str:
    """A name that is made of words, as words. Any other keeps its system, without which it would mean nothing.

    >>> spelt_out("history:heart-failure"), spelt_out("icu_days"), spelt_out("cpt:93306")
    ('Heart failure', 'Icu days', 'CPT 93306')
    """
    system, _, value = name.partition(":") if ":" in name else ("", "", name)
    if system and value.startswith("*"):
        return f"All {system.upper()} codes"
    if system and not re.search(r"[a-z]{2}|[^\W\d_]{4}|[^\x00-\x7f]", value):
        return f"{system.upper()} {value}".strip()
    words = re.sub(r"[_-]+", " ", value).strip()
    return _OUTCOMES.get(name) or words[:1].upper() + words[1:] or name


def by_members(titles: Sequence[str]) -> str:
    """A drug class that has no title, named after its stored drugs, the commonest first.

    >>> by_members(["Heparin", "Enoxaparin"])
    'Heparin / Enoxaparin'
    """
    distinct = list(dict.fromkeys(titles))
    return " / ".join(distinct[:_MEMBERS_NAMED]) + (" and others" if len(distinct) > _MEMBERS_NAMED else "")
