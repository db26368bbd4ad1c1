"""What people should know about a data set before they train on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bangforbuck.engine.data.builtin import NAMES
from bangforbuck.engine.data.dataset import Indices, Skipped, Split, Survey

_NOTABLE_IMBALANCE = 3


@dataclass(frozen=True)
class Summary:
    name: str
    classes: tuple[str, ...]
    used: int
    splits: dict[Split, int]
    drawn: tuple[Split, ...]
    counts: dict[str, dict[Split, int]]  # by class
    channels: int
    sizes: dict[str, tuple[int, int]]  # smallest, median and largest, as height and width
    imbalance: float  # the largest class over the smallest, in training
    duplicates: int  # images that exactly repeat another
    groups: int  # of two or more images
    largest_group: int
    conflicts: list[list[str]]  # paths of one picture under different labels
    notes: list[str]
    skipped: Sequence[Skipped]
    fingerprint: str


def summarise(survey: Survey) -> Summary:
    used = np.sort(np.concatenate(list(survey.splits.values())))
    counts = {split: survey.class_counts(split) for split in survey.splits}
    sizes = survey.sizes[used]
    areas = sizes.prod(axis=1, dtype=np.int64)
    groups = np.bincount(survey.groups[used])
    conflicts = _conflicts(survey, used)
    imbalance = int(counts["train"].max()) / max(1, int(counts["train"].min()))
    return Summary(
        name=survey.name,
        classes=survey.classes,
        used=len(used),
        splits={split: len(rows) for split, rows in survey.splits.items()},
        drawn=survey.drawn,
        counts={
            name: {split: int(counts[split][label]) for split in counts}
            for label, name in enumerate(survey.classes)
        },
        channels=1 if survey.grey else 3,
        sizes={
            "smallest": tuple(sizes[areas.argmin()].tolist()),
            "median": survey.native_size,
            "largest": tuple(sizes[areas.argmax()].tolist()),
        },
        imbalance=imbalance,
        duplicates=len(used) - len(np.unique(survey.digests[used])),
        groups=int((groups > 1).sum()),
        largest_group=int(groups.max()),
        conflicts=conflicts,
        notes=_notes(survey, imbalance, conflicts),
        skipped=survey.skipped,
        fingerprint=survey.fingerprint,
    )


def brief(dataset: Survey) -> list[str]:
    """The few lines that training prints."""
    summary = summarise(dataset)
    lines = overview(summary)
    if summary.skipped:
        first = summary.skipped[0]
        lines.append(
            f"Skipped {_some(len(summary.skipped), 'file')}, such as {first.path} "
            f"({first.reason}). `engine check` lists them all."
        )
    return lines


def overview(summary: Summary) -> list[str]:
    smallest, median, largest = (f"{height}×{width}" for height, width in summary.sizes.values())
    sizes = median if smallest == median == largest else f"{smallest} to {largest}, median {median}"
    splits = ", ".join(
        f"{count:,} {split}" + " (drawn)" * (split in summary.drawn and count > 0)
        for split, count in summary.splits.items()
    )
    lines = [
        f"{summary.name}: {summary.used:,} {'grey' if summary.channels == 1 else 'colour'} "
        f"images in {len(summary.classes):,} classes, {sizes}",
        f"Splits: {splits}",
    ]
    if summary.groups:
        lines.append(
            f"Kept together: {_some(summary.groups, 'group')} of related images, "
            f"the largest of {summary.largest_group:,}; {_some(summary.duplicates, 'exact repeat')}"
        )
    return lines + summary.notes


def _conflicts(survey: Survey, used: Indices) -> list[list[str]]:
    rows = used[np.lexsort((survey.labels[used], survey.digests[used]))]
    digests, labels = survey.digests[rows], survey.labels[rows]
    disputed = digests[1:][(digests[1:] == digests[:-1]) & (labels[1:] != labels[:-1])]
    paths: dict[int, list[str]] = {}
    for row in used[np.isin(survey.digests[used], disputed)].tolist():
        paths.setdefault(int(survey.digests[row]), []).append(survey.paths[row])
    return list(paths.values())


def _notes(survey: Survey, imbalance: float, conflicts: list[list[str]]) -> list[str]:
    notes = []
    if survey.name in NAMES and Path(survey.name).is_dir():
        notes.append(f"This is the built-in data set. For the folder here, give ./{survey.name}.")
    if imbalance >= _NOTABLE_IMBALANCE:
        counts = survey.class_counts("train")
        most, least = counts.argmax(), counts.argmin()
        notes.append(
            f"Imbalance {imbalance:.0f}:1 in training: {survey.classes[most]} has "
            f"{counts[most]:,} images and {survey.classes[least]} has {counts[least]:,}."
        )
    if conflicts:
        notes.append(
            f"Conflicting labels on {_some(len(conflicts), 'picture')}, "
            f"such as {conflicts[0][0]} and {conflicts[0][-1]}."
        )
    untested = [survey.classes[label] for label in np.flatnonzero(survey.class_counts("test") == 0)]
    if untested and len(survey.splits["test"]):
        notes.append(f"No test images of {_listed(untested)}.")
    if survey.monotonous:
        notes.append(
            f"Most images of {_listed(survey.monotonous)} look like one scene, so the accuracy "
            "may not hold on others."
        )
    if survey.shared_scenes:
        notes.append(
            f"The given splits put relatives of {_some(survey.shared_scenes, 'held-out image')} "
            "in training (the same scene or group), which can flatter the accuracy."
        )
    return notes


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)
