"""Named arrays and a typed header in one safetensors file, with a version and a checksum."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.files import write_whole
from bangforbuck.engine.versions import refuse_newer

FORMAT = 1


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]], header: object = None) -> None:
    packed = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    text = msgspec.json.encode(header).decode()
    metadata = {"format": str(FORMAT), "header": text, "crc32": _checksum(packed, text)}
    write_whole(path, save(packed, metadata))


def read_arrays[Header](path: Path, header: type[Header]) -> tuple[dict[str, NDArray[Any]], Header]:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            refuse_newer(path, int(metadata["format"]), FORMAT)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["crc32"] != _checksum(arrays, metadata["header"]):
            raise ValueError("its checksum does not match")
        return arrays, msgspec.json.decode(metadata["header"], type=header)
    except (SafetensorError, KeyError, TypeError, ValueError, msgspec.MsgspecError) as error:
        cause = "another program wrote it" if isinstance(error, KeyError) else error
        raise UserError(f"{path} is damaged ({cause}); copy it afresh, or train again") from None


def _checksum(arrays: Mapping[str, NDArray[Any]], header: str) -> str:
    checksum = zlib.crc32(header.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, zlib.crc32(name.encode(), checksum))
    return f"{checksum:08x}"
