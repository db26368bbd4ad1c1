"""Running an exported file. Prediction scripts reuse this source, so it needs only onnxruntime."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray


def open_session(file: Path | bytes, optimise: bool = True, threads: int = 0) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads  # 0 takes every core
    options.log_severity_level = 4  # errors come as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


class OnnxModel:
    """From uint8 (images, height, width, channels) to the probability of each label."""

    def __init__(self, session: Any) -> None:
        self.metadata: dict[str, str] = session.get_modelmeta().custom_metadata_map
        self.labels: tuple[str, ...] = tuple(json.loads(self.metadata["labels"]))
        resize = json.loads(self.metadata["resize"])
        self.size: tuple[int, int] = resize["height"], resize["width"]
        self.channels: int = resize["channels"]
        self.levels: tuple[float, float] | None = resize["levels"] and tuple(resize["levels"])
        self._session, self._input = session, session.get_inputs()[0]
        self.fixed_batch = self._input.shape[0] if isinstance(self._input.shape[0], int) else None
        fits_the_cache = max(1, min(64, 2**18 // (self.size[0] * self.size[1])))
        self.batch = self.fixed_batch or fits_the_cache

    def __call__(
        self, pixels: NDArray[np.uint8], rows: NDArray[np.int64] | None = None
    ) -> NDArray[np.float32]:
        rows = np.arange(len(pixels)) if rows is None else rows
        found = np.empty((len(rows), len(self.labels)), np.float32)
        for start in range(0, len(rows), self.batch):
            part = rows[start : start + self.batch]
            batch = pixels[np.resize(part, self.batch) if self.fixed_batch else part]
            probabilities = self._session.run(None, {self._input.name: batch})[0]
            found[start : start + len(part)] = probabilities[: len(part)]
        return found
