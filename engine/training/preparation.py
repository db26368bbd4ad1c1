"""From a spec and a user's options to the data and the model that a run starts with."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bangforbuck.engine.data.builtin import NAMES
from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.data.loading import dataset_from_arrays, load_dataset
from bangforbuck.engine.data.names import class_key
from bangforbuck.engine.description import differences
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.initial import Arrays, initial_weights
from bangforbuck.engine.model import Model, load_model
from bangforbuck.engine.normalisation import measure_normalisation
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import Data, Options
from bangforbuck.engine.seen import NO_DIGESTS, Digests, read_splits, seen_digests, unseen
from bangforbuck.engine.spec import MAX_STEPS, Spec
from bangforbuck.engine.spec_file import as_table, parse_spec, with_settings
from bangforbuck.engine.training.sampling import steps_per_epoch, total_steps


@dataclass(frozen=True)
class Prepared:
    model: Model
    dataset: Dataset
    departures: list[str]
    inherited: Digests


def data_of(spec: Spec, folder: Path) -> str:
    """A path in model.toml is relative to the model's folder."""
    named = spec.train.data
    if not named:
        raise UserError(f"{folder} names no data; give --data with a folder of images")
    return named if named in NAMES else str(folder.absolute() / Path(named).expanduser())


def load_for(spec: Spec, data: Data, observer: Observer, channels: int | None = None) -> Dataset:
    size, val, test = spec.input.size, spec.train.val, spec.train.test
    channels = channels or (spec.input.channels if spec.input.keep_channels else None)
    if isinstance(data, tuple):
        return dataset_from_arrays(
            *data, size, channels=channels, val=val, test=test, progress=observer.reading
        )
    return load_dataset(
        data, size, channels=channels, val=val, test=test, progress=observer.reading
    )


def fresh_model(spec: Spec, dataset: Dataset, seed: int) -> Model:
    spec = spec.adapted(dataset.pixels.shape[-1], len(dataset.classes))
    spec = parse_spec(as_table(spec), f"for the data in {dataset.name}")
    normalisation = measure_normalisation(dataset, spec.input)
    return Model(spec, dataset.classes, initial_weights(Graph(spec), seed), normalisation)


def prepare(
    base: Spec,
    folder: Path,
    data: Data | None,
    init: Path | None,
    options: Options,
    observer: Observer,
) -> Prepared:
    spec = with_settings(base, options.settings)
    if data is None:
        data = data_of(spec, folder) if spec.train.data == base.train.data else spec.train.data
    parent = load_model(init) if init else None
    dataset = load_for(spec, data, observer, parent.spec.input.channels if parent else None)
    departures = []
    if dataset.name != Path(base.train.data).name and base.train.data:
        departures.append(f"data = {dataset.name}, not {Path(base.train.data).name}")
    inherited = seen_digests(read_splits(init)[0]) if init else NO_DIGESTS
    held_out = len(dataset.splits["test"])
    dataset = without_seen_tests(dataset, inherited)
    if moved := held_out - len(dataset.splits["test"]):
        departures.append(f"{moved:,} test images that the first weights had seen are not scored")
    if not len(dataset.splits["test"]):
        raise UserError(
            f"{dataset.name} leaves no image to test on; add images of other scenes, "
            "at least two for each class"
        )

    steps = options.steps or spec.train.steps
    if options.epochs:
        steps = max(1, round(options.epochs * steps_per_epoch(spec, dataset)))
    spec = spec.with_recipe(steps=steps)
    if (length := total_steps(spec, dataset)) > MAX_STEPS:
        raise UserError(f"{length:,} steps is over the limit of {MAX_STEPS:,}; shorten the run")
    model = fresh_model(spec, dataset, options.seed)
    if init and parent:
        model = _starting_from(parent, model, init)
        departures.append(f"first weights from {init.resolve().name}")
    departures += differences(
        base, model.spec.with_recipe(data=base.train.data, steps=base.train.steps)
    )
    located = model.spec.with_recipe(data=location_of(data))
    return Prepared(replace(model, spec=located), dataset, departures, inherited)


def location_of(data: Data) -> str:
    """What a run's model.toml says, so that `eval` and `resume` find the data from anywhere."""
    if isinstance(data, tuple):
        return ""
    if data in NAMES:
        return str(data)
    return str(Path(data).expanduser().resolve()).encode(errors="replace").decode()


def without_seen_tests(dataset: Dataset, seen: Digests) -> Dataset:
    test = unseen(dataset, dataset.splits["test"], seen)
    if len(test) == len(dataset.splits["test"]):
        return dataset
    # No longer the data's test set, so it must not share that one's ranking.
    content = dataset.test_fingerprint.encode() + dataset.digests[test].tobytes()
    fingerprint = hashlib.sha256(content).hexdigest()[: len(dataset.test_fingerprint)]
    return replace(dataset, splits={**dataset.splits, "test": test}, test_fingerprint=fingerprint)


def _starting_from(parent: Model, fresh: Model, origin: Path) -> Model:
    """Take every tensor over. Where one has a row for each class, classes are matched by name."""
    places = {class_key(name): place for place, name in enumerate(parent.classes)}
    sources = np.array([places.get(class_key(name), -1) for name in fresh.classes])
    last_layers = {fresh.graph.nodes[head].layer_name for head in fresh.graph.heads}
    if not any(name.partition(".")[0] in last_layers for name in fresh.weights):
        last_layers = {next(reversed(fresh.weights)).partition(".")[0]}  # pooling follows it
    weights: Arrays = {}
    for name, array in fresh.weights.items():
        old = parent.weights.get(name)
        by_class = name.partition(".")[0] in last_layers and len(array) == len(sources)
        if old is not None and by_class and old.shape == (len(places), *array.shape[1:]):
            known = (sources >= 0).reshape(-1, *[1] * (array.ndim - 1))
            old = np.where(known, old[sources], array)
        if old is None or old.shape != array.shape:
            raise UserError(
                f"--init {origin} has no {name} of shape {array.shape}; "
                "start from a model with the same layers"
            )
        weights[name] = old
    same_frame = parent.normalisation.mean.shape == fresh.normalisation.mean.shape
    kept = replace(parent.normalisation, levels=fresh.normalisation.levels)
    return replace(
        fresh, weights=weights, normalisation=kept if same_frame else fresh.normalisation
    )
