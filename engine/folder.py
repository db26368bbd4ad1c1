"""The files of a model folder, and claiming a folder so that no other run writes to it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from bangforbuck.engine.errors import UserError

SPEC = "model.toml"
WEIGHTS = "weights.safetensors"
SPLITS = "splits.safetensors"
RESULT = "result.json"
PREDICTIONS = "predictions.csv"
REPORT = "report.html"
CHECKPOINT = "checkpoint.safetensors"
LOCK = ".lock"
PARTIAL = ".*.partial"  # what a killed run was in the middle of writing
RUNS = Path("runs")


def refuse_occupied(folder: Path) -> None:
    if folder.exists() and (
        not folder.is_dir() or set(folder.iterdir()) - {folder / LOCK, *folder.glob(PARTIAL)}
    ):
        resume = f", or `engine resume {folder}`" if (folder / CHECKPOINT).exists() else ""
        raise UserError(f"{folder} exists, and nothing is overwritten; choose a new --out{resume}")


@contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """The system releases the lock however the process ends."""
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / LOCK, timeout=0))
        except Timeout:
            raise UserError(f"another run is using {folder}; wait for it, or stop it") from None
        for leftover in folder.glob(PARTIAL):
            leftover.unlink()
        yield folder
    # A run that opened the lock just before this finds the work finished, and writes nothing.
    with suppress(OSError):
        (folder / LOCK).unlink()


@contextmanager
def new_folder(out: Path | None, name: str) -> Iterator[Path]:
    """`out`, or else the first free one of runs/NAME, runs/NAME-2 and so on."""
    if out is None:
        for number in count(1):
            out = RUNS / (name if number == 1 else f"{name}-{number}")
            with suppress(FileExistsError):
                out.mkdir(parents=True)
                break
            if not RUNS.is_dir():
                raise UserError(f"{RUNS} is not a folder; move it, or give --out")
    assert out is not None
    refuse_occupied(out)
    out.mkdir(parents=True, exist_ok=True)
    with locked(out):
        refuse_occupied(out)
        yield out
