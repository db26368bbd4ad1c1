"""predictions.csv: what the model said of each test image."""

from pathlib import Path

import numpy as np

from bangforbuck.engine.data.dataset import Survey
from bangforbuck.engine.files import write_whole
from bangforbuck.engine.folder import PREDICTIONS
from bangforbuck.engine.metrics import Probabilities
from bangforbuck.engine.report.text import as_csv

HEADER = ("path", "label", "predicted", "confidence", "correct")


def write_predictions(folder: Path, data: Survey, probabilities: Probabilities) -> None:
    """`probabilities` are of the test split, in its order."""
    rows = data.splits["test"]
    confidences = probabilities.max(1).astype(np.float64).round(6)
    columns = rows, data.labels[rows], probabilities.argmax(1), confidences
    lines = (
        (data.paths[row], data.classes[label], data.classes[guess], confidence, int(label == guess))
        for row, label, guess, confidence in sorted(
            zip(*map(np.ndarray.tolist, columns), strict=True)
        )
    )
    table = as_csv(HEADER, lines)
    # Excel reads UTF-8 only after a byte order mark, which other readers would rather not have.
    encoding = "ascii" if table.isascii() else "utf-8-sig"
    write_whole(folder / PREDICTIONS, table.encode(encoding, "backslashreplace"))
