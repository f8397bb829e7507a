"""Words for a code, an observation or an outcome, so that a person is not shown a bare code."""

import re
from functools import cache

from ehr.terminology import shipped

_LOWER_CASE = {
    "s",
    "w",
    "vs",
    "mg",
    "kg",
    "cm",
    "mm",
    "ml",
    "dl",
    "lb",
    "lbs",
    "pct",
    "30d",
    "90d",
    "24h",
    "2nd",
    "3rd",
}
_OUTCOMES = {
    "died": "Died during the encounter",
    "length_of_stay_days": "Length of stay, days",
    "readmitted_30d": "Readmitted within 30 days",
}
_ABBREVIATION = re.compile(r"[b-df-hj-np-tv-xz\d]{2,}|i{2,3}|vi{1,3}|[b-z]\d*")


@cache
def _capitals() -> dict[str, str]:
    return {word.lower(): word for line, *_ in shipped.rows("capitals") for word in line.split()}


def _capitalized(text: str) -> str:
    """A first capital, and those of abbreviations. A word that already has a capital is left as it is."""

    def word(found: re.Match[str]) -> str:
        own = found[0]
        if not own.islower():
            return own
        if own in _capitals():
            return _capitals()[own]
        lettered = own == "a" and text[: found.start()].lower().endswith(("vitamin ", "hepatitis ", "type "))
        if lettered or (_ABBREVIATION.fullmatch(own) and own not in _LOWER_CASE):
            return own.upper()
        return own if found.start() else own.capitalize()

    return re.sub(r"[^\W_]+", word, text)


def spelt_out(name: str) -> str:
    """A name that is made of words, as words. Any other keeps its system, without which it would mean nothing.

    >>> spelt_out("history:heart-failure"), spelt_out("icu_days"), spelt_out("cpt:93306")
    ('Heart failure', 'ICU days', 'CPT 93306')
    """
    system, _, value = name.partition(":") if ":" in name else ("", "", name)
    if system and value.startswith("*"):
        return f"All {system.upper()} codes"
    if system and not re.search(r"[a-z]{2}|[^\W\d_]{4}|[^\x00-\x7f]", value) and value.lower() not in _capitals():
        return f"{system.upper()} {value}".strip()
    words = re.sub(r"[_-]+", " ", value).strip()
    return _OUTCOMES.get(name) or _capitalized(words) or name
