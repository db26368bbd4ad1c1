"""The networks and recipes that a search chooses among. It imports neither torch nor numpy."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from bangforbuck.engine.counts import count
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.layers.base import Layer
from bangforbuck.engine.layers.elementwise import Add
from bangforbuck.engine.layers.filters import Conv, Dense, Depthwise
from bangforbuck.engine.layers.pooling import GlobalPool, MaxPool
from bangforbuck.engine.spec import MAX_STEPS, Augment, Input, Recipe, Spec
from bangforbuck.engine.tuning.goal import Cost, Goal
from bangforbuck.kernels.geometry import Activation

SIDES = (8, 12, 16, 24, 32, 48, 64, 96, 128)
STRIDED_FROM = 20  # pixels a side; smaller images have no detail to spare
LAST_MAP = 5  # pixels a side, at most
FUNNEL_STRIDED_FROM, FUNNEL_SPARE = (
    8,
    2,
)  # pixels a side; and those beyond a filter, to drop padding
LEAST_WIDTH, WORKABLE_WIDTH, MOST_WIDTH = 2, 3, 1024
MOST_EXTRA = 6
LEAST_STEPS = 1500  # that are always worth taking, however few the images
TAPS = "-taps"  # ends the name of the depthwise half of a separable convolution
STRENGTHS = (
    Augment(),
    Augment(shift=0.06),
    Augment(shift=0.07, rotate=8, zoom=0.1, shear=0.05, brightness=0.08, contrast=0.12),
    Augment(shift=0.1, rotate=15, zoom=0.15, shear=0.1, brightness=0.15, contrast=0.25),
    Augment(shift=0.12, rotate=20, zoom=0.2, shear=0.15, brightness=0.2, contrast=0.35, cutout=0.2),
    Augment(
        shift=0.15, rotate=25, zoom=0.3, shear=0.2, brightness=0.25, contrast=0.45, cutout=0.35,
        mixup=0.3,
    ),
)  # fmt: skip


class Problem(Struct, frozen=True, kw_only=True):
    """All that a method knows of the data."""

    size: tuple[int, int]  # the median height and width
    channels: int
    classes: int
    images: int  # for training

    @property
    def sides(self) -> list[int]:
        """The resolutions on offer, as the side of a square of the same area."""
        native = min(SIDES[-1], math.ceil(math.sqrt(math.prod(self.size))))
        return [*(side for side in SIDES if side < 0.85 * native), native]

    def input(self, side: int) -> Input:
        scale = min(1, side / math.sqrt(math.prod(self.size)))
        height, width = (max(1, min(SIDES[-1], round(each * scale))) for each in self.size)
        return Input(height=height, width=width, channels=1 if self.channels == 1 else 3)


class Design(Struct, frozen=True, kw_only=True):
    """A 3×3 stem, then stages of blocks with a max-pool between them, then one dense layer."""

    side: int
    fine: bool = False  # the stem reads every pixel and then pools, instead of striding
    # Shrink the map by strides and by leaving out padding, and weigh each of its last pixels.
    # It keeps where things are, which suits centred objects, and takes half the time.
    funnel: bool = False
    extra: int = 0  # residual blocks, beyond each stage's first block
    full: int = 0  # how many of the first blocks are full convolutions, and not separable
    kernel: int = 3  # of separable blocks
    taper: float = 2.5  # the last width over the first
    activation: Activation = "relu"
    head: Literal["mean", "map"] = "mean"  # what the dense layer reads
    widths: tuple[int, ...] = ()  # of the stem and each stage; `fit` sets them
    strength: int = 0  # of augmentation, as a place in STRENGTHS
    recolour: bool = True
    mirror: bool = False
    flip: bool = False
    turn: bool = False  # by any angle
    rate: float = 0.05


@lru_cache(4096)
def cost_of(spec: Spec) -> Cost:
    counts = count(Graph(spec))
    return Cost(counts.parameters, counts.macs_per_prediction, counts.peak_activations)


def most_steps(problem: Problem, epochs: float, batch: int) -> int:
    return min(MAX_STEPS, max(LEAST_STEPS, round(epochs * problem.images / batch)))


def depths(design: Design, problem: Problem) -> list[int]:
    """The blocks of each stage."""
    height, width = problem.input(design.side).size
    if _halves_at_once(design, problem):
        height, width = height // 2, width // 2
    blocks = [1]
    while min(height, width) >= 2 and (height * width > LAST_MAP**2 or len(blocks) == 1):
        height, width = height // 2, width // 2
        blocks.append(1)
    for number in range(design.extra):  # in the last two stages, where they cost the least time
        blocks[max(-len(blocks), number % 2 - 2)] += 1
    return blocks


def spec_of(design: Design, problem: Problem, recipe: Recipe | None = None) -> Spec:
    return Spec(
        classes=problem.classes,
        layers=tuple(_layers(design, problem)),
        input=problem.input(design.side),
        train=recipe or Recipe(),
        augment=_augment(design),
    )


@lru_cache(4096)
def fit(design: Design, problem: Problem, parameters: int, goal: Goal) -> Design | None:
    """The widest such network within `parameters` and the goal's limits, if there is one."""
    stages = len(depths(design, problem))
    profile = [design.taper ** (place / stages) for place in range(stages + 1)]

    def allowed(widths: list[int]) -> bool:
        try:
            cost = cost_of(spec_of(replace(design, widths=tuple(widths)), problem))
        except UserError:  # past the engine's own limits
            return False
        return cost.parameters <= parameters and goal.allows(cost)

    widths, scale, most = [LEAST_WIDTH] * len(profile), 0.0, float(MOST_WIDTH)
    if not allowed(widths):
        return None
    # Memory limits the first layers soonest, so the later ones take up what is left.
    least_step = 1 / design.taper
    for first in range(len(widths)):
        step, rising = least_step if first else math.sqrt(min(parameters, 10**6)) / 8 + 1, True
        while step >= least_step:
            later = [max(LEAST_WIDTH, round((scale + step) * share)) for share in profile[first:]]
            if scale + step <= most and allowed(widths[:first] + later):
                widths[first:], scale = later, scale + step
            else:
                rising = False
            step *= 2 if rising else 0.5
        most = min(most, 3 * scale + 1)
    return replace(design, widths=tuple(widths))


def fit_somehow(design: Design, problem: Problem, parameters: int, goal: Goal) -> Design | None:
    """As `fit`, but giving up depth and then resolution until the layers have some width."""
    fitting = []
    for simpler in _simplifications(design, problem):
        if found := fit(simpler, problem, parameters, goal):
            if min(found.widths) >= WORKABLE_WIDTH:
                return found
            fitting.append(found)
    return max(fitting, key=lambda found: min(found.widths), default=None)


def least_cost(problem: Problem, side: int) -> Cost:
    plain = Design(side=side)
    widths = (LEAST_WIDTH,) * (len(depths(plain, problem)) + 1)
    return cost_of(spec_of(replace(plain, widths=widths), problem))


def check_goal(problem: Problem, goal: Goal) -> None:
    if not goal.allows(cost := least_cost(problem, problem.sides[0])):
        refuse_limits(cost, goal, "the smallest")


def refuse_limits(cost: Cost, goal: Goal, which: str) -> None:
    limits = " and ".join(f"{option} {limit}" for option, limit in goal.limits.items())
    raise UserError(
        f"{limits} cannot be met: {which} network for this data has {cost.parameters:,} "
        f"parameters, {cost.macs:,} multiply-accumulates and {cost.ram:,} bytes of activations; "
        "raise the limit"
    )


def _simplifications(design: Design, problem: Problem) -> Iterator[Design]:
    yield design
    plain = replace(design, fine=False, extra=0, full=0, kernel=3, head="mean")
    for side in reversed(problem.sides):
        if side <= design.side:
            yield replace(plain, side=side)


def _halves_at_once(design: Design, problem: Problem) -> bool:
    return design.side >= STRIDED_FROM and min(problem.input(design.side).size) >= 2


def _layers(design: Design, problem: Problem) -> Iterator[Layer]:
    """Names follow the place in the network, so that relatives can inherit each other's weights."""
    activation, halves = design.activation, _halves_at_once(design, problem)
    side = min(problem.input(design.side).size)  # of the map, which only a funnel needs to follow

    def window(size: int, stride: int = 1, may_shrink: bool = True) -> dict[str, Any]:
        nonlocal side
        shrinks = design.funnel and may_shrink and side >= size + FUNNEL_SPARE
        side = (side - (size if shrinks else 1)) // stride + 1
        return {"size": size, "stride": stride, "padding": 0 if shrinks else "same"}

    yield Conv(
        name="stem", filters=design.widths[0], norm="batch", activation=activation,
        **window(3, 2 if halves and not design.fine else 1),
    )  # fmt: skip
    if halves and design.fine:
        side //= 2
        yield MaxPool()
    blocks, last = 0, ""
    for stage, (depth, width) in enumerate(
        zip(depths(design, problem), design.widths[1:], strict=True), 1
    ):
        if stage > 1 and not design.funnel:
            yield MaxPool()
        for place in range(depth):
            name, separable = f"block{stage}{'abcdefgh'[place]}", blocks >= design.full
            strides = design.funnel and stage > 1 and not place and side >= FUNNEL_STRIDED_FROM
            taps = window(design.kernel if separable else 3, 1 + strides, may_shrink=not place)
            if separable:
                yield Depthwise(name=name + TAPS, bias=False, **taps)
            yield Conv(
                name=name, filters=width, norm="batch", activation="none" if place else activation,
                **({"size": 1} if separable else taps),
            )  # fmt: skip
            if place:
                yield Add(name=f"{name}-sum", skip=last, activation=activation)
            blocks, last = blocks + 1, f"{name}-sum" if place else name
    if design.funnel and design.head == "mean":
        yield Depthwise(name="head" + TAPS, size=side, bias=False)
    if design.head == "mean":
        yield GlobalPool()
    yield Dense(name="head", units="classes")


def _augment(design: Design) -> Augment:
    augment = replace(STRENGTHS[design.strength], mirror=design.mirror, flip=design.flip)
    if design.turn and augment.rotate:
        augment = replace(augment, rotate=180)
    return augment if design.recolour else replace(augment, brightness=0, contrast=0)
