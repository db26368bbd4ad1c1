import dataclasses
import shutil

import numpy as np
import pytest

from bangforbuck.engine.data import builtin
from bangforbuck.engine.data.archives import CIFAR_CLASSES, read_archive
from bangforbuck.engine.data.loading import describe, load_dataset
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.files import cache_folder
from tests.data.fixtures import cifar_batches, learnable_picture, write_cifar_archive, write_idx
from tests.data.folders import fill, reasons


def write_idx_files(folder, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    images = np.random.default_rng(0).integers(0, 256, (30, 9, 7), dtype=np.uint8)
    for name, part in (("train", images[:20]), ("t10k", images[20:])):
        write_idx(folder / f"{name}-images-idx3-ubyte{suffix}", part)
        labels = np.arange(len(part), dtype=np.uint8) % 10
        write_idx(folder / f"{name}-labels-idx1-ubyte{suffix}", labels)
    return images


def test_cifar_is_downloaded_once(cifar_server):
    dataset = load_dataset("cifar10", (32, 32), val=0.2)
    assert (dataset.name, dataset.classes) == ("cifar10", CIFAR_CLASSES)
    assert [len(rows) for rows in dataset.splits.values()] == [160, 40, 40]
    assert np.array_equal(dataset.pixels[13], learnable_picture(3, 13))
    assert dataset.labels[13] == 3
    assert describe("cifar10").fingerprint == dataset.fingerprint
    assert cifar_server.requests == ["/cifar-10-binary.tar.gz"]


def test_a_wrong_download_is_not_kept(cifar_server):
    cifar_server.archive.write_bytes(b"<html>Sign in to the network</html>")
    with pytest.raises(UserError, match="wrong checksum"):
        describe("cifar10")
    assert not list(cache_folder("downloads/cifar10").iterdir())


def test_without_a_network_the_message_says_what_to_put_where(cifar_server):
    cifar_server.stop()
    with pytest.raises(UserError) as raised:
        describe("cifar10")
    folder = cache_folder("downloads/cifar10")
    url = builtin.DOWNLOADS["cifar10"].url
    assert f"Fetch {url}cifar-10-binary.tar.gz into {folder}" in str(raised.value)
    shutil.copy(cifar_server.archive, folder)
    assert describe("cifar10").name == "cifar10"
    assert describe(cifar_server.archive.parent).name == "cifar10"


def test_cifar_reads_the_same_packed_or_not_and_only_the_official_gets_the_name(tmp_path):
    write_cifar_archive(tmp_path / "cifar10")
    (tmp_path / "unpacked/cifar-10-batches-bin").mkdir(parents=True)
    for name, content in cifar_batches().items():
        (tmp_path / "unpacked/cifar-10-batches-bin" / name).write_bytes(content)
    packed, unpacked = describe(tmp_path / "cifar10"), describe(tmp_path / "unpacked")
    assert (packed.name, unpacked.name) == ("./cifar10", "unpacked")
    assert packed.fingerprint == unpacked.fingerprint


def test_official_idx_files_are_known_by_content(tmp_path, monkeypatch):
    images = write_idx_files(tmp_path / "data/raw")
    write_idx_files(tmp_path / "data/raw", ".gz")
    (tmp_path / "data/stray.zip").write_bytes(b"PK")
    dataset = load_dataset(tmp_path / "data", (9, 7))
    assert (dataset.name, dataset.classes[9]) == ("data", "9")
    assert np.array_equal(dataset.pixels[..., 0], images)
    assert list(reasons(dataset)) == ["stray.zip"]
    content = builtin.content_hash(read_archive((tmp_path / "data/raw").iterdir()))
    official = dataclasses.replace(builtin.DOWNLOADS["fashion-mnist"], content=(content,))
    monkeypatch.setitem(builtin.DOWNLOADS, "fashion-mnist", official)
    survey = describe(tmp_path / "data")
    assert (survey.name, survey.classes[9]) == ("fashion-mnist", "Ankle boot")


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_incomplete_idx_files_are_refused(tmp_path, suffix):
    write_idx_files(tmp_path, suffix)
    path = tmp_path / f"train-labels-idx1-ubyte{suffix}"
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(UserError, match="damaged or incomplete"):
        describe(tmp_path)
    path.unlink()
    with pytest.raises(UserError, match="no file of labels"):
        describe(tmp_path)


def test_an_archive_itself_can_be_the_data(tmp_path):
    write_idx_files(tmp_path / "idx", ".gz")
    for file in (write_cifar_archive(tmp_path / "c"), tmp_path / "idx/t10k-images-idx3-ubyte.gz"):
        assert describe(file).fingerprint == describe(file.parent).fingerprint


def test_a_cut_archive_and_pickles_are_refused(tmp_path):
    archive = write_cifar_archive(tmp_path)
    archive.write_bytes(archive.read_bytes()[:100_000])
    with pytest.raises(UserError, match="damaged or incomplete"):
        describe(tmp_path)
    archive.rename(tmp_path / "cifar-10-python.tar.gz")
    with pytest.raises(UserError, match="pickles"):
        describe(tmp_path)


def test_a_folder_never_passes_for_a_built_in_name(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path, "digits/a", "digits/b"))
    assert (describe("./digits").name, describe("./digits").classes) == ("./digits", ("a", "b"))
    assert len(describe("digits").paths) == 1797
