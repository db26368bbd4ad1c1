"""What an export wrote, and how it compares with the engine. It imports no numpy."""

from pathlib import Path

from msgspec import Struct

from bangforbuck.engine.result import Score


class Export(Struct, kw_only=True):
    path: Path
    bytes: int
    beside: list[Path]  # the script and the record of seen images, or the header
    parameters: int
    agreement: float  # the share of images that get the engine's label
    largest_difference: float  # of any probability from the engine's
    compared: int
    compared_on: str | None  # the data set; None for generated pictures
    ran_by: str  # onnxruntime, or the C compiler
    before: Score | None = None  # int8's effect on the test images
    after: Score | None = None
    flash_bytes: int | None = None  # weights, and code if it was compiled
    weight_bytes: int | None = None
    ram_bytes: int | None = None
