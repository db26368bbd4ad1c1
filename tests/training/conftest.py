import pytest

from tests.data.fixtures import write_class_folder
from tests.specs import write_spec


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="package")
def photos(tmp_path_factory):
    return write_class_folder(tmp_path_factory.mktemp("data") / "photos")


@pytest.fixture(scope="package")
def small(tmp_path_factory):
    return write_spec(tmp_path_factory.mktemp("specs") / "small")
