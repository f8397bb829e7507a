"""The results and drugs that a large table's cells name, or the cause for which a row is left out."""

from collections.abc import Sequence

import polars as pl

from ehr.readers.answers import PERSONAL, UNANSWERED, is_personal, is_unanswered
from ehr.readers.free_text import may_name_someone
from ehr.readers.numbers import number
from ehr.readers.reading import Reading
from ehr.readers.rows import LeftOut
from ehr.terminology.drugs import is_flush

NO_VALUE = "results with no value"
VALUE = {"number": pl.Float64, "text": pl.String}


def bounded(name: str) -> pl.Expr:
    """Whether a text is a limit, such as `<0.01`, and so says more than the number beside it."""
    text = pl.col(name).cast(pl.String)
    return text.str.starts_with("<") | text.str.starts_with(">")


def result_in(text: str) -> tuple[float | None, str | None]:
    """The number or the answer that a text holds, as the columns of `VALUE`."""
    if not text:
        raise LeftOut(NO_VALUE)
    if is_unanswered(text):
        raise LeftOut(UNANSWERED)
    if is_personal(text) or may_name_someone(text):
        raise LeftOut(PERSONAL)
    value = number(text)
    return (None, text) if value is None else (float(value), None)


def drug_code(reading: Reading, codes: Sequence[str | None], name: str | None) -> str:
    if code := reading.drug(codes, name):
        return code
    raise LeftOut("flushes and diluents" if name and is_flush(name) else "drugs with no name or code")
