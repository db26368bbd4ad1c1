"""A design apart from its size, and the single changes that the default method tries on one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from bangforbuck.engine.counts import count
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.tuning.bench import Bench
from bangforbuck.engine.tuning.goal import Goal
from bangforbuck.engine.tuning.planning import usual_strength
from bangforbuck.engine.tuning.space import (
    MOST_EXTRA,
    STRENGTHS,
    STRIDED_FROM,
    Design,
    Problem,
    depths,
    fit,
    fit_somehow,
    spec_of,
)

WIDTH_FOR_FULL, WIDTH_FOR_DEPTH = 11, 7  # in the stem; narrower networks need the channels more
MOST_IN_HEAD = 0.35  # of the parameters, for a dense layer that reads the whole map
ALL_FULL = 99


@dataclass(frozen=True)
class Lead:
    design: Design  # without widths
    lean: int = 0  # from the usual strength of augmentation

    def but(self, **changes: object) -> "Lead":
        return Lead(replace(self.design, **changes), self.lean)

    def shaped(self, problem: Problem, size: int, limits: Goal) -> Design | None:
        """Small networks give up a large head, full convolutions and then depth, for channels."""
        design = replace(self.design, full=min(self.design.full, sum(depths(self.design, problem))))
        design = replace(design, fine=design.fine and design.side >= STRIDED_FROM)
        if design.head == "map":
            found = fit(design, problem, size, limits)
            counts = count(Graph(spec_of(found, problem))) if found else None
            if not counts or counts.layers[-1].parameters > MOST_IN_HEAD * counts.parameters:
                design = replace(design, head="mean")
        while design.full or design.extra:
            found = fit(design, problem, size, limits)
            if found and found.widths[0] >= (WIDTH_FOR_FULL if design.full else WIDTH_FOR_DEPTH):
                return found
            less = {"full": design.full - 1} if design.full else {"extra": design.extra - 1}
            design = replace(design, **less)
        return fit_somehow(design, problem, size, limits)

    def augmented(self, bench: Bench, design: Design, epochs: float) -> Design:
        strength = usual_strength(bench, design, epochs) + self.lean
        return replace(design, strength=max(0, min(len(STRENGTHS) - 1, strength)))


class Change(NamedTuple):
    make: Callable[[Lead, Problem], Lead]
    # The fall in a short trial's loss that is asked of a change that learns sooner, not better.
    # It is negative for one that gains more at small sizes than a scout can show.
    handicap: float = 0.0
    repeats: bool = False  # for as long as it helps


def _setting(**changes: object) -> Callable[[Lead, Problem], Lead]:
    return lambda lead, _: lead.but(**changes)


def _resized(by: int) -> Callable[[Lead, Problem], Lead]:
    def make(lead: Lead, problem: Problem) -> Lead:
        sides = problem.sides
        return lead.but(side=sides[max(0, min(len(sides) - 1, sides.index(lead.design.side) + by))])

    return make


def _leaning(by: int) -> Callable[[Lead, Problem], Lead]:
    return lambda lead, _: Lead(lead.design, lead.lean + by)


def _rate_times(factor: float) -> Callable[[Lead, Problem], Lead]:
    return lambda lead, _: lead.but(rate=round(lead.design.rate * factor, 5))


def _deeper(lead: Lead, _: Problem) -> Lead:
    return lead.but(extra=min(MOST_EXTRA, lead.design.extra + 2))


# The likeliest gains come first, since time may run out.
CHANGES = {
    "funnel": Change(_setting(funnel=True), -0.06),
    "full convolutions": Change(_setting(full=ALL_FULL)),
    "more pixels": Change(_resized(+1), repeats=True),
    "more augmenting": Change(_leaning(+1), repeats=True),
    "deeper": Change(_deeper, repeats=True),
    "finer stem": Change(_setting(fine=True)),
    "lower rate": Change(_rate_times(0.4), 0.03, repeats=True),
    "fewer pixels": Change(_resized(-1), 0.1, repeats=True),
    "dense head": Change(_setting(head="map", funnel=False), 0.1),  # another way to keep places
    "mirroring": Change(_setting(mirror=True)),
    "5×5 filters": Change(_setting(kernel=5)),
    "true colours": Change(_setting(recolour=False), 0.1),
    "higher rate": Change(_rate_times(2), 0.03),
    "silu": Change(_setting(activation="silu")),
    "less augmenting": Change(_leaning(-1), 0.15),
    "even widths": Change(_setting(taper=1.5)),
    "wide end": Change(_setting(taper=4.0)),
}
