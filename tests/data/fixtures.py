"""Small data sets, and a loopback server that stands in for the official download."""

import dataclasses
import gzip
import hashlib
import io
import struct
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from bangforbuck.engine.data import builtin


def picture(seed, size=(40, 48)):
    """A smooth colour picture without symmetry, unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BICUBIC)


def learnable_picture(label, seed, size=(32, 32)):
    """Stripes of a direction, pitch and colour that give away the label, over a random picture."""
    rows, columns = np.indices(size) / np.reshape(size, (2, 1, 1))
    wave = np.sin(2 * np.pi * (2 + label // 2) * (rows if label % 2 else columns))
    tint = np.roll([90, 50, 20], label)
    background = np.asarray(picture([label, seed], size)) * 0.5
    return (background + (wave[:, :, None] + 1) / 2 * tint * 1.4).astype(np.uint8)


def write_class_folder(root, classes=("bird", "cat", "dog"), each=20, size=(32, 32), seed=0):
    """Write PNGs that a small network learns in a few steps. Another seed gives other pictures."""
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(each):
            pixels = learnable_picture(label, seed * 1_000_000 + index, size)
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


def write_idx(path, array):
    content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def cifar_batches(each=40):
    """The six files of the binary version, by name, with `each` records apiece."""
    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    return {
        name: b"".join(
            bytes([seed % 10]) + learnable_picture(seed % 10, seed).transpose(2, 0, 1).tobytes()
            for seed in range(batch * each, (batch + 1) * each)
        )
        for batch, name in enumerate(names)
    }


def write_cifar_archive(folder):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "cifar-10-binary.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for name, content in cifar_batches().items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.fixture
def cifar_server(tmp_path, monkeypatch):
    """Make `cifar10` download 200 training and 40 test images from this process, to a new cache.

    Gives the served `archive`, the paths of the `requests` so far, and `stop()`.
    """
    archive = write_cifar_archive(tmp_path / "served")
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=archive.parent))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def stop():
        server.shutdown()
        server.server_close()

    download = dataclasses.replace(
        builtin.DOWNLOADS["cifar10"],
        url=f"http://127.0.0.1:{server.server_port}/",
        files={archive.name: hashlib.sha256(archive.read_bytes()).hexdigest()},
    )
    monkeypatch.setitem(builtin.DOWNLOADS, "cifar10", download)
    monkeypatch.setenv("BANGFORBUCK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield SimpleNamespace(archive=archive, requests=requests, stop=stop)
    stop()
