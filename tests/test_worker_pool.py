import os
import time

from bangforbuck.engine.worker_pool import worker_pool

HELD = []


def grow():
    HELD.append(b"x" * 320_000_000)
    time.sleep(1.1)  # loky looks once a second


def test_a_worker_that_grows_keeps_what_it_holds():
    with worker_pool(1) as pool:
        first = pool.submit(os.getpid).result()
        pool.submit(grow).result()
        assert pool.submit(os.getpid).result() == first
