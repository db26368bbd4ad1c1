"""What a method orders, and what comes of it. It imports neither torch nor numpy."""

from typing import Literal

from msgspec import Struct

from bangforbuck.engine.result import Point
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.tuning.goal import Cost
from bangforbuck.engine.tuning.space import Design

Status = Literal["waiting", "done", "diverged", "out of memory", "crashed", "lost", "out of time"]
Symmetry = Literal["mirror", "flip", "turn"]


class Order(Struct, frozen=True, kw_only=True, omit_defaults=True):
    purpose: str
    spec: Spec  # its `train.steps`, if any, is the most that are worth taking
    seconds: float
    design: Design | None = None
    parent: int | None = None  # the trial whose weights it starts from
    find_rate: bool = False
    find_symmetries: bool = False


class Validation(Struct, frozen=True, kw_only=True):
    """On imbalanced data every class weighs the same in all of these."""

    accuracy: float
    score: float  # the accuracy, with a close call counted as partly right and partly wrong
    loss: float  # at the best temperature
    worst_recall: float
    images: int
    seconds: float
    symmetries: tuple[Symmetry, ...] = ()


class Trial(Struct, kw_only=True, omit_defaults=True, eq=False):
    number: int
    order: Order
    cost: Cost
    status: Status = "waiting"
    cause: str = ""  # of a failure
    worker: str = ""
    losses: int = 0  # how often its worker died
    steps: int = 0
    seconds: float = 0.0
    ended: float = 0.0  # seconds into the search
    rate: float = 0.0
    min_rate: float = 0.0
    history: tuple[Point, ...] = ()
    validation: Validation | None = None

    @property
    def found(self) -> Validation:
        assert self.validation
        return self.validation

    @property
    def design(self) -> Design:
        assert self.order.design
        return self.order.design

    @property
    def spec(self) -> Spec:
        """As it was trained."""
        return self.order.spec.with_recipe(
            steps=self.steps,
            epochs=float(f"{self.history[-1].epoch:.3g}"),
            rate=self.rate,
            min_rate=self.min_rate,
        )
