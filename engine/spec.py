"""model.toml as typed data: a network, its input, its training recipe and its source."""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from bangforbuck.engine.layers import LAYER_TYPES
from bangforbuck.engine.layers.base import Amount, Layer, Positive, Shape, Share, Side, Table

FORMAT = 1
MAX_LAYERS = 1000
MAX_STEPS = 2**24  # the largest count that an fp32 control holds exactly

if TYPE_CHECKING:
    AnyLayer = Layer
else:
    AnyLayer = reduce(operator.or_, LAYER_TYPES.values())

Fraction = Annotated[float, Meta(ge=0, le=1)]


class Reported(Table, frozen=True, kw_only=True):
    dataset: str
    accuracy: Fraction
    note: str = ""


class Source(Table, frozen=True, kw_only=True):
    title: str = ""
    url: str = ""
    reported: Reported | None = None
    assumptions: tuple[str, ...] = ()


class Input(Table, frozen=True, kw_only=True):
    height: Side
    width: Side
    channels: Literal[1, 3] = 3
    keep_channels: bool = False  # convert the data to `channels`, instead of following the data
    subtract: Literal["channel-mean", "mean-image", "nothing"] = "channel-mean"
    divide: Literal["std"] | Positive = "std"
    crop: Side | None = None  # the side of the square that the network sees
    views: Literal["centre", "nine", "ten"] = "centre"  # the crops that a prediction averages

    def __post_init__(self) -> None:
        if self.crop and self.crop > min(self.height, self.width):
            raise ValueError(f"crop {self.crop} is larger than the image; make it smaller")
        if self.views != "centre" and not self.crop:
            raise ValueError(f"views = '{self.views}' needs a crop; set one, or remove views")

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def seen(self) -> Shape:
        """What the first layer is given."""
        return Shape(self.crop or self.height, self.crop or self.width, self.channels)

    @property
    def margin(self) -> tuple[int, int]:
        return self.height - self.seen.height, self.width - self.seen.width

    def crops(self, views: str | None = None) -> list[tuple[int, int, bool]]:
        """The top, left and mirroring of each crop of a prediction."""
        rows, columns = ((0, margin // 2, margin) for margin in self.margin)
        if (views or self.views) == "centre":
            return [(rows[1], columns[1], False)]
        grid = [(top, left) for top in rows for left in columns]
        if self.views == "nine":
            return [(top, left, False) for top, left in grid]
        return [(top, left, mirrored) for top, left in grid[::2] for mirrored in (False, True)]


class Augment(Table, frozen=True, kw_only=True):
    """Amounts are the most that is drawn, either way."""

    mirror: bool = False
    flip: bool = False  # top to bottom
    crop_step: Side = 1  # training crops start at multiples of this
    every_view: bool = False  # an epoch shows each image at every crop and mirroring
    shift: Share = 0.0  # of the side
    rotate: Annotated[float, Meta(ge=0, le=180)] = 0.0  # degrees
    shear: Share = 0.0
    zoom: Share = 0.0
    brightness: Share = 0.0  # of the full range
    contrast: Share = 0.0
    cutout: Share = 0.0  # the side of a blanked square, as a share of the image's
    mixup: Annotated[float, Meta(ge=0, le=100)] = 0.0  # the Beta distribution's alpha


class Recipe(Table, frozen=True, kw_only=True):
    data: str = ""
    val: Share = 0.15  # the shares drawn, where the data has no such split
    test: Annotated[float, Meta(gt=0, lt=1)] = 0.15
    epochs: Positive = 20.0
    steps: Annotated[int, Meta(ge=1, le=MAX_STEPS)] | None = None  # fit all the epochs into these
    batch: Annotated[int, Meta(ge=1, le=16_384)] = 64
    init: Literal["uniform", "he", "xavier"] | Positive = "uniform"  # a number is a Gaussian's σ
    optimizer: Literal["sgd", "adam", "adamw", "muon"] = "adamw"
    rate: Positive = 0.003
    bias_rate: Amount = 1.0  # times `rate`
    momentum: Share = 0.9
    beta2: Share = 0.999
    decay: Amount = 0.0  # of filters; never of biases, gains or slopes
    schedule: Literal["cosine", "linear", "constant", "steps", "plateau", "cyclic"] = "cosine"
    warmup: Share = 0.0  # of the run
    drops: tuple[Positive, ...] = ()  # the epochs at which "steps" multiplies by `factor`
    factor: Annotated[float, Meta(gt=0, le=1)] = 0.1  # also on a plateau, and to each cycle's peak
    patience: Positive = 10.0  # the epochs without a lower validation loss that make a plateau
    cycles: Annotated[int, Meta(ge=1, le=10_000)] = 1
    min_rate: Amount = 0.0
    smoothing: Share = 0.0
    average: Share = 0.0  # keep a moving average of the weights over about this share of the run
    balance: bool = True  # on imbalanced data, show every class equally often
    validate_every: Positive = 1.0  # epochs
    keep: Literal["last", "best"] = "last"  # best by validation accuracy

    def __post_init__(self) -> None:
        if self.val + self.test >= 1:
            raise ValueError("val and test leave nothing to train on; make their sum less than 1")
        if (self.schedule == "steps") != bool(self.drops):
            raise ValueError("schedule = 'steps' and drops go together; give both or neither")
        if self.drops and max(self.drops) >= self.epochs:
            raise ValueError(
                "a drop comes after the last epoch; move it, or shorten the run with --epochs"
            )
        if self.min_rate > self.rate:
            raise ValueError("min_rate is above rate; lower it")


class Spec(Table, frozen=True, kw_only=True):
    format: int = FORMAT
    description: str = ""
    classes: Annotated[int, Meta(ge=2, le=65_536)] = 10
    layers: Annotated[tuple[AnyLayer, ...], Meta(min_length=1, max_length=MAX_LAYERS)]
    input: Input
    train: Recipe = Recipe()
    augment: Augment = Augment()
    source: Source = Source()

    def adapted(self, channels: int, classes: int) -> Self:
        return replace(self, classes=classes, input=replace(self.input, channels=channels))

    def with_recipe(self, **changes: object) -> Self:
        return replace(self, train=replace(self.train, **changes))
