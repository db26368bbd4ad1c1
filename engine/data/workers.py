"""Running a job on all cores, in order, with bounded memory."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np

from bangforbuck.engine.data.pictures import Source
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.worker_pool import worker_pool

_SECONDS_WORTH_WORKERS = 2.0  # starting them takes about half a second
_SECONDS_A_BATCH = 0.1
_LARGEST_BATCH = 512


def in_batches[Result](
    job: Callable[[Sequence[Source]], Result], sources: Sequence[Source]
) -> Iterator[Result]:
    """Yield `job` of consecutive batches. Work stays in this process until it proves long."""
    done, batch = 0, 1
    while done < len(sources):
        part = sources[done : done + batch]
        started = time.perf_counter()
        result = job(part)
        each = max(time.perf_counter() - started, 1e-6) / len(part)
        yield result
        warm, done = done > 0, done + len(part)  # the first call pays for imports
        batch = max(1, min(int(_SECONDS_A_BATCH / each), 4 * batch, _LARGEST_BATCH))
        settled = warm and (done > 64 or each > _SECONDS_A_BATCH / 10)
        long = each * (len(sources) - done) > _SECONDS_WORTH_WORKERS
        # Sending an array to a worker costs more than preparing it here.
        if settled and long and not isinstance(part[0], np.ndarray) and (cores := _cores()) > 1:
            yield from _in_workers(job, sources[done:], batch, cores)
            return


def in_threads[Item, Result](
    job: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """For numpy work, which releases the interpreter's lock most of the time."""
    threads = min(os.cpu_count() or 1, 4)
    with ThreadPoolExecutor(threads) as pool:
        yield from _in_order(pool, job, items, ahead=threads)


def _in_order[Item, Result](
    pool: Executor, job: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    waiting: deque[Future[Result]] = deque()
    for item in items:
        waiting.append(pool.submit(job, item))
        if len(waiting) > ahead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def _cores() -> int:
    from joblib import effective_n_jobs

    return int(effective_n_jobs(-1))  # honours container limits, and is 1 inside a daemon process


def _in_workers[Result](
    job: Callable[[Sequence[Source]], Result], sources: Sequence[Source], batch: int, cores: int
) -> Iterator[Result]:
    from joblib.externals.loky import BrokenProcessPool

    pool = worker_pool(cores)
    parts = (sources[start : start + batch] for start in range(0, len(sources), batch))
    try:
        yield from _in_order(pool, job, parts, ahead=3 * cores)
    except BrokenProcessPool as error:
        raise UserError(
            "A decoding process died, probably for lack of memory. "
            "Set LOKY_MAX_CPU_COUNT=2 to decode fewer pictures at once."
        ) from error
    finally:
        pool.shutdown()
