"""An export from start to end: convert, quantise, compare with the engine, and only then write."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import onnx

from bangforbuck.engine.counts import count
from bangforbuck.engine.data.builtin import NAMES
from bangforbuck.engine.data.dataset import Dataset, Indices, Pixels
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.evaluation import Predict, Seen, rows_to_score, score_rows, seen_by
from bangforbuck.engine.export.conversion import to_onnx
from bangforbuck.engine.export.extras import require
from bangforbuck.engine.export.metadata import ORIGIN, Origin, splits_beside
from bangforbuck.engine.export.report import Export
from bangforbuck.engine.export.runtime import OnnxModel, open_session
from bangforbuck.engine.export.samples import (
    Allowance,
    find_data,
    generated_pictures,
    training_rows,
)
from bangforbuck.engine.export.script import script_beside, script_for
from bangforbuck.engine.files import write_whole
from bangforbuck.engine.folder import SPLITS
from bangforbuck.engine.metrics import Probabilities
from bangforbuck.engine.model import Model
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import Data
from bangforbuck.engine.result import Score

MAX_C_PARAMETERS = 4_000_000  # 16 MB of floats, which is past any microcontroller's flash
TOLERANCE = 0.005  # of a probability; rounding in fp32 moves one by about 1e-6
# Each takes about a second of one core.
ONNX_CHECK = Allowance(macs=2e10, fewest=2, most=10_000)
C_CHECK = Allowance(macs=1e9, fewest=2, most=10_000)
CALIBRATION = Allowance(macs=4e10, fewest=64, most=1024)
GENERATED = 256


@dataclass(frozen=True)
class _Made:
    files: dict[Path, bytes]
    probabilities: Probabilities  # of the first few images that were offered
    ran_by: str = "onnxruntime"
    flash_bytes: int | None = None
    weight_bytes: int | None = None
    ram_bytes: int | None = None


def export(
    model: Model,
    folder: Path,
    out: Path,
    int8: bool,
    data: Data | None,
    engine: Predict,
    observer: Observer,
) -> Export:
    counts, as_c = count(model.graph), _is_c(out)
    beside = [out.with_suffix(".h")] if as_c else [script_beside(out), splits_beside(out)]
    _refuse_existing([out, *beside])
    if as_c and counts.parameters > MAX_C_PARAMETERS:
        raise UserError(
            f"the model has {counts.parameters:,} parameters, and C takes {MAX_C_PARAMETERS:,}; "
            "export it as .onnx, or find a smaller one with `engine tune`"
        )
    seen, dataset = seen_by(folder), find_data(model, folder, data, int8, observer)
    proto, macs = to_onnx(model), counts.macs_per_prediction
    if int8:
        from bangforbuck.engine.export.quantising import quantise

        assert dataset
        rows, _ = rows_to_score(seen, dataset)
        calibration = training_rows(dataset, seen)[: CALIBRATION.images(macs)]
        proto = quantise(proto, dataset.pixels[calibration], integer_operators=as_c)
        pixels = dataset.pixels
    else:
        pixels, rows = _check_images(model, dataset, seen, ONNX_CHECK.images(macs))
    proto.metadata_props.add(key=ORIGIN, value=_origin(model, seen, counts.trainable))

    content = proto.SerializeToString()
    expected, found = engine(pixels, rows), OnnxModel(open_session(content))(pixels, rows)
    before = after = None
    if int8 and dataset:
        before, after = (_score(model, dataset, rows, each) for each in (expected, found))
    if as_c:
        made = _as_c(proto, model, out, pixels[rows[: C_CHECK.images(macs)]], found)
    else:
        companions = script_for(out).encode(), (folder / SPLITS).read_bytes()
        made = _Made(dict(zip([out, *beside], [content, *companions], strict=True)), found)

    found, expected = made.probabilities, expected[: len(made.probabilities)]
    difference = float(np.abs(found - expected).max())
    if not difference <= (1 if int8 else TOLERANCE):
        raise UserError(
            f"the export's probabilities differ from the engine's by {difference:.3g}, so nothing "
            "was written; check that the model's weights are finite, and otherwise report it"
        )
    _write_new(made.files)
    return Export(
        path=out,
        bytes=len(made.files[out]),
        beside=beside,
        parameters=counts.parameters,
        agreement=float((found.argmax(1) == expected.argmax(1)).mean()),
        largest_difference=difference,
        compared=len(found),
        compared_on=dataset.name if dataset else None,
        ran_by=made.ran_by,
        before=before,
        after=after,
        flash_bytes=made.flash_bytes,
        weight_bytes=made.weight_bytes,
        ram_bytes=made.ram_bytes,
    )


def _is_c(out: Path) -> bool:
    if out.suffix == ".c":
        require("emx_onnx_cgen")
    elif out.suffix.lower() != ".onnx":
        raise UserError(f"{out} names no format; end it in .onnx or .c")
    return out.suffix == ".c"


def _check_images(
    model: Model, dataset: Dataset | None, seen: Seen, most: int
) -> tuple[Pixels, Indices]:
    """Test images where there are any. Agreement needs no labels, so any others serve too."""
    if dataset is None:
        pixels = generated_pictures(model, min(most, GENERATED))
        return pixels, np.arange(len(pixels))
    own = np.flatnonzero(np.isin(dataset.digests, seen.splits["test"]))
    rows = own[np.argsort(dataset.digests[own])] if len(own) else dataset.splits["test"]
    return dataset.pixels, rows[:most]


def _origin(model: Model, seen: Seen, trainable: int) -> str:
    recipe = model.spec.train
    origin = Origin(
        data=recipe.data if recipe.data in NAMES else "",
        fingerprint=seen.fingerprint,
        test_fingerprint=seen.test_fingerprint,
        val=recipe.val,
        test=recipe.test,
        trainable=trainable,
    )
    return msgspec.json.encode(origin).decode()


def _score(model: Model, dataset: Dataset, rows: Indices, found: Probabilities) -> Score:
    return score_rows(model.classes, dataset, rows, lambda known: found[np.isin(rows, known)])[0]


def _as_c(
    proto: onnx.ModelProto, model: Model, out: Path, pixels: Pixels, by_onnxruntime: Probabilities
) -> _Made:
    from bangforbuck.engine.export.c_host import compiler, run_on_host
    from bangforbuck.engine.export.c_source import to_c

    c = to_c(proto, model, out)
    files = {out: c.source.encode(), out.with_suffix(".h"): c.header.encode()}
    if (cc := compiler()) is None:
        return _Made(
            files, by_onnxruntime, "onnxruntime", c.weight_bytes, c.weight_bytes, c.ram_bytes
        )
    run = run_on_host(cc, c, pixels)
    flash = run.flash_bytes or c.weight_bytes
    return _Made(files, run.probabilities, cc[0], flash, c.weight_bytes, c.ram_bytes)


def _refuse_existing(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise UserError(f"{path} exists, and nothing is overwritten; choose a new --out")


def _write_new(files: Mapping[Path, bytes]) -> None:
    """All of them or none. Claiming each name first keeps two exports from mixing their files."""
    _refuse_existing(files)
    with ExitStack() as undo:
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(exist_ok=False)
            undo.callback(path.unlink)
        for path, content in files.items():
            write_whole(path, content)
        undo.pop_all()
