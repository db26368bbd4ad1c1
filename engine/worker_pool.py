"""Worker processes that last as long as their parent wants them, and no longer."""

import os
import signal
import sys
import threading
import time
from typing import Any


def worker_pool(count: int, threads: int = 1) -> Any:
    """loky's, which starts clean interpreters that never import the caller's script.

    So it is safe beside CUDA, in notebooks, and without a __main__ guard.
    """
    from joblib.externals.loky import ProcessPoolExecutor

    env = {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
    return ProcessPoolExecutor(count, initializer=_follow, initargs=(os.getpid(),), env=env)


def _follow(parent: int) -> None:
    from joblib.externals.loky import process_executor

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    # loky takes 300 MB of growth for a leak and replaces the process, with any trial that it holds.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=watch, daemon=True).start()
