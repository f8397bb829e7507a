"""The Markdown of a card's detail, and its figures as words."""

import re
from collections.abc import Iterable, Sequence
from decimal import ROUND_HALF_UP, Decimal

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)


def text(given: str) -> str:
    """Escapes text so that it stays text, anywhere in a line but at its start."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(given.split()))


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(text, cells))} |" for cells in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *lines]) if lines else ""


def percent(share: float) -> str:
    """Halves are rounded up, as on the page.

    >>> [percent(share) for share in (0, 0.001, 0.125, 0.145, 0.999, 1)]
    ['0%', '<1%', '13%', '15%', '>99%', '100%']
    """
    rounded = (Decimal(str(share)) * 100).to_integral_value(ROUND_HALF_UP)
    return "<1%" if share and not rounded else ">99%" if share < 1 and rounded == 100 else f"{int(rounded)}%"


def amount(value: float) -> str:
    """For a figure that has been rounded already.

    >>> amount(4.0), amount(12500.0), amount(0.25)
    ('4', '12,500', '0.25')
    """
    return f"{value:,.12g}"


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"
