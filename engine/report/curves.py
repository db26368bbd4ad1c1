"""Loss, accuracy and learning rate over a run."""

from collections.abc import Sequence

from markupsafe import Markup

from bangforbuck.engine.report.axes import linear_axis
from bangforbuck.engine.report.chart import BLUE, GREY, ORANGE, Chart, Style
from bangforbuck.engine.result import Point, Training

TRAINING = Style("training", BLUE, radius=2.5)
VALIDATION = Style("validation", ORANGE, radius=2.5)
RATE = Style("", BLUE, radius=2.5)
KEPT = Style("kept", GREY, "ring", radius=5)
MOST_POINTS = 400  # about one a pixel
MOST_MARKS = 40
WIDTH, HEIGHT = 370, 280


def curves(training: Training, imbalanced: bool) -> list[Markup]:
    if not (history := training.history):
        return []
    kept = [point for point in history[:-1] if point.step == training.kept_step]
    thinned = history[:: -(len(history) // -MOST_POINTS)]
    points = sorted({p.step: p for p in [*thinned, *kept, history[-1]]}.values(), key=_epoch)
    accuracy = "Accuracy (balanced, on validation)" if imbalanced else "Accuracy"
    return [
        _plot("Loss", {TRAINING: "train_loss", VALIDATION: "val_loss"}, points, kept),
        _plot(
            accuracy, {TRAINING: "train_accuracy", VALIDATION: "val_accuracy"}, points, kept, True
        ),
        _plot("Learning rate", {RATE: "rate"}, points, []),
    ]


def _epoch(point: Point) -> float:
    return point.epoch


def _plot(
    title: str,
    fields: dict[Style, str],
    points: Sequence[Point],
    kept: Sequence[Point],
    percent: bool = False,
) -> Markup:
    lines = {
        style: [(point.epoch, getattr(point, field)) for point in points]
        for style, field in fields.items()
        if all(getattr(point, field) is not None for point in points)
    }
    values = [value for line in lines.values() for _, value in line]
    x = linear_axis("Epoch", [0, points[-1].epoch]).ending_at(points[-1].epoch or 1)
    y = linear_axis("", values if percent else [0, *values], percent)
    chart = Chart(title, x, y, WIDTH, HEIGHT)
    for style, line in lines.items():
        chart.line(line, style.colour)
        for epoch, value in line if len(line) <= MOST_MARKS else line[-1:]:
            figure = f"{value:.2%}" if percent else f"{value:.4g}"
            chart.mark((epoch, value), style, f"{figure} at epoch {epoch:.4g}")
    for point in kept if VALIDATION in lines else ():
        place = point.epoch, getattr(point, fields[VALIDATION])
        chart.mark(place, KEPT, f"The weights of step {point.step:,} were saved and scored")
    return chart.svg()
