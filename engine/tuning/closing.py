"""The end of a search: the only place where test images are scored."""

import shutil
from pathlib import Path

from bangforbuck.engine.data.dataset import Survey
from bangforbuck.engine.files import write_whole
from bangforbuck.engine.folder import REPORT, RESULT
from bangforbuck.engine.report.frontier import Dot, frontier_plot
from bangforbuck.engine.report.page import render
from bangforbuck.engine.result import Result, Training
from bangforbuck.engine.training.outcome import TRAIN_SAMPLE, conclude, recipe_hash
from bangforbuck.engine.tuning.choice import eligible, kept
from bangforbuck.engine.tuning.findings import FRONTIER, Findings, folder_of, gather
from bangforbuck.engine.tuning.journal import Journal
from bangforbuck.engine.tuning.log import trial_rows
from bangforbuck.engine.tuning.trials import Trial
from bangforbuck.engine.tuning.workshop import Workshop
from bangforbuck.kernels.backend import Backend

MODEL_REPORT = "model.html"  # the chosen model's own, since report.html is the search's
SECONDS_A_MODEL = 0.3  # for its files
SECONDS_TO_LEAVE = 1.0  # for the search's report, and for the processes to end


def closing_seconds(journal: Journal, survey: Survey) -> float:
    """Enough for the frontier as it stands, and for one more model like the slowest."""
    train, val, test = (len(rows) for rows in survey.splits.values())
    images = min(train, TRAIN_SAMPLE) + val + test
    each = [
        SECONDS_A_MODEL + images * trial.found.seconds / trial.found.images
        for trial in kept(journal.trials, journal.request.goal)
    ]
    return SECONDS_TO_LEAVE + sum(each) + min(each, default=0)


def close(shop: Workshop, backend: Backend) -> None:
    """May be repeated, if it was cut short."""
    journal, search = shop.journal, shop.folder
    results: dict[int, Result] = {}
    with shop.staging() as stage:
        for trial in kept(journal.trials, journal.request.goal):
            folder = stage / folder_of(trial, search, journal).relative_to(search)
            folder.mkdir(parents=True, exist_ok=True)
            results[trial.number] = _conclude(shop, trial, folder, backend, folder == stage)
        (stage / REPORT).replace(stage / MODEL_REPORT)
        journal.seconds = round(shop.elapsed, 2)
        findings = gather(stage, journal, results)
        page = _report(journal, findings, results[findings.chosen.trial], stage)
        write_whole(stage / REPORT, page.encode())
        for model in sorted(stage.glob(f"{FRONTIER}/*")):
            target = search / model.relative_to(stage)
            target.parent.mkdir(exist_ok=True)
            shutil.rmtree(target, ignore_errors=True)
            model.replace(target)
        files = sorted(path.name for path in stage.iterdir() if path.is_file())
        shop.move_in(stage, sorted(files, key=lambda name: name == RESULT))
    journal.finished = True
    shop.save()
    shop.clear()


def _conclude(shop: Workshop, trial: Trial, folder: Path, backend: Backend, chosen: bool) -> Result:
    model, journal = shop.trained_model(trial), shop.journal
    shop.write_model(folder, model)
    line = [trial]
    while line[0].order.parent:
        line.insert(0, journal.trials[line[0].order.parent - 1])
    forebears = ", then ".join(
        f"{each.steps:,} steps with {each.cost.parameters:,} parameters" for each in line[:-1]
    )
    departures = [f"first weights from {forebears}"] if forebears else []
    training = Training(
        seed=shop.seed_of(trial),
        steps=trial.steps,
        epochs=trial.history[-1].epoch,
        kept_step=trial.steps,
        loss=trial.history[-1].train_loss,
        seconds=round(sum(each.seconds for each in line), 2),
        recipe=recipe_hash(model.spec, departures),
        departures=departures,
        history=list(trial.history),
    )
    name = shop.folder.resolve().name + ("" if chosen else f"-{trial.cost.parameters}")
    dataset = shop.material.whole(model.spec.input.size)
    return conclude(folder, model, dataset, backend, name, journal.command, training)


def _report(journal: Journal, findings: Findings, result: Result, folder: Path) -> str:
    dots = [
        Dot(
            f"trial {trial.number}",
            trial.cost.parameters,
            trial.found.accuracy,
            chosen=trial.number == findings.chosen.trial,
        )
        for trial in eligible(journal.trials, journal.request.goal)
    ]
    measure = "balanced accuracy" if result.data.imbalanced else "accuracy"
    links = {
        point.trial: f"{point.path.relative_to(folder).as_posix()}/{REPORT}"
        for point in findings.frontier
    }
    return render(
        Path(__file__).with_name("search.html"),
        findings=findings,
        result=result,
        measure=measure,
        plot=frontier_plot(dots, f"Validation {measure}"),
        links=links | {findings.chosen.trial: MODEL_REPORT},
        trials=trial_rows(journal),
    )
