"""The words of a title or of what a person has typed, spelt alike on both sides."""

import re
import unicodedata
from functools import cache, lru_cache

from ehr.terminology import shipped

_WORD = re.compile(r"[^\W_]+")
_IGNORED = re.compile("[\u0300-\u036f]|['\u2019]s\\b|['\u2019]")
_NUMBERED = re.compile(r"\b(type|stage|class|grade) ?(iv|v|i{1,3}|one|two|\d)\b")
_NUMBERS = {"i": "1", "ii": "2", "iii": "3", "iv": "4", "v": "5", "one": "1", "two": "2"}
# British spellings and plurals, in order. The result need not be a real word, since titles get the same treatment.
_ENDINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[ao]e(?=[a-rt-z]|s.)|(?<=rh)oe", "e"),
        (r"(?<=[a-z]{3})our", "or"),
        (r"(?<=[a-z]{3})is(?=ation|ed$)", "iz"),
        (r"leuco", "leuko"),
        (r"sulph", "sulf"),
        (r"(?<=[a-z]{3})ies$", "y"),
        (r"(?<=ss|sh)es$", ""),
        (r"(?<=[a-z]{2}[^sui\d])s$", ""),
        (r"(?<=[a-z]{2}[tb])re$", "er"),
    )
]
JOINING = frozenset(["a", "an", "and", "at", "by", "due", "for", "from", "in", "of", "on", "or", "the", "to", "with"])


@lru_cache(1 << 16)
def _spelt(word: str) -> str:
    if len(word) > 4:  # a shorter word may be an abbreviation, such as ARDS
        for pattern, replacement in _ENDINGS:
            word = pattern.sub(replacement, word)
    elif word in ("legs", "arms", "ribs", "eyes", "ears", "hips", "toes", "lips", "gums"):
        return word[:-1]
    return word


def words(text: str) -> list[str]:
    """
    >>> words("Crohn's ANAEMIAS, type II")
    ['crohn', 'anemia', 'type', '2']
    """
    plain = _IGNORED.sub("", unicodedata.normalize("NFKD", text).casefold())
    plain = _NUMBERED.sub(lambda found: f"{found[1]} {_NUMBERS.get(found[2], found[2])}", plain)
    return list(map(_spelt, _WORD.findall(plain)))


@cache
def synonyms() -> dict[str, list[str]]:
    groups = (words(line) for line, *_ in shipped.rows("words"))
    return {word: [other for other in group if other != word] for group in groups for word in group}
