"""The report.html and predictions.csv that a finished run leaves."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.description import describe_recipe
from bangforbuck.engine.files import write_whole
from bangforbuck.engine.folder import REPORT
from bangforbuck.engine.metrics import Probabilities
from bangforbuck.engine.model import Model
from bangforbuck.engine.report.confusion import Confusion
from bangforbuck.engine.report.curves import curves
from bangforbuck.engine.report.page import render
from bangforbuck.engine.report.pictures import data_uris, first_filters, training_images
from bangforbuck.engine.report.predictions import write_predictions
from bangforbuck.engine.result import Result

MOST_MISTAKES = 24


class Mistake(NamedTuple):
    picture: str
    path: str
    label: str
    predicted: str
    confidence: float


def write_report(
    folder: Path, result: Result, model: Model, dataset: Dataset, probabilities: Probabilities
) -> None:
    """`probabilities` are of the test split, in its order."""
    training = result.training
    labels = dataset.labels[dataset.splits["test"]]
    confusion = Confusion(dataset.classes, labels, probabilities.argmax(1))
    filters, filter_count = first_filters(model)
    seen, seen_labels = training_images(model, dataset, training.seed if training else 0)
    page = render(
        Path(__file__).with_name("run.html"),
        result=result,
        spec=model.spec,
        recipe=describe_recipe(model.spec),
        curves=curves(training, result.data.imbalanced) if training else [],
        matrix=confusion.matrix(),
        pairs=confusion.commonest_mistakes(),
        classes=confusion.scores(),
        mistakes=_confident_mistakes(dataset, probabilities),
        filters=data_uris(filters),
        filter_count=filter_count,
        seen=zip(data_uris(seen), (dataset.classes[label] for label in seen_labels), strict=True),
    )
    write_whole(folder / REPORT, page.encode())
    write_predictions(folder, dataset, probabilities)


def _confident_mistakes(dataset: Dataset, probabilities: Probabilities) -> list[Mistake]:
    rows, guesses, confidences = (
        dataset.splits["test"],
        probabilities.argmax(1),
        probabilities.max(1),
    )
    wrong = np.flatnonzero(guesses != dataset.labels[rows])
    worst = wrong[np.argsort(-confidences[wrong], kind="stable")[:MOST_MISTAKES]]
    return [
        Mistake(
            picture,
            path=dataset.paths[rows[place]],
            label=dataset.classes[dataset.labels[rows[place]]],
            predicted=dataset.classes[guesses[place]],
            confidence=float(confidences[place]),
        )
        for place, picture in zip(worst, data_uris(dataset.pixels[rows[worst]]), strict=True)
    ]
