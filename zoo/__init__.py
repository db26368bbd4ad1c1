"""The models that come with the package, and finding any model's folder by name."""

import difflib
from pathlib import Path

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.folder import SPEC

ZOO = Path(__file__).resolve().parent


def entries() -> dict[str, Path]:
    return {spec.parent.name: spec.parent for spec in sorted(ZOO.glob(f"*/{SPEC}"))}


def find_model(model: str | Path) -> Path:
    """A model's folder, its model.toml, or `zoo/NAME`, which means the same from any directory."""
    path = Path(model).expanduser()
    if path.name == SPEC and path.is_file():
        return path.parent
    if (path / SPEC).is_file():
        return path
    known = entries()
    if path.parent == Path("zoo") and path.name in known:
        return known[path.name]
    close = difflib.get_close_matches(path.name, known, n=1)
    cause = f"{path} has no {SPEC}" if path.is_dir() else f"there is no model folder {path}"
    remedy = f"did you mean zoo/{close[0]}?" if close else "`engine show` lists the zoo's models"
    raise UserError(f"{cause}; {remedy}")
