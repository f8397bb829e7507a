"""Which typed texts are safe to store. A text that someone typed about a patient may hold a person's name.

No list has every name, so the test is the reverse: whether a word occurs in the shipped clinical tables.
"""

import re
from functools import cache, lru_cache
from itertools import compress

from ehr.terminology import shipped

_TABLES = (
    "icd10cm.csv.gz", "icd10cm_terms.tsv.gz", "icd9cm.csv.gz", "icd9proc.tsv.gz", "drug_names.tsv.gz", "analytes.txt",
    "capitals.txt", "diagnosis_names.txt", "procedure_names.txt", "words.txt",
)  # fmt: skip
# Words of the clinic that no classification uses.
_EVERYDAY = """
    advice again ago agree alaska alert always american annual answer appear asian available average bad believe better
    bit black catheterisation caucasian check checkup cloudy college colored colour coloured complain complaint concern
    consult consultation daily declined denies did diet disagree divorced doing employed english ever exam extubated
    fair feel fell felt few follow-up followup former get getting good got had has hawaiian hazy he her hers him his
    hispanic how hurt improved intubated islander issue just last latina latino left likely lot many married maybe me
    might moderately month morning mostly much my never next niggle none now often ongoing only overall pacific patient
    plan please pmh poor possible possibly postop preop probable probably query quite rarely reported resolved review
    routine scale score seen several she slight slightly smoker sometimes somewhat spanish stable started still straw
    strongly survey suspected their they think today total tummy unemployed unwell usually very visit vital was week
    weekly well what when why widowed worried worry worse worsening year yes yesterday you your
"""
# The tables have these common names in eponyms, or as words that a clinical text seldom needs.
_NAMES = """
    alexander ana andersen anderson angelica baker barrett becker bell berger bernard berry bill brady buchanan collins
    cox derrick diaz duffy edwards evans fisher forbes foster frank franklin gibson gilbert haas hailey hall harris
    heather hickman hicks hill hoffman hopkins hurst jones lamb larsen lawrence louis lutz marcus mark marsh miller
    robertson robin roman rose ross shea terrell thomas tim toni turner weaver weber wells williams
"""
# A possessive and a hyphen stay in their word, so that "Wilson's disease" does not make "Wilson" a clinical word.
_WORD = re.compile(r"[^\W\d_]+(?:['-][^\W\d_]+)*")
_EPONYM = re.compile(r"(?i)\b[\w'-]+ (?=(?:disease|syndrome|palsy|catheter|procedure|test|sign|scale|score|index)\b)")
_ABBREVIATION = re.compile(r".{1,2}|[b-df-hj-np-tv-xz]{3,5}")
_INFLECTED = re.compile(r"(?<=.{4})(?:s|ing)$")
_LONG_NUMBER = re.compile(r"\d{6}")


@cache
def _vocabulary() -> frozenset[str]:
    tokens = {token for text in (*map(shipped.text, _TABLES), _EVERYDAY) for token in text.lower().split()}
    return frozenset(_WORD.findall(" ".join(tokens))).difference(_NAMES.split())


def _is_known(word: str) -> bool:
    word = word.lower()
    forms = (word, _INFLECTED.sub("", word), re.sub(r"[ao]e", "e", word))  # the last is for British spelling
    if _ABBREVIATION.fullmatch(word) or not _vocabulary().isdisjoint(forms):
        return True
    return "-" in word and all(map(_is_known, word.split("-")))


def _words(text: str) -> list[str]:
    return _WORD.findall(_EPONYM.sub("", text[:500].replace("\u2019", "'")))


@lru_cache(maxsize=1 << 14)
def is_clinical(text: str) -> bool:
    """Whether every word is a clinical one. This is the test for free text, such as a problem that has no code.

    >>> is_clinical("Left knee pain, worse at night"), is_clinical("Turner syndrome"), is_clinical("bitten by jane")
    (True, True, False)
    """
    return not _LONG_NUMBER.search(text) and all(map(_is_known, _words(text)))


@lru_cache(maxsize=1 << 14)
def may_name_someone(text: str) -> bool:
    """Whether a word that is not clinical is written as a name is.

    This milder test is for the names of tests and drugs, and for answers. Most of those come from a site's own lists.

    >>> [may_name_someone(text) for text in ("Kreatinin", "Never Smoker", "Mary Brown", "Seen with Jane")]
    [False, False, True, True]
    """
    words = _words(text)
    capitals = [word[0].isupper() and (not word.isupper() or (text.isupper() and len(word) > 3)) for word in words]
    if not any(capitals[1:]):  # any text may start with a capital
        return False
    capitals[0] &= capitals[1]
    return not all(map(_is_known, compress(words, capitals)))
