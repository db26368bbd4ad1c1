"""What an exported file says about itself, and the record of seen images that goes beside it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from bangforbuck.engine.data.pictures import Levels, Size, working_size
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.folder import SPLITS
from bangforbuck.engine.versions import refuse_newer

FORMAT = 1
ORIGIN = "bangforbuck"
ENTRY_FILE = "model.onnx"  # in a folder that `engine eval --out` wrote
RULE = (
    "Turn upright by EXIF, convert to sRGB and lay on white. Shrink each side to at most "
    "working_size, then stretch to height × width without cropping, both with Pillow's bicubic "
    "filter. Colours are RGB, or Pillow's L. levels are black and white beyond 8 bits, or null "
    "if it was trained on 8-bit pictures."
)


class Origin(Struct, kw_only=True):
    """Enough to find the source's test images again in the data that trained it."""

    format: int = FORMAT
    data: str  # a built-in name; a path would give away the user's folders
    fingerprint: str
    test_fingerprint: str
    val: float
    test: float
    trainable: int


def describe_input(
    labels: Sequence[str], size: Size, channels: int, levels: Levels
) -> dict[str, str]:
    shape = {"height": size[0], "width": size[1], "channels": channels}
    resize = shape | {"levels": levels, "working_size": working_size(size), "rule": RULE}
    return {"labels": json.dumps(list(labels)), "resize": json.dumps(resize)}


def read_origin(path: Path, metadata: Mapping[str, str]) -> Origin | None:
    """A file that was trained elsewhere has none."""
    if ORIGIN not in metadata:
        return None
    try:
        table = msgspec.json.decode(metadata[ORIGIN], type=dict)
        refuse_newer(path, table.get("format"), FORMAT)
        return msgspec.convert(table, Origin)
    except msgspec.MsgspecError as error:
        raise UserError(f"{path} has damaged metadata ({error}); export it again") from None


def splits_beside(path: Path) -> Path:
    """At 8 bytes an image it can be many times the model's size, so it is not inside the file."""
    return path.with_name(f"{path.stem}.{SPLITS}")
