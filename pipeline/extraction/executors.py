"""Runs jobs here, in one child or on Dask workers. A job is a `module:function` that yields one result."""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dfpipe.errors import TransientError, log_if_bug
from dfpipe.pipeline.extraction.context import JobContext
from dfpipe.pipeline.workers import WorkerPool

ATTEMPTS = 2

# Takes a function's name and jobs; gives each job with its result or its TransientError, in any order.
Executor = Callable[[str, Sequence[Any]], Iterator[tuple[Any, Any]]]


@contextmanager
def open_executor(
    work: JobContext,
    sample: str,
    *,
    workers: int | None,
    scheduler: str | None,
    num_jobs: int,
    pool: WorkerPool | None = None,
) -> Iterator[Executor]:
    """`sample` is a video that a cluster's workers must see. `pool` may hold a process that has started."""
    if workers == 0 and not scheduler:
        with _in_process(work) as runner:
            yield _with_retries(runner)
    elif num_jobs == 1 and not scheduler:  # Dask would take longer to start than a short video takes
        with pool or WorkerPool() as children:
            yield _with_retries(
                _in_turn(lambda name, job: children.stream(name, work, job, setup=work.setup))
            )
    else:
        from dfpipe.pipeline.extraction.cluster import on_dask

        with on_dask(
            work, sample, pool or WorkerPool(), workers=workers, scheduler=scheduler, num_jobs=num_jobs
        ) as runner:
            yield _with_retries(runner)


@contextmanager
def _in_process(work: JobContext) -> Iterator[Executor]:
    import cv2
    from threadpoolctl import threadpool_limits

    # One thread, as on a worker: the arrays are too small to gain from more.
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield _in_turn(lambda name, job: pkgutil.resolve_name(name)(work, job))
    finally:
        cv2.setNumThreads(threads)


def _in_turn(start: Callable[[str, Any], Iterator[Any]]) -> Executor:
    def run(function: str, jobs: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        for job in jobs:
            try:
                [result] = start(function, job)
            except TransientError as error:
                result = error
            yield job, result

    return run


def _with_retries(runner: Executor) -> Executor:
    """Transient errors are tried again last, which gives a stalled mount time to come back."""

    def run(function: str, jobs: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        for attempts_left in reversed(range(ATTEMPTS)):
            again = []
            for job, result in runner(function, jobs):
                if isinstance(result, TransientError) and attempts_left:
                    again.append(job)
                else:
                    log_if_bug(result, job)
                    yield job, result
            jobs = again

    return run
