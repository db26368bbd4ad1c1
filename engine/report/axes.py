"""Round ranges and ticks for a chart's axes."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from math import ceil, floor, log10

MOST_INTERVALS = 7


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: dict[float, str]
    logarithmic: bool = False

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        if self.logarithmic:
            return log10(value / self.low) / log10(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ending_at(self, high: float) -> "Axis":
        ticks = {tick: label for tick, label in self.ticks.items() if tick <= high * 1.001}
        return replace(self, high=high, ticks=ticks)


def linear_axis(title: str, values: Collection[float], percent: bool = False) -> Axis:
    """For values that are not negative. With `percent` they are fractions, and it ends by 100%."""
    low, high = min(values), max(values)
    if high - low <= max(high * 1e-4, 1e-12):
        low, high = low * 0.98, high * 1.02 if high > 1e-9 else 1.0
        high = min(high, 1.0) if percent else high
    rough = (high - low) / (MOST_INTERVALS - 1)
    power = 10.0 ** floor(log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    places = range(floor(low / step + 1e-9), ceil(high / step - 1e-9) + 1)
    ticks = [place * step for place in places]
    labels = {tick: f"{tick * 100:g}%" if percent else f"{tick:g}" for tick in ticks}
    return Axis(title, ticks[0], ticks[-1], labels)


def log_axis(title: str, counts: Collection[float]) -> Axis:
    """For counts of 1 or more."""
    margin = 1.6 if max(counts) > 4 * min(counts) else 3  # so that there are several ticks
    low, high = min(counts) / margin, max(counts) * margin
    factors = (1, 2, 5) if high / low < 1000 else (1,)
    ticks = [factor * 10**power for power in range(ceil(log10(high))) for factor in factors]
    labels = {float(tick): _short(tick) for tick in ticks if low <= tick <= high}
    return Axis(title, low, high, labels, logarithmic=True)


def _short(count: int) -> str:
    thousands = min((len(str(count)) - 1) // 3, 3)
    return f"{count // 1000**thousands}{['', 'k', 'M', 'G'][thousands]}"
