"""The cache of decoded pictures: a working copy of each, and arrays at the sizes asked for."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import PIL
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from bangforbuck.engine.data import pictures
from bangforbuck.engine.data.catalogue import Catalogue
from bangforbuck.engine.data.dataset import Indices, Pixels
from bangforbuck.engine.data.pictures import Levels, Size, Source, UnreadablePicture
from bangforbuck.engine.data.reading import read_pictures
from bangforbuck.engine.data.workers import in_batches
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.files import cache_folder, replacing, write_whole

Progress = Callable[[int, int], None]  # pictures done, and in all

_FORMAT = 2  # raise it whenever decoding, resizing or linking gives other results
_DAYS_KEPT = 30
_GREY_SPREAD = 3  # lossy formats tint grey pictures by this many levels
_CHUNK_BYTES = 2**20
_RECORD = np.dtype(
    [
        ("key", "u8"),  # of the path and its stamp
        ("digest", "u8"),
        ("size", "i4", 2),  # of the original
        ("shape", "i4", 4),  # of the working copy: height, width, channels, bytes a value
        ("range", "f4", 2),  # of a picture deeper than 8 bits
        ("grey", "?"),
    ]
)
Decoded = tuple[tuple[Any, ...], bytes] | str  # a record without its key and a copy, or a reason


def hash64(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


@dataclass(frozen=True)
class Store:
    """Has one row for each picture that could be read, in the catalogue's order."""

    folder: Path
    records: NDArray[np.void]
    failures: dict[int, str]  # by position in the catalogue

    @cached_property
    def levels(self) -> Levels:
        """One scale for all deep pictures, so that a dark one stays darker than the rest."""
        deep = self.records["range"][self.records["shape"][:, 3] > 1]
        if not len(deep):
            return None
        floor, peak = float(deep[:, 0].min()), float(deep[:, 1].max())
        if peak <= floor:  # only black and white
            return min(0.0, floor), max(peak, pictures.FULL_RANGE[1])
        whites = [2.0**bits - 1 for bits in (8, 10, 12, 14, 16)]
        black, white = min(0.0, floor), next((w for w in whites if w >= peak), peak)
        # Thermal cameras use a narrow band far above zero, which would come out one flat grey.
        if len(deep) == len(self.records) and peak - floor < (white - black) / 8:
            return floor, peak
        return black, white

    @cached_property
    def _offsets(self) -> Indices:
        return np.concatenate([[0], self.records["shape"].prod(axis=1, dtype=np.int64).cumsum()])

    def render(
        self, size: Size, channels: int, levels: Levels, rows: Indices | None = None
    ) -> Iterator[Pixels]:
        """Yield the pictures in consecutive chunks. `size` is at most the working size."""
        rows = np.arange(len(self.records)) if rows is None else rows
        largest = max(
            int((self._offsets[rows + 1] - self._offsets[rows]).max()), size[0] * size[1] * channels
        )
        step = max(1, _CHUNK_BYTES // largest)
        with (self.folder / "copies").open("rb") as file:
            for start in range(0, len(rows), step):
                chunk = rows[start : start + step]
                alike: dict[tuple[int, ...], list[int]] = {}
                for place, shape in enumerate(self.records["shape"][chunk].tolist()):
                    alike.setdefault(tuple(shape), []).append(place)
                pixels = np.empty((len(chunk), *size, channels), np.uint8)
                for (*shape, depth), places in alike.items():
                    content = b"".join(self._copies(file, chunk[places]))
                    stack = np.frombuffer(content, np.uint8 if depth == 1 else np.float32)
                    stack = stack.reshape(-1, *shape)
                    pixels[places] = pictures.finish(stack, size, channels, levels)
                yield pixels

    def pixels(
        self,
        sources: Sequence[Source],
        size: Size,
        channels: int,
        levels: Levels,
        progress: Progress | None,
    ) -> Pixels:
        brightest = int(self.records["range"][:, 1].argmax())
        readable = [source for at, source in enumerate(sources) if at not in self.failures]
        if self.levels and levels != self.levels:  # it shows whether the scale suits the model
            try:
                pictures.read_picture(readable[brightest], size, channels, levels)
            except UnreadablePicture as error:
                source = readable[brightest]
                name = source if isinstance(source, Path | str) else f"image {brightest}"
                raise UserError(f"In {name}, {error}.") from error
        black, white = levels or pictures.FULL_RANGE
        path = self.folder / f"{size[0]}x{size[1]}x{channels} from {black} to {white}"
        shape = (len(self.records), *size, channels)
        length = len(self.records) * size[0] * size[1] * channels
        if not path.exists() or path.stat().st_size != length:
            if length > shutil.disk_usage(self.folder).free:
                raise UserError(
                    f"The decoded images need {length / 1e9:,.1f} GB, more than is free in "
                    f"{self.folder.parents[1]}. Use a smaller input, or set BANGFORBUCK_CACHE."
                )
            small = pictures.working_size(size) == pictures.WORKING_SIZE
            with replacing(path) as scratch, scratch.open("wb") as file:
                for chunk in (
                    self.render(size, channels, levels)
                    if small
                    else self._decode_again(readable, size, channels, levels, progress)
                ):
                    file.write(chunk.tobytes())
        try:
            return np.memmap(path, np.uint8, "c", shape=shape)  # torch wants to be able to write
        except OSError:  # systems refuse a writable map that is larger than their memory
            return np.memmap(path, np.uint8, "r", shape=shape)

    def remembered(self, name: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        path = self.folder / f"{name}.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.asarray(np.load(path))
        array = compute()
        _save(path, array)
        return array

    def _decode_again(
        self,
        readable: Sequence[Source],
        size: Size,
        channels: int,
        levels: Levels,
        progress: Progress | None,
    ) -> Iterator[Pixels]:
        for row, picture in enumerate(read_pictures(readable, size, channels, levels)):
            if isinstance(picture, UnreadablePicture):
                raise UserError(f"{readable[row]} changed while it was being read. Try again.")
            yield picture
            if progress:
                progress(row + 1, len(readable))

    def _copies(self, file: BinaryIO, rows: Indices) -> Iterator[bytes]:
        for start, end in np.stack([self._offsets[rows], self._offsets[rows + 1]], 1).tolist():
            file.seek(start)
            yield file.read(end - start)


@contextmanager
def open_store(catalogue: Catalogue, progress: Progress | None) -> Iterator[Store]:
    """Decode whatever is new or changed. Other processes wait until the block ends."""
    try:
        with _open_store(catalogue, progress) as store:
            yield store
    except OSError as error:
        raise UserError(
            f"Cannot write the cache of decoded images ({error.filename}: {error.strerror}). "
            "Free some space, or set BANGFORBUCK_CACHE to another folder."
        ) from error


@contextmanager
def _open_store(catalogue: Catalogue, progress: Progress | None) -> Iterator[Store]:
    origin = f"{_FORMAT} {PIL.__version__} {catalogue.origin}"
    home = cache_folder("decoded") / f"{hash64(ascii(origin).encode()):016x}"
    keys = np.array(
        [
            hash64(f"{entry.path!a}{stamp}".encode())
            for entry, stamp in zip(catalogue.entries, catalogue.stamps, strict=True)
        ],
        np.uint64,
    )
    folder = home / f"{hash64(keys.tobytes()):016x}"
    with FileLock(home.with_suffix(".lock")):
        home.mkdir(exist_ok=True)
        home.touch()
        for leftover in home.glob("*/.*.partial"):  # from a process that was killed
            leftover.unlink()
        store = _read(folder)
        # A failure may have been the disk's or the network's, so it is never taken on trust.
        retried = (_decode(catalogue.sources[at]) for at in store.failures) if store else ()
        if store is None or not all(isinstance(outcome, str) for outcome in retried):
            _forget_unused(home.parent)
            earlier = next(filter(None, map(_read, set(home.iterdir()) - {folder})), None)
            store = _build(folder, catalogue.sources, keys, earlier, progress)
            for other in set(home.iterdir()) - {folder}:
                shutil.rmtree(other, ignore_errors=True)
        yield store


def _read(folder: Path) -> Store | None:
    with suppress(OSError, ValueError, EOFError):
        failures = json.loads((folder / "failures.json").read_bytes())
        store = Store(folder, np.load(folder / "records.npy"), dict(failures))
        if (folder / "copies").stat().st_size == store._offsets[-1]:
            return store
    return None


def _build(
    folder: Path,
    sources: Sequence[Source],
    keys: NDArray[np.uint64],
    earlier: Store | None,
    progress: Progress | None,
) -> Store:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    records = np.empty(len(keys), _RECORD)
    failures: dict[int, str] = {}
    with replacing(folder / "copies") as scratch, scratch.open("wb") as file:
        for at, decoded in enumerate(_decode_changed(sources, keys, earlier)):
            if isinstance(decoded, str):
                failures[at] = decoded
            else:
                records[at - len(failures)] = (keys[at], *decoded[0])
                file.write(decoded[1])
            if progress and (at % 32 == 0 or at + 1 == len(keys)):
                progress(at + 1, len(keys))
    records = records[: len(keys) - len(failures)]
    write_whole(folder / "failures.json", json.dumps(list(failures.items())).encode())
    _save(folder / "records.npy", records)
    return Store(folder, records, failures)


def _decode_changed(
    sources: Sequence[Source], keys: NDArray[np.uint64], earlier: Store | None
) -> Iterator[Decoded]:
    known = {key: row for row, key in enumerate(earlier.records["key"].tolist())} if earlier else {}
    rows = [known.get(key) for key in keys.tolist()]
    changed = [source for source, row in zip(sources, rows, strict=True) if row is None]
    fresh = (decoded for batch in in_batches(_decode_batch, changed) for decoded in batch)
    if earlier is None:
        yield from fresh
        return
    with (earlier.folder / "copies").open("rb") as file:
        copies = earlier._copies(file, np.array([row for row in rows if row is not None], int))
        for row in rows:
            yield next(fresh) if row is None else (earlier.records[row].item()[1:], next(copies))


def _decode_batch(sources: Sequence[Source]) -> list[Decoded]:
    return [_decode(source) for source in sources]


def _decode(source: Source) -> Decoded:
    try:
        samples, size = pictures.decode(source)
    except UnreadablePicture as error:
        return str(error)
    digest = hash64(b"%d %d %d %d " % (*samples.shape, samples.itemsize) + samples.tobytes())
    copy = pictures.working_copy(samples)
    extremes = (samples.min(), pictures.peak_of(samples)) if samples.itemsize > 1 else (0, 0)
    middle = copy[len(copy) // 2, copy.shape[1] // 2].tolist()  # settles most colour pictures
    grey = len(middle) == 1 or (
        max(middle) - min(middle) <= _GREY_SPREAD
        and np.ptp(np.moveaxis(copy, 2, 0).copy(), axis=0).max() <= _GREY_SPREAD
    )
    return (digest, size, (*copy.shape, copy.itemsize), extremes, grey), copy.tobytes()


def _save(path: Path, array: NDArray[Any]) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, array)


def _forget_unused(cache: Path) -> None:
    for home in cache.iterdir():
        with suppress(OSError, Timeout):
            if home.is_dir() and home.stat().st_mtime < time.time() - _DAYS_KEPT * 86400:
                with FileLock(home.with_suffix(".lock"), timeout=0):
                    shutil.rmtree(home)
