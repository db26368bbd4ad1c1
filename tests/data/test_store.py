import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from bangforbuck.engine.data import pictures, workers
from bangforbuck.engine.data.loading import load_dataset
from bangforbuck.engine.data.reading import read_pictures
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.files import cache_folder
from tests.commands import finish, start_python
from tests.data.fixtures import picture
from tests.data.folders import fill, reasons


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that have been decoded."""
    names, decode = [], pictures.decode
    monkeypatch.setattr(
        pictures, "decode", lambda path, *rest: names.append(Path(path).name) or decode(path, *rest)
    )
    return names


def test_the_data_folder_is_left_alone_and_pixels_can_be_shared(tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in (tmp_path, *tmp_path.rglob("*"))}

    fill(tmp_path, "a", "b")
    before = state()
    calls = []
    pixels = load_dataset(tmp_path, (8, 8), progress=lambda *call: calls.append(call)).pixels
    assert state() == before
    assert calls[-1] == (8, 8)
    assert isinstance(pixels, np.memmap) and pixels.flags.c_contiguous
    pixels[:] = 0
    assert load_dataset(tmp_path, (8, 8)).pixels.any()


def test_only_new_and_changed_files_are_decoded(tmp_path, decoded):
    fill(tmp_path, "a", "b")
    picture(1).save(tmp_path / "a/edited.bmp")
    first = load_dataset(tmp_path, (8, 8))
    decoded.clear()
    load_dataset(tmp_path, (64, 48), channels=1)
    assert decoded == []

    status = (tmp_path / "a/edited.bmp").stat()
    picture(2).save(tmp_path / "a/edited.bmp")
    os.utime(tmp_path / "a/edited.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    picture(3).save(tmp_path / "a/added.png")
    (tmp_path / "a/0.png").unlink()
    second = load_dataset(tmp_path, (8, 8))
    assert decoded == ["added.png", "edited.bmp"]
    assert second.fingerprint != first.fingerprint
    assert np.array_equal(second.pixels, [*read_pictures(paths(tmp_path, second), (8, 8), 3)])
    assert len(list(cache_folder("decoded").glob("*/*"))) == 1


def paths(root, dataset):
    return [root / path for path in dataset.paths]


def test_a_passing_read_error_is_not_remembered(tmp_path, monkeypatch):
    def flaky(path, decode=pictures.decode):
        if path.endswith("a/0.png"):
            raise pictures.UnreadablePicture("Input/output error")
        return decode(path)

    with monkeypatch.context() as patch:
        patch.setattr(pictures, "decode", flaky)
        assert list(reasons(load_dataset(fill(tmp_path, "a", "b"), (8, 8)))) == ["a/0.png"]
    assert reasons(load_dataset(tmp_path, (8, 8))) == {}


@pytest.mark.parametrize("pattern", ["copies", "*.json", "records.npy", "links.npy", "8x8*"])
def test_a_damaged_cache_is_rebuilt(tmp_path, pattern):
    expected = np.array(load_dataset(fill(tmp_path, "a", "b"), (8, 8)).pixels)
    [path] = cache_folder("decoded").glob(f"*/*/{pattern}")
    path.write_bytes(path.read_bytes()[:-1])
    assert np.array_equal(load_dataset(tmp_path, (8, 8)).pixels, expected)


def test_entries_unused_for_a_month_are_deleted(tmp_path):
    load_dataset(fill(tmp_path / "old", "a", "b"), (8, 8))
    [old] = {folder.parent for folder in cache_folder("decoded").glob("*/*")}
    load_dataset(fill(tmp_path / "new", "a", "b"), (8, 8))
    assert old.exists()
    os.utime(old, (0, 0))
    load_dataset(fill(tmp_path / "newer", "a", "b"), (8, 8))
    assert not old.exists()


def test_data_too_large_for_the_disk_is_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="BANGFORBUCK_CACHE"):
        load_dataset(fill(tmp_path, "a", "b"), (8, 8))


def test_a_cache_that_fills_up_says_so_and_recovers(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fill(tmp_path, "a", "b")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(UserError, match=r"No space left.*BANGFORBUCK_CACHE"):
            load_dataset(tmp_path, (8, 8))
    assert not list(cache_folder("decoded").glob("*/*/*"))
    assert len(load_dataset(tmp_path, (8, 8)).pixels) == 8


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on writable maps")
def test_pixels_larger_than_memory_can_be_mapped(tmp_path):
    program = (
        "import resource, sys\n"
        "from bangforbuck.engine.data.loading import load_dataset\n"
        "load_dataset(sys.argv[1], (128, 128))\n"
        "used = int(open('/proc/self/statm').read().split()[5]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_DATA, (used + 2**23, -1))\n"
        "pixels = load_dataset(sys.argv[1], (128, 128)).pixels\n"
        "print(len(pixels), pixels.mode, pixels[-1].any())\n"
    )
    done = finish(start_python("-c", program, fill(tmp_path, "a", "b", each=200)))
    assert (done.out.split(), done.err) == (["400", "r", "True"], "")


def test_loads_at_once_share_one_decoding(tmp_path, decoded):
    fill(tmp_path, "a", "b", each=20)
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: load_dataset(tmp_path, (8, 8)), range(3))
    assert len(decoded) == 40
    assert all(np.array_equal(other.pixels, first.pixels) for other in others)


def test_workers_keep_order_and_errors(tmp_path, monkeypatch):
    files = sorted(fill(tmp_path, "a", each=400).glob("a/*"))
    files[390] = tmp_path / "gone.png"
    alone = list(read_pictures(files, (8, 8), 3))
    monkeypatch.setattr(workers, "_SECONDS_WORTH_WORKERS", 0)
    monkeypatch.setattr(workers, "_cores", lambda: 2)
    shared = list(read_pictures(files, (8, 8), 3))
    assert isinstance(shared.pop(390), pictures.UnreadablePicture)
    assert np.array_equal(shared, alone[:390] + alone[391:])


def test_a_script_needs_no_main_guard_and_no_torch(tmp_path):
    fill(tmp_path / "data", "a", "b", each=200)
    (tmp_path / "script.py").write_text(
        "import sys\n"
        "from bangforbuck.engine.data import loading, workers\n"
        "workers._SECONDS_WORTH_WORKERS, workers._cores = 0, lambda: 2\n"
        "print(len(loading.load_dataset('data', (8, 8)).pixels))\n"
        "print(*(name in sys.modules for name in ('joblib', 'torch')))\n"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.stdout.split(), done.stderr) == (["400", "True", "False"], "")
