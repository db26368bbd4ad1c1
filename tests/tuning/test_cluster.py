import signal
import socket
import subprocess
from pathlib import Path

import pytest

from bangforbuck.engine.tuning.journal import read_journal
from tests.commands import engine, finish, start_python
from tests.tuning.test_mishaps import lines_until, start_search

pytest.importorskip("ray")


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "home").mkdir()
    return {"HOME": str(tmp_path / "home"), "OMP_NUM_THREADS": "1"}


@pytest.fixture
def cluster(environment, tmp_path):
    nodes = {"BANGFORBUCK_CACHE": str(tmp_path / "another disk")}
    script = Path(__file__).with_name("loopback_ray.py")
    process = start_python(script, env=environment | nodes, stdin=subprocess.PIPE)
    yield process
    finish(process)


def test_a_search_on_two_nodes_outlives_one(cluster, environment, photos, tmp_path):
    address, _, authentication = cluster.stdout.readline().strip().partition(" ")
    out, environment["RAY_AUTH_MODE"] = tmp_path / "out", authentication
    assert address.startswith("127.0.0.1:"), cluster.stderr.read()
    search = start_search(photos, "--out", out, "--ray", address, env=environment)
    try:
        lines_until(search, "2 trials at a time")
        while len({trial.worker for trial in read_journal(out).trials if trial.validation}) < 2:
            lines_until(search, "trial ")
        cluster.stdin.write("\n")
        cluster.stdin.flush()
        lines_until(search, "Lost worker")
        while not any(trial.losses and trial.validation for trial in read_journal(out).trials):
            lines_until(search, "trial ")
        search.send_signal(signal.SIGINT)
    except BaseException:
        search.kill()
        raise
    assert "engine resume" in finish(search).err
    assert {trial.status for trial in read_journal(out).trials} <= {"done", "waiting"}
    assert engine("eval", out, "--json").json["accuracy"] > 0.5
    assert not list((tmp_path / "another disk").glob("decoded/*"))


def test_a_wrong_address_is_refused_at_once(photos, tmp_path):
    with socket.socket() as silent:  # ours, and not listening
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert "nothing answers" in engine("tune", photos, "--ray", address).error
    assert "HOST:PORT" in engine("tune", photos, "--ray", "6379").error
