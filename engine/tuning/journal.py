"""search.json: all that was asked and done, from which a stopped search goes on."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from bangforbuck.engine.files import write_whole
from bangforbuck.engine.tuning.goal import Request
from bangforbuck.engine.tuning.trials import Trial
from bangforbuck.engine.versions import read_versioned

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


def read_journal(folder: Path) -> Journal:
    return read_versioned(folder / JOURNAL, Journal, FORMAT, "start a new search")


def write_journal(folder: Path, journal: Journal) -> None:
    write_whole(folder / JOURNAL, msgspec.json.encode(journal) + b"\n")
