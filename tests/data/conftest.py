import pytest

from tests.data.fixtures import cifar_server  # noqa: F401


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("BANGFORBUCK_CACHE", str(tmp_path_factory.mktemp("cache")))
