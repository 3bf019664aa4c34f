"""Running jobs, in this process or on Dask workers. A job is `module:function`, which yields one result."""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pipeline.errors import Setback, log_if_bug
from pipeline.extraction.work import Work

ATTEMPTS = 2

# Takes a function's name and jobs; gives each job with its result or its Setback, in any order.
Runner = Callable[[str, Sequence[Any]], Iterator[tuple[Any, Any]]]


@contextmanager
def open_runner(
    work: Work, sample: str, *, workers: int | None, scheduler: str | None, num_jobs: int
) -> Iterator[Runner]:
    """`sample` is a video that a cluster's workers must see."""
    if workers == 0 and not scheduler:
        with _in_process(work) as runner:
            yield _with_retries(runner)
    else:
        from pipeline.extraction.cluster import on_dask

        with on_dask(work, sample, workers=workers, scheduler=scheduler, num_jobs=num_jobs) as runner:
            yield _with_retries(runner)


@contextmanager
def _in_process(work: Work) -> Iterator[Runner]:
    import cv2
    from threadpoolctl import threadpool_limits

    def run(function: str, jobs: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        for job in jobs:
            try:
                [result] = pkgutil.resolve_name(function)(work, job)
            except Setback as setback:
                result = setback
            yield job, result

    # One thread, as on a worker: the arrays are too small to gain from more.
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield run
    finally:
        cv2.setNumThreads(threads)


def _with_retries(runner: Runner) -> Runner:
    """Setbacks are tried again after all other jobs, which gives a stalled mount time to come back."""

    def run(function: str, jobs: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        for attempts_left in reversed(range(ATTEMPTS)):
            again = []
            for job, result in runner(function, jobs):
                if isinstance(result, Setback) and attempts_left:
                    again.append(job)
                else:
                    log_if_bug(result, job)
                    yield job, result
            jobs = again

    return run
