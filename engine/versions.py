"""Format versions of the files in a model folder."""

from pathlib import Path

import msgspec

from bangforbuck.engine.errors import UserError


class _Versioned(msgspec.Struct):
    format: int


def refuse_newer(path: Path, found: object, newest: int) -> None:
    if isinstance(found, int) and found > newest:
        raise UserError(
            f"{path} has format {found}, and this release reads up to {newest}; upgrade bangforbuck"
        )


def read_versioned[T](path: Path, kind: type[T], newest: int, remedy: str) -> T:
    """Of a JSON file. Its format is read first, since a newer one may not fit `kind`."""
    content = path.read_bytes()
    try:
        refuse_newer(path, msgspec.json.decode(content, type=_Versioned).format, newest)
        return msgspec.json.decode(content, type=kind)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}); {remedy}") from None
