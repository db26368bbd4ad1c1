"""The Python API for training."""

from collections.abc import Iterable
from pathlib import Path
from time import monotonic

from bangforbuck.arguments import command_line, seconds_in
from bangforbuck.classifier import Classifier
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import BackendName, Data, Hardware, Options, Precision
from bangforbuck.progress import reporting
from bangforbuck.zoo import find_model


def train(
    model: str | Path,
    data: Data | None = None,
    *,
    out: str | Path | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    time: str | float | None = None,
    seed: int = 0,
    backend: BackendName = "auto",
    device: str = "auto",
    precision: Precision = "auto",
    init: str | Path | None = None,
    settings: Iterable[str] = (),
    progress: bool | Observer = True,
) -> Classifier:
    """Train a model folder's spec from fresh weights, into a new folder.

    `data` is a folder, a built-in name, or a pair of images and labels. `epochs`, `steps` or
    `time` fits the whole schedule into that length. `settings` are texts like "train.rate=0.01".
    """
    started = monotonic()
    source, parent = find_model(model), find_model(init) if init else None
    seconds = None if time is None else seconds_in(time)
    hardware = Hardware(backend=backend, device=device, precision=precision)
    options = Options(
        epochs=epochs, steps=steps, seconds=seconds, seed=seed, settings=tuple(settings),
        hardware=hardware,
    )  # fmt: skip
    command = command_line(
        "train", model, data=data, epochs=epochs, steps=steps, time=seconds and f"{seconds:g}s",
        seed=seed or None, backend=backend, device=device, precision=precision, init=init,
        set=list(options.settings),
    )  # fmt: skip
    from bangforbuck.engine.training import run

    with reporting(progress) as observer:
        destination = Path(out).expanduser() if out else None
        folder, _ = run.train(
            source, data, destination, parent, options, command, observer, started
        )
    return Classifier(folder, hardware)


def resume(
    folder: str | Path,
    data: Data | None = None,
    *,
    backend: BackendName | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    progress: bool | Observer = True,
) -> Classifier:
    """Finish an interrupted run or search. Give `data` if it has moved; other choices stay."""
    from bangforbuck.engine.training import run
    from bangforbuck.search import is_search, resume_search

    if is_search(folder):
        return resume_search(
            folder, data, backend=backend, device=device, precision=precision, progress=progress
        )
    chosen = {"backend": backend, "device": device, "precision": precision}
    changes = {name: value for name, value in chosen.items() if value}
    with reporting(progress) as observer:
        run.resume(Path(folder).expanduser(), data, changes, observer)
    return Classifier(Path(folder).expanduser())
