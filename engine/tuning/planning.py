"""Sizes, lengths and recipes, worked out from the speed that trials have shown so far."""

from bisect import bisect_right

from bangforbuck.engine.spec import Recipe
from bangforbuck.engine.tuning.bench import Bench
from bangforbuck.engine.tuning.goal import Goal
from bangforbuck.engine.tuning.space import Design, cost_of, least_cost, most_steps, spec_of
from bangforbuck.engine.tuning.trials import Order, Trial

LADDER = (100, 300, 1_000, 3_000, 10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000)
LEAST_TOP, USUAL_BOTTOM = 30_000, 1_000
IMAGES_A_PARAMETER = 100  # that the time must allow, for a larger top than LEAST_TOP to pay
GUESSED_SPEED = 4_000.0  # images a second, until a trial has ended
SPEED_BY_MACS = 0.4  # small networks wait on overheads, so speed falls by only this power
SHORT_SHARE, SHORT_SECONDS = 1 / 40, (2.0, 90.0)
SHORT_EPOCHS, LONG_EPOCHS = 60, 400  # at most
SMALL_DATA, LARGE_DATA = 5_000, 20_000  # images
DECAY_LIFETIMES, DECAY_BOUNDS = 4, (0.005, 0.05)
STRENGTH_BY_EPOCHS = (8, 20, 30, 150)  # where augmentation steps up
STRENGTH_BY_CAPACITY = (0.03, 0.15, 0.5, 4)  # and the parameters an image that each step needs
NO_LIMITS = Goal()


def short_seconds(bench: Bench) -> float:
    """The length of a trial that only has to tell designs apart."""
    least, most = SHORT_SECONDS
    return max(least, min(most, bench.left * SHORT_SHARE))


def batch_of(bench: Bench) -> int:
    return (32, 64, 128)[bisect_right((SMALL_DATA, LARGE_DATA), bench.problem.images)]


def speed(bench: Bench, macs: int) -> float:
    """Images a second, going by the trial whose work is the most alike."""
    done = [trial for trial in bench.trials if trial.validation]
    if not done:
        return GUESSED_SPEED
    like = min(done, key=lambda trial: max(trial.cost.macs / macs, macs / trial.cost.macs))
    measured = like.steps * like.order.spec.train.batch / max(like.seconds, 0.01)
    return float(measured * (like.cost.macs / macs) ** SPEED_BY_MACS)


def epochs_in(bench: Bench, seconds: float, design: Design) -> float:
    macs = cost_of(spec_of(design, bench.problem)).macs
    return seconds * speed(bench, macs) / bench.problem.images


def usual_strength(bench: Bench, design: Design, epochs: float) -> int:
    """A network can only overfit images that it sees often, and has the parameters to remember."""
    capacity = cost_of(spec_of(design, bench.problem)).parameters / bench.problem.images
    return min(
        bisect_right(STRENGTH_BY_EPOCHS, epochs), bisect_right(STRENGTH_BY_CAPACITY, capacity)
    )


def ladder(bench: Bench) -> list[int]:
    """The sizes to aim for, from the largest down, when the user has set no limit."""
    done = [trial for trial in bench.trials if trial.validation]
    images = bench.left * bench.lanes * (speed(bench, done[0].cost.macs) if done else 0)
    top = max(LEAST_TOP, images / IMAGES_A_PARAMETER)
    least = least_cost(bench.problem, bench.problem.sides[0]).parameters
    possible = [size for size in LADDER if size >= 2 * least]
    sizes = [size for size in possible if USUAL_BOTTOM <= size <= top]
    return sizes[::-1] or possible[:1]


def order_for(
    bench: Bench,
    design: Design,
    seconds: float,
    purpose: str,
    parent: Trial | None = None,
    epochs: float = LONG_EPOCHS,
) -> Order:
    """`epochs` is the most that are worth training."""
    problem, batch = bench.problem, batch_of(bench)
    most = most_steps(problem, epochs, batch)
    steps = min(most, epochs_in(bench, seconds, design) * problem.images / batch + 1)
    least_decay, most_decay = DECAY_BOUNDS
    decay = max(least_decay, min(most_decay, DECAY_LIFETIMES / (design.rate * steps)))
    recipe = Recipe(
        steps=most,
        batch=batch,
        optimizer="muon",
        rate=design.rate,
        beta2=0.99,
        decay=float(f"{decay:.2g}"),
        schedule="linear",
        warmup=0.1,
        smoothing=0.05,
        average=0.03,  # which mostly steadies batch norm's running statistics
    )
    return Order(
        purpose=purpose,
        spec=spec_of(design, problem, recipe),
        seconds=round(seconds, 2),
        design=design,
        parent=parent.number if parent else None,
    )
