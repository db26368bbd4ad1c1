"""The data sets that go by name."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bangforbuck.engine.data.archives import CIFAR_CLASSES, Archive
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.files import cache_folder


@dataclass(frozen=True)
class Download:
    url: str  # of the folder
    files: Mapping[str, str]  # to their SHA-256
    classes: tuple[str, ...]
    content: tuple[str, ...]  # outlasts repacking: the SHA-1 of each batch, or `content_hash`


DOWNLOADS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": (
                "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
            ),
            "train-labels-idx1-ubyte.gz": (
                "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
            ),
            "t10k-images-idx3-ubyte.gz": (
                "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
            ),
            "t10k-labels-idx1-ubyte.gz": (
                "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
            ),
        },
        tuple("0123456789"),
        ("ef8143e7a15e0b3a95f151c7afeb38bdf717f16572a369ec61830d32746376ed",),
    ),
    "fashion-mnist": Download(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": (
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
            ),
            "train-labels-idx1-ubyte.gz": (
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
            ),
            "t10k-images-idx3-ubyte.gz": (
                "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"
            ),
            "t10k-labels-idx1-ubyte.gz": (
                "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"
            ),
        },
        (
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
        ("80bcf1c3731dbe6199758e6fe06355ca8b9e369592fabfc0c7ccb333365a59b9",),
    ),
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-10-binary.tar.gz": (
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            )
        },
        CIFAR_CLASSES,
        (  # as Apache MXNet records them
            "aadd24acce27caa71bf4b10992e9e7b2d74c2540",
            "c0ba65cce70568cd57b4e03e9ac8d2a5367c1795",
            "1dd00a74ab1d17a6e7d73e185b69dbf31242f295",
            "aab85764eb3584312d3c7f65fd2fd016e36a258e",
            "26e2849e66a845b7f1e4614ae70f4889ae604628",
            "67eb016db431130d61cd03c7ad570b013799c88c",
        ),
    ),
}
NAMES = ("digits", *DOWNLOADS)


def digits() -> Archive:
    """The UCI optical digits, straight from scikit-learn's file: importing it takes a second."""
    spec = find_spec("sklearn")
    assert spec and spec.origin
    table = np.loadtxt(Path(spec.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    images = (table[:, :-1] * 255 / 16).round().astype(np.uint8).reshape(-1, 8, 8)
    return Archive({"train": (images, table[:, -1].astype(np.uint8))})


def fetch(name: str) -> list[Path]:
    """Return the data set's files, after downloading any that are missing or damaged."""
    download, folder = DOWNLOADS[name], cache_folder(f"downloads/{name}")
    for file, checksum in download.files.items():
        if (folder / file).exists() and _sha256(folder / file) == checksum:
            continue
        import pooch

        urls = ", ".join(download.url + file for file in download.files)
        remedy = f"Fetch {urls} into {folder}, or give a folder that holds the data."
        try:
            pooch.retrieve(download.url + file, f"sha256:{checksum}", file, folder)
        except ValueError as error:
            raise UserError(f"The download of {file} has the wrong checksum. {remedy}") from error
        except OSError as error:  # which requests' errors are too
            cause = error.strerror or type(error).__name__
            raise UserError(f"Could not download {name} ({cause}). {remedy}") from error
    return [folder / file for file in download.files]


def official_name(archive: Archive, files: list[Path]) -> str | None:
    content = archive.batch_checksums or (content_hash(archive),)
    for name, download in DOWNLOADS.items():
        if content == download.content:
            return name
    checksums = {_sha256(file) for file in files if file.name.endswith("gz")}
    return next((n for n, d in DOWNLOADS.items() if checksums >= set(d.files.values())), None)


def content_hash(archive: Archive) -> str:
    """Of the images and labels of each split, in any order."""
    rows = sorted(
        hashlib.sha256(b"%b %d %b" % (split.encode(), label, image.tobytes())).digest()
        for split, (images, labels) in archive.parts.items()
        for image, label in zip(images, labels.tolist(), strict=True)
    )
    return hashlib.sha256(b"".join(rows)).hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
