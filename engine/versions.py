"""Format versions of the files in a model folder."""

from pathlib import Path

from bangforbuck.engine.errors import UserError


def refuse_newer(path: Path, found: object, newest: int) -> None:
    if isinstance(found, int) and found > newest:
        raise UserError(
            f"{path} has format {found}, and this release reads up to {newest}; upgrade bangforbuck"
        )
