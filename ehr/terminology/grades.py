"""Dipstick grades, as ordered values."""

import unicodedata

_SPELLINGS = {
    0.0: "neg neg. negative - (-) \u2212 nil absent",
    0.5: "trace traces tr tr. ± +- +/- -/+ (+) (±) (+-)",
    **{float(n): f"{n}+ +{n} {'+' * n} ({n}+)" for n in range(1, 5)},
}
_GRADES = {text: value for value, texts in _SPELLINGS.items() for text in texts.split()}


def grade(text: str) -> float | None:
    """0 for `neg`, 0.5 for `trace`, 1 to 4 for `1+` to `4+` or `+` to `++++`, and None for any other text."""
    return _GRADES.get("".join(unicodedata.normalize("NFKC", text).lower().split()))
