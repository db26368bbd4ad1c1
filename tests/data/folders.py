"""Writing folders of distinct pictures, and reading results back by name."""

import zlib

from tests.data.fixtures import picture


def save(root, *paths, **options):
    """Write a different picture at each path. The same path always gets the same one."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        picture(zlib.crc32(ascii(path).encode())).save(root / path, **options)
    return root


def fill(root, *folders, each=4):
    return save(root, *(f"{folder}/{index}.png" for folder in folders for index in range(each)))


def paths_in(survey, split):
    return {survey.paths[row] for row in survey.splits[split]}


def labels_of(survey):
    rows = [row for rows in survey.splits.values() for row in rows]
    return {survey.paths[row]: survey.classes[survey.labels[row]] for row in rows}


def reasons(survey):
    return {skipped.path: skipped.reason for skipped in survey.skipped}
