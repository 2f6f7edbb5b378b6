"""Lays out a line chart for chart.html. Places are percentages, so the chart takes any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

Point = tuple[float, float]
_MOST_STEPS = 5  # between the ticks of an axis


@dataclass(frozen=True)
class Line:
    points: Sequence[Point]
    colour: str
    width: float = 2
    opacity: float = 1
    dashes: str = ""  # as SVG's stroke-dasharray
    has_dots: bool = False


class Tick(NamedTuple):
    value: float
    label: str


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[Tick]

    def place(self, value: float) -> float:
        """Returns how far along the axis a value lies, from 0 to 100."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


@dataclass(frozen=True)
class Chart:
    title: str
    lines: Sequence[Line]
    x: Axis
    y: Axis

    def places(self, line: Line) -> list[str]:
        """Returns the line's points as SVG coordinates, whose origin is at the top left."""
        return [f"{self.x.place(x):g},{100 - self.y.place(y):g}" for x, y in line.points]


def round_axis(values: Sequence[float], least_step: float = 0.0, unit: str = "") -> Axis:
    """Returns an axis that holds the values, with ticks at round numbers."""
    low, high = min(values), max(values)
    if math.isclose(low, high):
        low, high = min(low, 0), max(high, 0)
    rough_step = max((high - low or 1) / _MOST_STEPS, least_step)
    power = 10 ** math.floor(math.log10(rough_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough_step)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    ticks = [Tick(n * step, _label(n * step) + unit) for n in range(first, last + 1)]
    return Axis(first * step, last * step, ticks)


def _label(value: float) -> str:
    return f"{value:g}".replace("e+0", "e").replace("e+", "e")
