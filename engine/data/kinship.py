"""Groups that file and folder names give away."""

import re
from collections import defaultdict
from collections.abc import Sequence

from bangforbuck.engine.data.catalogue import Entry

_ROBOFLOW_VERSION = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{20,32}\.\w+$")
_PERSON = re.compile(r"(?:^|/)(patient|subject|signer|participant|person)[ _-]?(\d+)(?![^\W_])")
_FEWEST_GROUPS = 3  # in a class, to fill three splits


def with_named_groups(entries: Sequence[Entry]) -> list[Entry]:
    """Group Roboflow's augmented versions of one picture, and the pictures of patient_7."""
    names = [entry.group or _group_in(entry) for entry in entries]
    if not any(names):
        return list(entries)
    groups: dict[str, set[str]] = defaultdict(set)
    for entry, name in zip(entries, names, strict=True):
        if entry.split == "train":
            groups[entry.label].add(name or entry.path)
    # Where a class is one person, people are what is to be told apart.
    few = {label for label, found in groups.items() if len(found) < _FEWEST_GROUPS}
    return [
        entry if entry.label in few else entry._replace(group=name)
        for entry, name in zip(entries, names, strict=True)
    ]


def _group_in(entry: Entry) -> str:
    if ".rf." in entry.path and (version := _ROBOFLOW_VERSION.search(entry.path)):
        return f"{entry.label}/{version[1]}"  # each class may have had its own 1.jpg
    people = _PERSON.findall(entry.path.lower())
    return "".join(people[-1]) if people else ""
