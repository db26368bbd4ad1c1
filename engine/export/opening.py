"""An ONNX classifier on disk, whether `engine export` or another program wrote it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as native

from bangforbuck.engine.data.dataset import Dataset, Indices, Pixels
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.evaluation import NOTHING_SEEN, Seen
from bangforbuck.engine.export.metadata import read_origin, splits_beside
from bangforbuck.engine.export.preprocessing import Preprocessing
from bangforbuck.engine.export.runtime import OnnxModel, open_session
from bangforbuck.engine.metrics import Probabilities
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import Data
from bangforbuck.engine.seen import split_digests
from bangforbuck.engine.storage import read_arrays

if TYPE_CHECKING:
    import onnx

    from bangforbuck.engine.export.counting import GraphCounts

# onnxruntime's errors have no common parent.
FAILURES = (
    *(native.Fail, native.InvalidArgument, native.InvalidGraph, native.InvalidProtobuf),
    *(native.NoSuchFile, native.NotImplemented, native.RuntimeException, RuntimeError),
)


class OnnxFile:
    def __init__(self, path: Path, given: Preprocessing) -> None:
        self.path = path
        with self._explained():
            self.model = self._open(given)
        self.origin = read_origin(path, self.model.metadata)

    def _open(self, given: Preprocessing) -> OnnxModel:
        session = open_session(self.path)
        with suppress(LookupError, TypeError, ValueError):  # other programs use these keys too
            model = OnnxModel(session)
            if given.says_anything:
                raise UserError("it states its own preprocessing and labels; leave out the options")
            if session.get_outputs()[0].shape[-1] != len(model.labels):
                raise UserError("its labels do not match its outputs; export it again")
            return model
        from bangforbuck.engine.export.foreign import adopt

        adopt(self.proto, session, given)
        return OnnxModel(open_session(self.proto.SerializeToString()))

    @cached_property
    def proto(self) -> onnx.ModelProto:
        """With any external weights taken in, and in the form of an export."""
        import onnx
        from onnx import inliner

        proto = onnx.load(self.path, format="protobuf")
        return inliner.inline_local_functions(proto) if proto.functions else proto

    @cached_property
    def counts(self) -> GraphCounts:
        from bangforbuck.engine.export.counting import count_graph

        model = self.model
        blank = np.zeros((model.fixed_batch or 1, *model.size, model.channels), np.uint8)
        with self._explained():
            return count_graph(self.proto, blank)

    @property
    def precision(self) -> str:
        """Of its largest tensor."""
        from onnx import TensorProto

        tensors = self.proto.graph.initializer
        largest = max(tensors, key=lambda tensor: prod(tensor.dims), default=None)
        name: str = TensorProto.DataType.Name(largest.data_type) if largest else "FLOAT"
        return {"FLOAT": "fp32", "FLOAT16": "fp16", "DOUBLE": "fp64"}.get(name, name.lower())

    def __call__(self, pixels: Pixels, rows: Indices | None = None) -> Probabilities:
        with self._explained():
            probabilities = self.model(pixels, rows)
            if not np.isfinite(probabilities).all():
                raise UserError("its scores are not finite; check its weights and preprocessing")
        return probabilities

    def seen(self, data: Data, dataset: Dataset, observer: Observer) -> Seen:
        """Nothing is known of a file from elsewhere. `dataset` is `data`, loaded for scoring."""
        origin, record = self.origin, splits_beside(self.path)
        if origin is None:
            return NOTHING_SEEN
        if record.exists():
            splits, fingerprint = read_arrays(record, str)
            if fingerprint == origin.fingerprint:
                return Seen(splits, fingerprint, origin.test_fingerprint)
        # The file has travelled alone, but its own test images can still be recognised.
        if dataset.test_fingerprint == origin.test_fingerprint:
            return NOTHING_SEEN
        if dataset.fingerprint == origin.fingerprint:
            drawn = self._drawn_again(data, origin.val, origin.test, observer)
            if drawn.test_fingerprint == origin.test_fingerprint:
                splits = {**NOTHING_SEEN.splits, **split_digests(drawn)}
                return Seen(splits, origin.fingerprint, origin.test_fingerprint)
        raise UserError(
            f"{record} is missing or is another model's, so the images that {self.path.name} has "
            f"seen are unknown; copy it from beside the export, or the source's splits file there"
        )

    def _drawn_again(self, data: Data, val: float, test: float, observer: Observer) -> Dataset:
        from bangforbuck.engine.data.loading import dataset_from_arrays, load_dataset

        size, channels, progress = self.model.size, self.model.channels, observer.reading
        if isinstance(data, tuple):
            return dataset_from_arrays(
                *data, size, channels=channels, val=val, test=test, progress=progress
            )
        return load_dataset(data, size, channels=channels, val=val, test=test, progress=progress)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise UserError(f"{self.path}: {error}") from None
        except FAILURES as error:
            cause = " ".join(str(error).split()).rpartition(" : ")[2]
            raise UserError(
                f"onnxruntime cannot run {self.path} ({cause}); copy or export it afresh"
            ) from None
