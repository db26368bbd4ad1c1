"""The plot of accuracy against log parameters, with its Pareto frontier."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from markupsafe import Markup

from bangforbuck.engine.report.axes import linear_axis, log_axis
from bangforbuck.engine.report.chart import BLUE, GREY, ORANGE, Chart, Place, Style

FRONTIER = Style("Pareto frontier", BLUE, radius=4.5)
DOMINATED = Style("others", GREY, radius=3)
CHOSEN = Style("chosen", ORANGE, "ring", radius=8)
MOST_LABELS = 40


class Sized(Protocol):
    @property
    def parameters(self) -> int: ...
    @property
    def accuracy(self) -> float: ...


@dataclass(frozen=True)
class Dot:
    name: str
    parameters: int
    accuracy: float
    interval: tuple[float, float] | None = None
    chosen: bool = False
    quoted: Style | None = None  # for a figure from elsewhere, which takes no part in the frontier

    @property
    def place(self) -> Place:
        return self.parameters, self.accuracy

    @property
    def tooltip(self) -> str:
        return f"{self.name}: {self.accuracy:.2%} with {self.parameters:,} parameters"


def pareto[AnySized: Sized](models: Iterable[AnySized]) -> list[AnySized]:
    """From the smallest up, those that no other matches in one respect and beats in the other."""
    front: list[AnySized] = []
    for model in sorted(models, key=lambda model: (model.parameters, -model.accuracy)):
        last = front[-1] if front else model
        tied = (model.parameters, model.accuracy) == (last.parameters, last.accuracy)
        if tied or model.accuracy > last.accuracy:
            front.append(model)
    return front


def frontier_plot(
    dots: Sequence[Dot], title: str = "Test accuracy", width: int = 1100, height: int = 400
) -> Markup:
    """Inline SVG, for one dot or more. Names are written where there is room, and on hovering."""
    front = pareto(dot for dot in dots if not dot.quoted)
    accuracies = [dot.accuracy for dot in dots] + [y for dot in front for y in dot.interval or ()]
    x = log_axis("Parameters", [dot.parameters for dot in dots])
    chart = Chart(title, x, linear_axis("", accuracies, percent=True), width, height)

    chart.list_first(FRONTIER)
    chart.stairs([dot.place for dot in front], BLUE)  # nothing was measured between two models
    on_front = set(front)
    others = [dot for dot in dots if dot not in on_front]
    others.sort(key=lambda dot: dot.quoted is not None)
    for dot in others:
        chart.mark(dot.place, dot.quoted or DOMINATED, dot.tooltip)
    for dot in front:
        if dot.interval:
            chart.line([(dot.parameters, y) for y in dot.interval], BLUE, 1)
        chart.mark(dot.place, FRONTIER, dot.tooltip)
    chosen = [dot for dot in dots if dot.chosen]
    for dot in chosen:
        chart.mark(dot.place, CHOSEN, dot.tooltip)
    named = [*chosen, *front, *(others if len(dots) <= MOST_LABELS else ())]
    for dot in list(dict.fromkeys(named))[:MOST_LABELS]:
        chart.label(dot.place, dot.name.rpartition("/")[2], faint=dot.quoted is not None)
    return chart.svg()
