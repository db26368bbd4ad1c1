"""Lines, marks and labels as SVG. Importing a plotting library would take longer than a page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import Literal, NamedTuple

from markupsafe import Markup, escape

from bangforbuck.engine.report.axes import Axis
from bangforbuck.engine.report.text import visible

BLUE, ORANGE, GREY = "#3b76f0", "#e5801a", "#8792a2"  # each shows on white and on black
LETTER_WIDTH, LINE_HEIGHT = 7, 14  # at the font size of 12, a little over the usual
LEFT, RIGHT, TOP, BOTTOM = 52, 16, 50, 42
LONGEST_LABEL = 28
Place = tuple[float, float]


@dataclass(frozen=True)
class Style:
    name: str  # in the legend; without one it is left out
    colour: str
    shape: Literal["dot", "ring", "diamond"] = "dot"
    radius: float = 4


class _Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def meets(self, other: "_Box") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom


class Chart:
    """Text and rules take the colour of the page's text, so that they follow its theme."""

    def __init__(self, title: str, x: Axis, y: Axis, width: int, height: int) -> None:
        self._title, self._x, self._y, self._width, self._height = title, x, y, width, height
        self._plot = _Box(LEFT, TOP, width - RIGHT, height - BOTTOM)
        self._drawn: list[str] = []
        self._styles: dict[Style, None] = {}
        self._taken: list[_Box] = []

    def list_first(self, style: Style) -> None:
        """In the legend, which otherwise follows the order of drawing."""
        self._styles = {style: None} | self._styles

    def line(self, points: Iterable[Place], colour: str, width: float = 2) -> None:
        places = " ".join("{:.1f},{:.1f}".format(*self._place(point)) for point in points)
        stroke = {"stroke": colour, "stroke_width": width, "stroke_linejoin": "round"}
        self._drawn.append(_element("polyline", points=places, fill="none", **stroke))

    def stairs(self, points: Sequence[Place], colour: str) -> None:
        """Level from each point to the next, and from the last to the edge. Labels keep off it."""
        ends = [*(x for x, _ in points[1:]), self._x.high]
        corners = [
            at for (x, y), end in zip(points, ends, strict=False) for at in ((x, y), (end, y))
        ]
        self.line(corners, colour, 1.5)
        for (x0, y0), (x1, y1) in pairwise(map(self._place, corners)):
            self._taken.append(_Box(x0, min(y0, y1), x1, max(y0, y1)))

    def mark(self, point: Place, style: Style, tooltip: str) -> None:
        (x, y), reach = self._place(point), style.radius
        self._styles[style] = None
        self._taken.append(_Box(x - reach, y - reach, x + reach, y + reach))
        self._drawn.append(_symbol(x, y, style, _element("title", _escaped(tooltip))))

    def label(self, point: Place, text: str, faint: bool = False) -> None:
        """Write beside a point, unless every side of it is taken by marks and earlier labels."""
        text = text if len(text) <= LONGEST_LABEL else f"…{text[1 - LONGEST_LABEL :]}"
        (x, y), width = self._place(point), len(text) * LETTER_WIDTH
        beside = {"end": x - 8 - width, "start": x + 8, "middle": x - width / 2}
        for anchor, rise in (
            *(("end", 10), ("start", -10), ("middle", 15), ("start", 0), ("end", 0)),
            *(("middle", -15), ("start", 10), ("end", -10)),
        ):
            left, middle = beside[anchor], y - rise
            box = _Box(left, middle - LINE_HEIGHT / 2, left + width, middle + LINE_HEIGHT / 2)
            inside = box.left > LEFT and box.right < self._width and box.bottom < self._plot.bottom
            if inside and not any(map(box.meets, self._taken)):
                self._taken.append(box)
                at = {"end": box.right, "start": box.left, "middle": x}[anchor]
                opacity = 0.6 if faint else 1
                self._drawn.append(_text(text, at, middle + 4, text_anchor=anchor, opacity=opacity))
                return

    def svg(self) -> Markup:
        heading = _text(self._title, 0, 14, font_size=14, font_weight=600)
        return _svg(
            "".join([heading, *self._axes(), *self._legend(), *self._drawn]),
            self._width,
            self._height,
            role="img",
            aria_label=self._title,
        )

    def _place(self, point: Place) -> Place:
        left, top, right, bottom = self._plot
        across, up = self._x.share(point[0]), self._y.share(point[1])
        return left + across * (right - left), bottom - up * (bottom - top)

    def _axes(self) -> Iterable[str]:
        left, top, right, bottom = self._plot
        rule = {"stroke": "currentColor", "opacity": "0.12"}
        for tick, label in self._x.ticks.items():
            x, _ = self._place((tick, self._y.low))
            yield _element("line", x1=x, x2=x, y1=top, y2=bottom, **rule)
            yield _text(label, x, bottom + 17, text_anchor="middle", opacity=0.7)
        for tick, label in self._y.ticks.items():
            _, y = self._place((self._x.low, tick))
            yield _element("line", x1=left, x2=right, y1=y, y2=y, **rule)
            yield _text(label, left - 7, y + 4, text_anchor="end", opacity=0.7)
        yield _text(self._x.title, (left + right) / 2, bottom + 36, text_anchor="middle")

    def _legend(self) -> Iterable[str]:
        x = 0.0
        for style in filter(attrgetter("name"), self._styles):
            yield _symbol(x + style.radius + 1, 30, style)
            x += 2 * style.radius + 7
            yield _text(style.name, x, 34, opacity=0.7)
            x += len(style.name) * LETTER_WIDTH + 8


def sheet(charts: Sequence[Markup], width: int, height: int, columns: int) -> Markup:
    """Charts of one size as one picture, on white, since a file cannot follow a page's theme."""
    margin, rows = 16, max(1, -(-len(charts) // columns))
    whole = columns * (width + margin) + margin, rows * (height + margin) + margin
    parts = [_element("rect", width=whole[0], height=whole[1], rx=8, fill="white")]
    for number, chart in enumerate(charts):
        row, column = divmod(number, columns)
        x, y = margin + column * (width + margin), margin + row * (height + margin)
        parts.append(_element("g", chart, transform=f"translate({x} {y})"))
    return _svg("\n".join(parts), *whole, xmlns="http://www.w3.org/2000/svg", color="#1b2330")


def _svg(content: str, width: int, height: int, **attributes: object) -> Markup:
    size = {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
    font = {"font_family": "system-ui, sans-serif", "font_size": 12, "fill": "currentColor"}
    return Markup(_element("svg", content, **size, **font, **attributes))


def _symbol(x: float, y: float, style: Style, content: str = "") -> str:
    if style.shape == "diamond":
        reach = style.radius
        outline = f"M{x:.1f} {y - reach:.1f}l{reach} {reach} -{reach} {reach} -{reach} -{reach}z"
        return _element("path", content, d=outline, fill=style.colour)
    paint = {"fill": style.colour}
    if style.shape == "ring":
        paint |= {"fill_opacity": "0", "stroke": style.colour, "stroke_width": "1.5"}
    return _element("circle", content, cx=x, cy=y, r=style.radius, **paint)


def _text(text: str, x: float, y: float, **attributes: object) -> str:
    return _element("text", _escaped(text), x=x, y=y, **attributes)


def _element(tag: str, content: str = "", /, **attributes: object) -> str:
    """`content` is markup already."""
    listed = "".join(
        f' {name.replace("_", "-")}="{_attribute(value)}"' for name, value in attributes.items()
    )
    return f"<{tag}{listed}>{content}</{tag}>"


def _attribute(value: object) -> str:
    return _escaped(value) if isinstance(value, str) else f"{value:.5g}"


def _escaped(text: str) -> str:
    return str(escape(visible(text)))
