"""A spec in words, and how one spec departs from another."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import asdict

from bangforbuck.engine.spec import Augment, Input, Recipe, Spec

OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW", "muon": "Muon"}


def describe_recipe(spec: Spec) -> dict[str, str]:
    recipe = spec.train
    optimizer = [
        f"{OPTIMIZERS[recipe.optimizer]}, momentum {recipe.momentum:g}, batch {recipe.batch}",
        f"decay {recipe.decay:g}" if recipe.decay else "",
        f"label smoothing {recipe.smoothing:g}" if recipe.smoothing else "",
        f"weights averaged over {recipe.average:.0%} of the run" if recipe.average else "",
        "keeping the best on validation data" if recipe.keep == "best" else "",
    ]
    return {
        "Input": _input(spec.input),
        "Augmentation": _augmentation(spec.augment, spec.input),
        "Optimizer": ", ".join(filter(None, optimizer)),
        "Rate": _rate(recipe),
    }


def differences(before: object, after: object, key: str = "") -> Iterator[str]:
    """One line for each setting that differs, under the key that `--set` takes."""
    if isinstance(before, Struct) and type(before) is type(after):
        for name, value in asdict(before).items():
            yield from differences(value, getattr(after, name), f"{key}.{name}".lstrip("."))
    elif isinstance(before, tuple) and isinstance(after, tuple) and key == "layers":
        if [type(layer) for layer in before] != [type(layer) for layer in after]:
            yield "other layers"
            return
        for number, pair in enumerate(zip(before, after, strict=True), 1):
            yield from differences(*pair, f"{key}.{number}")
    elif before != after:
        yield f"{key} = {after}, not {before}"


def _input(frame: Input) -> str:
    colour = "grey" if frame.channels == 1 else "colour"
    divisor = "their standard deviation" if frame.divide == "std" else f"{frame.divide:g}"
    centred = "" if frame.subtract == "nothing" else f" less the {frame.subtract.replace('-', ' ')}"
    line = f"{frame.height}×{frame.width} {colour} pixels{centred}, divided by {divisor}"
    if frame.crop:
        crops = "the centre crop" if frame.views == "centre" else f"{frame.views} crops"
        line += f"; predicts from {crops} of {frame.crop}×{frame.crop}"
    return line


def _augmentation(augment: Augment, frame: Input) -> str:
    shares = ("shift", "shear", "zoom", "brightness", "contrast", "cutout")
    effects = [
        f"crops at steps of {augment.crop_step}" if any(frame.margin) else "",
        "mirroring" if augment.mirror else "",
        "every such view in each epoch" if augment.every_view else "",
        "flipping" if augment.flip else "",
        f"rotation {augment.rotate:g}°" if augment.rotate else "",
        *(
            f"{name} {amount:g}"
            for name in (*shares, "mixup")
            if (amount := getattr(augment, name))
        ),
    ]
    return ", ".join(filter(None, effects)) or "none"


def _rate(recipe: Recipe) -> str:
    drops = " and ".join(f"{epoch:g}" for epoch in recipe.drops)
    course = {
        "constant": "constant",
        "cosine": f"falling along a cosine to {recipe.min_rate:g}",
        "linear": f"falling in a line to {recipe.min_rate:g}",
        "steps": f"×{recipe.factor:g} at epoch {drops}",
        "plateau": f"×{recipe.factor:g} after {recipe.patience:g} epochs without a lower loss",
        "cyclic": f"the peak of {recipe.cycles} triangles, each ×{recipe.factor:g} the last",
    }[recipe.schedule]
    warmup = f"warming up for {recipe.warmup:.0%} of the run, then " if recipe.warmup else ""
    return f"{recipe.rate:g}, {warmup}{course}, over {recipe.epochs:g} epochs"
