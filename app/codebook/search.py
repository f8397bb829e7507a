"""Matching what a clinician has typed so far against codes and their titles."""

import re
import unicodedata
from collections.abc import Iterator

_WORD = re.compile(r"[^\W_]+")
_ACCENT = re.compile("[\u0300-\u036f]")
# What clinicians type, and the words of the titles that they mean.
_SHORTHAND = {
    "af": "atrial fibrillation", "afib": "atrial fibrillation", "aki": "acute kidney failure",
    "bmi": "body mass index", "bnp": "natriuretic peptide", "bp": "blood pressure", "bph": "prostat hyperplasia",
    "cad": "atheroscl coronary", "cancer": "malignant neoplasm", "chf": "heart failure", "ckd": "chronic kidney",
    "copd": "chronic obstruct", "cva": "cerebral infarction", "dka": "diabetes ketoacidosis", "dm": "diabetes",
    "dvt": "thrombosis deep", "esrd": "end stage renal", "gerd": "esophageal reflux", "hb": "hemoglobin",
    "hba1c": "a1c", "hf": "heart failure", "hr": "heart rate", "htn": "hypertensi", "mi": "myocardial infarction",
    "osa": "obstructive sleep apnea", "pe": "pulmonary embolism", "stroke": "cerebral infarction",
    "t1dm": "type 1 diabetes", "t2dm": "type 2 diabetes", "tia": "transient cerebral ischemi",
    "uti": "urinary tract infection", "wbc": "leukocytes",
}  # fmt: skip

Entry = tuple[str, str]  # a code, and the text in which it is looked for


def _words(text: str) -> list[str]:
    return _WORD.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text)).casefold())


def _spelling(code: str) -> str:
    return code.casefold().replace(".", "")


def entry(code: str, label: str) -> Entry:
    """A space stands before each word and each spelling of the code, so a prefix is found by one substring test."""
    spelt = _spelling(code)
    return code, f" {' '.join(_words(label))} {spelt} {spelt.partition(':')[2]}"


def _readings(typed: str) -> list[tuple[str, ...]]:
    """Each way to read the text, as the prefixes that must all be there, the longest first."""
    words = _words(typed)
    meant = " ".join(_SHORTHAND.get(word, word) for word in words).split()
    readings = filter(None, [meant, words, _spelling(typed).split()])
    prefixes = (sorted({f" {word}" for word in reading}, key=lambda word: (-len(word), word)) for reading in readings)
    return list(dict.fromkeys(map(tuple, prefixes)))


def matching(typed: str, entries: list[Entry]) -> Iterator[str]:
    """The codes that match, in the entries' order within each reading. One may come more than once."""
    for first, *rest in _readings(typed) if typed.strip() else [("",)]:
        yield from (code for code, text in entries if first in text and all(prefix in text for prefix in rest))
