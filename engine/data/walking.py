"""Listing a folder's files, without the clutter that systems and tools leave."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from bangforbuck.engine.data.dataset import Skipped
from bangforbuck.engine.data.names import natural_key
from bangforbuck.engine.data.pictures import UnreadablePicture, check_header
from bangforbuck.engine.errors import UserError

MAX_DEPTH = 32
MAX_FILES = 10_000_000

_PICTURE_SUFFIXES = {"jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "webp", "tif", "tiff"}
_PICTURE_SUFFIXES |= {"heic", "heif", "avif", "jp2", "pbm", "pgm", "ppm", "pnm", "qoi"}
# Some raw files open as TIFF, but give only a preview or the undeveloped mosaic.
_OTHER_KINDS = {
    "a camera's raw file; export it as JPEG or PNG": "arw cr2 cr3 dng nef orf pef raf rw2 srw",
    "a medical format; export it as 16-bit PNG or TIFF": "dcm dicom mha nii nrrd",
    "a document; export its pages as PNG": "pdf",
    "a video; export its frames": "3gp avi m4v mkv mov mp4 webm",
    "an archive; unpack it": "7z rar tar tgz zip",
}
_REASONS = {suffix: why for why, suffixes in _OTHER_KINDS.items() for suffix in suffixes.split()}
_CLUTTER_SUFFIXES = {"aae", "cache", "db", "ini", "ipynb", "json", "lnk", "log", "md", "py", "pyc"}
_CLUTTER_SUFFIXES |= {"htm", "html", "toml", "txt", "url", "xml", "xmp", "yaml", "yml"}
_CLUTTER_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found", "icon\r"}
_CLUTTER_NAMES |= {"system volume information", "node_modules", "#recycle"}
# They mark runs and environments, which appear when people work inside their data folder.
_WORK_FILES = {"checkpoint.safetensors", "weights.safetensors", "pyvenv.cfg"}
_NOTE_NAMES = {"license", "licence", "readme"}


@dataclass
class Listing:
    """Paths are relative, with forward slashes, in natural order."""

    pictures: dict[str, int] = field(default_factory=dict)  # to a stamp that any change alters
    tables: list[str] = field(default_factory=list)
    others: list[Skipped] = field(default_factory=list)
    linked: dict[Path, str] = field(default_factory=dict)  # folders reached through links


def walk(root: Path) -> Listing:
    listing = Listing()
    try:
        _visit(root, "", (root.resolve(),), listing)
    except OSError as error:
        raise UserError(f"Cannot list {root} ({error.strerror}). Check its permissions.") from error
    return listing


def _visit(folder: Path, prefix: str, above: tuple[Path, ...], listing: Listing) -> None:
    if len(above) > MAX_DEPTH + 1:
        raise UserError(f"{folder} is more than {MAX_DEPTH} folders deep. Move its images up.")
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: natural_key(entry.name))
    if len(listing.pictures) + len(listing.others) + len(entries) > MAX_FILES:
        raise UserError(f"{above[0]} holds more than {MAX_FILES:,} files. Use a part of it.")
    if prefix and any(entry.name in _WORK_FILES for entry in entries):
        return
    for entry in entries:
        name, path = entry.name.lower(), prefix + entry.name
        if name.startswith((".", "~$")) or name in _CLUTTER_NAMES:
            continue
        suffix = name.rpartition(".")[2] if "." in name else ""
        try:
            status = entry.stat()
            if stat.S_ISDIR(status.st_mode):
                target = Path(entry).resolve()
                if any(parent.is_relative_to(target) for parent in above):
                    raise UnreadablePicture("a link back to a folder above it")
                if entry.is_symlink() and target.parent == above[-1] and target.name[0] != ".":
                    raise UnreadablePicture(f"a link to the same folder as {prefix}{target.name}")
                if entry.is_symlink() and listing.linked.setdefault(target, path) != path:
                    raise UnreadablePicture(
                        f"a link to the same folder as {listing.linked[target]}"
                    )
                _visit(Path(entry), f"{path}/", (*above, target), listing)
            elif not stat.S_ISREG(status.st_mode):
                raise UnreadablePicture("not a regular file")
            elif suffix in ("csv", "tsv"):
                listing.tables.append(path)
            elif suffix in _REASONS:
                raise UnreadablePicture(_REASONS[suffix])
            elif suffix not in _CLUTTER_SUFFIXES and name not in _NOTE_NAMES:
                if suffix not in _PICTURE_SUFFIXES:
                    check_header(Path(entry))
                # Hashes of integers are the same in every process.
                listing.pictures[path] = hash(
                    (status.st_size, status.st_mtime_ns, status.st_ctime_ns, entry.inode())
                )
        except UnreadablePicture as error:
            listing.others.append(Skipped(path, str(error)))
        except OSError as error:
            broken = entry.is_symlink() and not isinstance(error, PermissionError)
            reason = "a broken link" if broken else error.strerror or str(error)
            listing.others.append(Skipped(path, reason))
