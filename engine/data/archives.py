"""The IDX files of MNIST and its kin, and CIFAR-10's binary batches."""

import gzip
import hashlib
import math
import re
import struct
import tarfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bangforbuck.engine.data.dataset import Split
from bangforbuck.engine.errors import UserError

CIFAR_CLASSES: tuple[str, ...] = ("airplane", "automobile", "bird", "cat", "deer")
CIFAR_CLASSES += ("dog", "frog", "horse", "ship", "truck")

_IDX = re.compile(r"(.*?)(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(\.gz)?")
_BATCH = re.compile(r"data_batch_\d+\.bin|test_batch\.bin")
_CIFAR_ARCHIVE = re.compile(r"cifar-10-binary.*\.(tar\.gz|tgz|tar)")
_CIFAR_RECORD = 1 + 3 * 32 * 32
_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError, struct.error, ValueError)


@dataclass(frozen=True)
class Archive:
    parts: Mapping[Split, tuple[NDArray[np.uint8], NDArray[np.uint8]]]  # images and labels
    classes: tuple[str, ...] = ()  # if the format names them
    batch_checksums: tuple[str, ...] = ()


def is_archive(path: str) -> bool:
    name = path.rpartition("/")[2]
    return any(pattern.fullmatch(name) for pattern in (_IDX, _BATCH, _CIFAR_ARCHIVE))


def read_archive(files: Iterable[Path]) -> Archive | None:
    """Read the data set among `files`, if there is one."""
    files = list(files)
    if idx := [file for file in files if _IDX.fullmatch(file.name)]:
        return _read_idx_files(idx)
    if packed := [file for file in files if _CIFAR_ARCHIVE.fullmatch(file.name)]:
        return _read_batches(_unpack(packed[0]), packed[0])
    if batches := [file for file in files if _BATCH.fullmatch(file.name)]:
        return _read_batches({file.name: file.read_bytes() for file in batches}, batches[0].parent)
    if any(file.name in ("cifar-10-python.tar.gz", "data_batch_1") for file in files):
        raise UserError(
            "This is the Python version of CIFAR-10, whose pickles can run code when read. "
            "Use cifar-10-binary.tar.gz, or the name cifar10."
        )
    return None


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged or incomplete. Download it again.")


def _read_idx_files(files: list[Path]) -> Archive:
    found: dict[tuple[Split, str], Path] = {}
    for file in files:
        match = _IDX.fullmatch(file.name)
        assert match
        other = found.setdefault(("train" if match[2] == "train" else "test", match[3]), file)
        # Packed and unpacked forms of one file often lie side by side.
        if other != file and not np.array_equal(_read_idx(other), _read_idx(file)):
            raise UserError(f"{other} and {file} are of different data sets. Keep one a folder.")
    parts: dict[Split, tuple[NDArray[np.uint8], NDArray[np.uint8]]] = {}
    for (split, kind), file in sorted(found.items(), reverse=True):
        missing = "labels" if kind == "images" else "images"
        if (split, missing) not in found:
            raise UserError(f"{file} has no file of {missing} beside it. Add that file.")
        if kind == "images":
            images, labels = _read_idx(file), _read_idx(found[split, "labels"])
            if images.ndim != 3 or labels.shape != images.shape[:1]:
                raise UserError(f"{file} does not match its labels. Download both again.")
            parts[split] = images, labels
    return Archive(parts)


def _read_idx(path: Path) -> NDArray[np.uint8]:
    try:
        content = path.read_bytes()
        # Browsers unpack downloads without renaming them, so the name proves nothing.
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        magic, rank = struct.unpack_from("3sB", content)
        shape = struct.unpack_from(f">{rank}I", content, 4)
        if magic != b"\0\0\x08" or len(content) != 4 + 4 * rank + math.prod(shape):
            raise _damaged(path)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)
    except _DAMAGE as error:
        raise _damaged(path) from error


def _unpack(path: Path) -> dict[str, bytes]:
    try:
        with tarfile.open(path) as archive:
            return {
                name: file.read()
                for member in archive
                if _BATCH.fullmatch(name := member.name.rpartition("/")[2])
                and (file := archive.extractfile(member))
            }
    except _DAMAGE as error:
        raise _damaged(path) from error


def _read_batches(batches: dict[str, bytes], origin: Path) -> Archive:
    if not batches or any(len(batch) % _CIFAR_RECORD for batch in batches.values()):
        raise _damaged(origin)
    parts: dict[Split, tuple[NDArray[Any], NDArray[Any]]] = {}
    prefixes: dict[Split, str] = {"train": "data", "test": "test"}
    for split, prefix in prefixes.items():
        content = b"".join(batches[name] for name in sorted(batches) if name.startswith(prefix))
        records = np.frombuffer(content, np.uint8).reshape(-1, _CIFAR_RECORD)
        if records[:, 0].max(initial=0) >= len(CIFAR_CLASSES):
            raise _damaged(origin)
        if len(records):
            parts[split] = (
                records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1),
                records[:, 0],
            )
    checksums = tuple(hashlib.sha1(batches[name]).hexdigest() for name in sorted(batches))
    return Archive(parts, CIFAR_CLASSES, checksums)
