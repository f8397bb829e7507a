"""The geometry of the report's plots. The template turns it into SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from app.evaluation.comparison import BASELINES
from app.evaluation.events import HorizonReport
from app.evaluation.prediction import Calibration
from model.training import Epoch

LEFT, RIGHT, TOP, BOTTOM = 52, 380, 10, 240
_MIN_BIN = 10  # forecasts, below which a bin's observed share is noise

Points = Sequence[tuple[float, float]]


class Axis(NamedTuple):
    title: str
    ticks: list[tuple[float, str]]  # position and label


class Chart(NamedTuple):
    x: Axis
    y: Axis
    lines: dict[str, Points]


def ticks(low: float, high: float) -> list[float]:
    """About five round numbers that span the range.

    >>> ticks(0.03, 0.92), ticks(3, 3)
    ([0.0, 0.2, 0.4, 0.6, 0.8, 1.0], [3.0, 3.2])
    """
    span = high - low if high - low > 1e-9 * max(abs(high), 1) else 1
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= span)
    first = math.floor(low / step)
    return [round(n * step, 12) for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _chart(x_title: str, y_title: str, lines: Mapping[str, Points], including: Points = ()) -> Chart | None:
    points = [point for line in lines.values() for point in line]
    if not points:
        return None
    xs, ys = (ticks(min(values), max(values)) for values in zip(*points, *including, strict=True))

    def place(value: float, marks: list[float], start: int, end: int) -> float:
        return round(start + (end - start) * (value - marks[0]) / (marks[-1] - marks[0]), 1)

    return Chart(
        Axis(x_title, [(place(x, xs, LEFT, RIGHT), f"{x:g}") for x in xs]),
        Axis(y_title, [(place(y, ys, BOTTOM, TOP), f"{y:g}") for y in ys]),
        {name: [(place(x, xs, LEFT, RIGHT), place(y, ys, BOTTOM, TOP)) for x, y in own] for name, own in lines.items()},
    )


def precision_recall(curves: Mapping[str, Sequence[Mapping[str, float]]]) -> Chart | None:
    lines = {
        BASELINES[method].title if method in BASELINES else "Model": [(p["recall"], p["precision"]) for p in curve]
        for method, curve in curves.items()
    }
    return _chart("Recall", "Precision", lines, [(0, 0)])


def calibration(levels: Mapping[str, Calibration]) -> Chart | None:
    lines = {
        level.capitalize(): [(b["predicted"], b["observed"]) for b in own["bins"] if b["n"] >= _MIN_BIN]
        for level, own in levels.items()
    }
    return _chart("Stated probability", "Share that came true", lines | {"Ideal": [(0, 0), (1, 1)]})


def risk_calibration(horizons: Sequence[HorizonReport]) -> Chart | None:
    """The page has line styles for three horizons."""
    return calibration(
        {f"{at['days']:,} days": {"error": at["calibration_error"], "bins": at["calibration"]} for at in horizons[:3]}
    )


def training(curve: Sequence[Epoch]) -> Chart | None:
    lines = {
        "Validation": [(epoch["epoch"], epoch["validation"]) for epoch in curve],
        "Training": [(epoch["epoch"], epoch["train"]) for epoch in curve],
    }
    return _chart("Epoch", "Loss", lines, [(x, lines["Training"][0][1]) for x in (0, 5) if curve])
