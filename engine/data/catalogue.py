"""What a data set holds, before any picture is decoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bangforbuck.engine.data.dataset import Skipped, Split
from bangforbuck.engine.data.pictures import Source


class Entry(NamedTuple):
    path: str
    label: str
    split: Split = "train"  # where the data has no splits, all are drawn from this one
    group: str = ""


@dataclass(frozen=True)
class Catalogue:
    name: str
    origin: str  # names the cache entry
    entries: Sequence[Entry]
    sources: Sequence[Source]  # one an entry
    stamps: Sequence[int]  # one an entry; it changes whenever the picture may have
    skipped: Sequence[Skipped] = ()
    class_order: Sequence[str] = ()  # natural order, if empty
