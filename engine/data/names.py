"""How names of classes, files and splits are compared."""

import re
import unicodedata

from bangforbuck.engine.data.dataset import Split

_NUMBER = re.compile(r"([0-9]{1,30})")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLIT_WORDS: dict[Split, str] = {
    "train": "train(ing)?|trn",
    "val": "val|valid|validate|validating|validation|dev",
    "test": "test(ing)?|tst|eval|evaluation|holdout",
}


def as_text(name: str) -> str:
    """Spell out the bytes of a file name that are not UTF-8, so that any file can record it."""
    return name.encode(errors="backslashreplace").decode().replace("\\udc", "\\x")


def class_key(name: str) -> str:
    """Equal for spellings that differ in case, outer spaces or how accents are stored."""
    if name.isascii():
        return name.strip().lower()
    return unicodedata.normalize("NFC", as_text(name).strip().casefold())


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts 2 before 10, and ignores case."""
    parts = _NUMBER.split(class_key(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def split_named(name: str) -> Split | None:
    """The split that a name such as `Training`, `val2017` or `seg_test` stands for."""
    words = [word.lower() for word in _WORD.findall(name)]
    found = [
        split
        for split, pattern in _SPLIT_WORDS.items()
        if any(
            re.fullmatch(f"({pattern})(set|data|dataset|images|imgs|labels)?", word)
            for word in words
        )
    ]
    if found == ["train", "val"]:
        return "train"
    return found[0] if len(found) == 1 else None
