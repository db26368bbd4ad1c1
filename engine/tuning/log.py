"""Trials as lines of progress, and as the rows of trials.csv."""

from bangforbuck.engine.description import describe_recipe
from bangforbuck.engine.layers.filters import Conv, Dense, Depthwise
from bangforbuck.engine.layers.pooling import GlobalPool, MaxPool
from bangforbuck.engine.report.text import as_csv
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.tuning.journal import Journal
from bangforbuck.engine.tuning.trials import Trial

TRIALS = "trials.csv"
COLUMNS = (
    *("trial", "purpose", "status", "parameters", "macs", "ram", "within_limits", "val_accuracy"),
    *("val_score", "val_loss", "network", "augmentation", "rate", "steps", "seconds", "ended"),
    *("parent", "worker", "cause"),
)


def sketch(spec: Spec) -> str:
    """Like "32×32 c12/2 s16 p s24 g": c is a full convolution, s a separable one, p a max-pool.

    g is the mean of the map, and w a funnel's weighted sum of it.
    """
    words: list[str] = [f"{spec.input.height}×{spec.input.width}"]
    taps = None
    for layer in spec.layers[:-1]:
        if isinstance(layer, Conv):
            size, stride = (taps or layer).size, (taps or layer).stride
            kind = f"{'s' if taps else 'c'}{layer.filters}" + f"k{size}" * (size != 3)
            words.append(kind + f"/{stride}" * (stride > 1) + "n" * (layer.norm == "layer"))
        elif isinstance(layer, Dense):
            words.append(f"d{layer.units}")
        elif isinstance(layer, MaxPool | GlobalPool):
            words.append("p" if isinstance(layer, MaxPool) else "w" if taps else "g")
        taps = layer if isinstance(layer, Depthwise) else None
    return " ".join(words)


def trial_line(trial: Trial) -> str:
    outcome = f"{trial.found.accuracy:7.2%}" if trial.validation else trial.status
    line = f"trial {trial.number:>3}  {trial.cost.parameters:>9,} parameters  {outcome}"
    return f"{line}  {trial.order.purpose:<16} {trial.cause or sketch(trial.order.spec)}"


def best_line(trial: Trial) -> str:
    return (
        f"Best so far: {trial.found.accuracy:.2%} on validation data with "
        f"{trial.cost.parameters:,} parameters (trial {trial.number})"
    )


def trial_rows(journal: Journal) -> list[dict[str, object]]:
    rows = []
    for trial in journal.trials:
        order, cost, found = trial.order, trial.cost, trial.validation
        scores = [round(x, 6) for x in (found.accuracy, found.score, found.loss)] if found else []
        cells: tuple[object, ...] = (
            *(trial.number, order.purpose, trial.status, cost.parameters, cost.macs, cost.ram),
            journal.request.goal.allows(cost),
            *(scores or (None, None, None)),
            *(sketch(order.spec), describe_recipe(order.spec)["Augmentation"]),
            *(trial.rate or None, trial.steps, trial.seconds, trial.ended),
            *(order.parent, trial.worker, trial.cause),
        )
        rows.append(dict(zip(COLUMNS, cells, strict=True)))
    return rows


def trials_csv(journal: Journal) -> str:
    """In ASCII, which every spreadsheet reads alike."""
    table = as_csv(COLUMNS, (row.values() for row in trial_rows(journal)))
    table = table.replace("×", "x").replace("°", " degrees")
    return table.encode("ascii", "backslashreplace").decode()
