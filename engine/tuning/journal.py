"""search.json: all that was asked and done, from which a stopped search goes on."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.files import write_whole
from bangforbuck.engine.tuning.goal import Request
from bangforbuck.engine.tuning.trials import Trial
from bangforbuck.engine.versions import refuse_newer

FORMAT = 1
JOURNAL = "search.json"


class Outlook(Struct, frozen=True):
    """What a method knew when it planned a round."""

    seconds: float  # left for trials
    lanes: int  # trials that can run at once


class Journal(Struct, kw_only=True):
    format: int = FORMAT
    request: Request
    command: str
    data: str
    fingerprint: str  # of the data and its splits
    seconds: float = 0.0  # spent
    finished: bool = False
    outlooks: list[Outlook] = field(default_factory=list)  # before each round, and after the last
    rounds: list[list[Trial]] = field(default_factory=list)

    @property
    def trials(self) -> list[Trial]:
        """In order of their numbers, which count from 1."""
        return [trial for trials in self.rounds for trial in trials]


class _Versioned(Struct):
    format: int


def read_journal(folder: Path) -> Journal:
    path = folder / JOURNAL
    content = path.read_bytes()
    try:
        refuse_newer(path, msgspec.json.decode(content, type=_Versioned).format, FORMAT)
        return msgspec.json.decode(content, type=Journal)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} is damaged ({error}); start a new search") from None


def write_journal(folder: Path, journal: Journal) -> None:
    write_whole(folder / JOURNAL, msgspec.json.encode(journal) + b"\n")
